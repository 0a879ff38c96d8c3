package change

import (
	"encoding/json"
	"maps"

	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Config is all that `apply` can change: the cluster file, its manifests, and the credentials of registries and of the S3 bucket.
type Config struct {
	Cluster    *spec.Cluster
	Registries map[string]pki.Credential
	S3         pki.AccessKey
	// Texts holds the manifests and the listed files whose digests Cluster has.
	Texts map[string]spec.Packed
	// Workers is a digest of what a worker acts on.
	Workers string
}

// Digest returns a configuration's Workers. It does no I/O.
type Digest func(Config) string

// Secrets returns s with the credentials of c.
func (c Config) Secrets(s pki.Secrets) *pki.Secrets {
	s.Registries, s.S3, s.Texts = c.Registries, c.S3, c.Texts
	return &s
}

// with returns a copy of c whose cluster file edit has changed. edit must replace a list or map that it changes.
func (c Config) with(digest Digest, edit func(*spec.Cluster)) Config {
	edited := *c.Cluster
	edit(&edited)
	c.Cluster = &edited
	if len(edited.Addons)+len(edited.Files) == 0 {
		c.Texts = nil
	}
	c.Workers = digest(c)
	return c
}

func (c Config) sameAs(o Config) bool {
	return c.S3 == o.S3 && maps.Equal(c.Registries, o.Registries) && maps.Equal(c.Texts, o.Texts) && len(spec.Changes(c.Cluster, o.Cluster)) == 0
}

type storedConfig struct {
	Cluster    string                    `json:"cluster"`
	Registries map[string]pki.Credential `json:"registries,omitempty"`
	S3         pki.AccessKey             `json:"s3,omitzero"`
	Texts      map[string]spec.Packed    `json:"texts,omitempty"`
	Workers    string                    `json:"workers"`
}

// MarshalJSON implements json.Marshaler. The result holds secrets.
func (c Config) MarshalJSON() ([]byte, error) {
	text, err := c.Cluster.Marshal()
	if err != nil {
		return nil, err
	}
	return json.Marshal(storedConfig{string(text), c.Registries, c.S3, c.Texts, c.Workers})
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *Config) UnmarshalJSON(data []byte) error {
	var stored storedConfig
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	parsed, _, err := state.Config{Cluster: stored.Cluster}.Open()
	if err == nil {
		parsed.ReadFiles(stored.Texts)
	}
	*c = Config{parsed, stored.Registries, stored.S3, stored.Texts, stored.Workers}
	return err
}
