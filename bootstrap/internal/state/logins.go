package state

import (
	"encoding/json"

	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// WorkerConfig returns the part of a master's spec and secrets that a worker holds.
func (s Self) WorkerConfig() Config {
	c := Config{Generation: s.Config.Generation, Cluster: s.Config.Cluster}.Trusting(s.Trust())
	c.Cluster = c.Edited(func(cluster *spec.Cluster) *spec.Cluster {
		cluster.ReadFiles(s.Secrets.Texts)
		return cluster.ForWorkers()
	})
	if len(s.Secrets.Registries) > 0 {
		logins, _ := json.Marshal(s.Secrets.Registries) // Strings always encode.
		c.Logins = string(logins)
	}
	return c
}

// Edited returns the configuration's text after an edit of the listed files. It is empty if the text can't be read.
func (c Config) Edited(edit func(*spec.Cluster) *spec.Cluster) string {
	cluster, _, err := Config{Cluster: c.Cluster}.Open()
	if err != nil {
		return ""
	}
	if len(cluster.Files) == 0 {
		return c.Cluster
	}
	text, _ := edit(cluster).Marshal() // It has been written before.
	return string(text)
}

// Standalone returns the configuration's text with the contents that this host holds, so that it outlasts these secrets.
func (s Self) Standalone() string {
	return s.Config.Edited(func(cluster *spec.Cluster) *spec.Cluster {
		if s.Secrets != nil {
			cluster.ReadFiles(s.Secrets.Texts)
		}
		return cluster.WithContents()
	})
}

// Logins returns the registries' credentials, keyed by the host of a registry or a mirror.
func (s Self) Logins() (logins map[string]pki.Credential) {
	if s.Secrets != nil {
		return s.Secrets.Registries
	}
	// Without them, a registry that wants one says so.
	_ = json.Unmarshal([]byte(s.Config.Logins), &logins)
	return logins
}

// Owns reports whether a token names this host's cluster, by an agent CA that it has or had. It does not verify the token.
func (s Self) Owns(t pki.Token) bool {
	if s.Secrets != nil {
		return s.Secrets.Knows(t.CAPin)
	}
	return pki.Pinned(s.Config.AgentCA, t.CAPin) || s.Outlived(t)
}

// Outlived reports whether a rotation has dropped the CA that a token names. Whoever answers under that CA may be a thief.
func (s Self) Outlived(t pki.Token) bool {
	trust := s.Trust()
	return !pki.Pinned(trust.AgentCA, t.CAPin) && (t.CAPin == trust.Cluster() || pki.Pinned(trust.Retired().Pins(), t.CAPin))
}
