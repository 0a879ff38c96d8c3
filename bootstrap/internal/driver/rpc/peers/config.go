package peers

import (
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// ConfigFor returns what a host of that role may have of this one's spec and secrets. An etcd host gets
// no leaves by it, and gets the CAs' certificates only once they may have changed, or with the texts of its listed files.
func ConfigFor(self state.Self, role spec.Role) (state.Config, error) {
	config := state.Config{Generation: self.Config.Generation, Cluster: self.Config.Cluster}
	own := self.Cluster.FilesFor(spec.EtcdRole)
	switch {
	case role == spec.Master && self.Host.Role == spec.Master:
		return self.Config, nil
	case role == spec.Master || config.Generation <= 1 && len(own) == 0:
		return config, nil
	}
	part, err := self.Secrets.Part(nil, own...).Marshal()
	config.Secrets = string(part)
	return config, err
}

// KeepLeaves fills in what ConfigFor left out, from what this host holds.
func KeepLeaves(self state.Self, config state.Config) (state.Config, error) {
	if config.Secrets == "" {
		config.Secrets = self.Config.Secrets
		return config, nil
	}
	if self.Host.Role != spec.EtcdRole {
		return config, nil
	}
	c, secrets, err := config.Open()
	if err != nil {
		return config, err
	}
	next := secrets.Part(self.Secrets.Leaves, c.FilesFor(spec.EtcdRole)...)
	// A repair goes back to this certificate, and asks for the others with it, so it must outlast a rotation.
	name := self.Host.Identity().String()
	if first, has := next.Leaves[AgentLeaf]; has && !next.Agent.Vouches(first, name) {
		if stored := storedLeaf(self); next.Agent.Vouches(stored, name) {
			next.Leaves[AgentLeaf] = stored
		}
	}
	part, err := next.Marshal()
	config.Secrets = string(part)
	return config, err
}
