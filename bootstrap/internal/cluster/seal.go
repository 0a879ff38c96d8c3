package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/state"
)

const (
	sealPurpose  = "the cluster's configuration"
	filesPurpose = "the listed files"
)

func (r Record) sealed() []byte { return fmt.Appendf(nil, "%d\n%s", r.Generation, r.Cluster) }

// Sign seals the record's configuration, on a master. Etcd hosts can write the record, but can't seal it.
// It also sets Files, since the API server of a rebuilt master may not start without them.
func (r *Record) Sign(s *pki.Secrets) (err error) {
	if s.Agent.Key == "" {
		return nil
	}
	if r.Seal, err = (pki.Pair{Key: s.Agent.Key}).Sign(sealPurpose, r.sealed()); err != nil {
		return err
	}
	if r.Files = nil; len(s.Texts) == 0 {
		return nil
	}
	c, _, err := state.Config{Cluster: r.Cluster}.Open()
	if err != nil || len(c.Files) == 0 {
		return err
	}
	box, err := s.Box(filesPurpose)
	if err == nil {
		texts, _ := json.Marshal(s.TextsOf(c.Files)) // Strings always encode.
		r.Files = box.Seal(nil, nil, texts, nil)
	}
	return err
}

// ConfigFor returns the record's configuration with a master's own secrets, and adds the listed files' texts to those.
// A text that the master can't decrypt is left out, and is reported when the file is to be written.
func (r Record) ConfigFor(self state.Self) state.Config {
	config := state.Config{Generation: r.Generation, Cluster: r.Cluster, Secrets: self.Config.Secrets}
	box, err := self.Secrets.Box(filesPurpose)
	if err != nil {
		return config
	}
	secrets := *self.Secrets
	secrets.Texts = maps.Clone(secrets.Texts)
	if texts, err := box.Open(nil, nil, r.Files, nil); err == nil && json.Unmarshal(texts, &secrets.Texts) == nil {
		if text, err := secrets.Marshal(); err == nil {
			config.Secrets = string(text)
		}
	}
	return config
}

// Signed reports whether a master has sealed the record's configuration. The first release sealed none.
func (r Record) Signed(s *pki.Secrets) bool {
	return s.Agent.Signed(sealPurpose, r.sealed(), r.Seal) == nil
}

// reseal seals a record that has this master's own configuration, and that an etcd host or the first release wrote.
func reseal(ctx context.Context, c *etcd.Client, self state.Self) error {
	data, revision, err := c.Read(ctx, RecordKey)
	if err != nil {
		return err
	}
	// The caller reports a record that can't be read.
	record, _ := state.Decode[Record](RecordKey, data)
	if self.Secrets.Agent.Key == "" || record.Cluster != self.Config.Cluster || record.Generation != self.Config.Generation || record.Signed(self.Secrets) {
		return nil
	}
	if err := record.Sign(self.Secrets); err != nil {
		return err
	}
	if data, err = state.Encode(record); err == nil {
		// Whoever wins instead has sealed it, or changed it.
		_, err = c.Swap(ctx, RecordKey, revision, data)
	}
	return err
}
