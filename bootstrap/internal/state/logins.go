package state

import (
	"encoding/json"

	"example.com/bootstrap/bootstrap/internal/pki"
)

// WorkerConfig returns the part of a master's spec and secrets that a worker holds.
func (s Self) WorkerConfig() Config {
	c := Config{
		Generation: s.Config.Generation, Cluster: s.Config.Cluster,
		KubernetesCA: string(s.KubernetesCA()), AgentCA: s.Secrets.Agent.Fingerprint(),
	}
	if len(s.Secrets.Registries) > 0 {
		logins, _ := json.Marshal(s.Secrets.Registries) // Strings always encode.
		c.Logins = string(logins)
	}
	return c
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
