package role

import (
	"context"
	"errors"
)

// Boot runs before every start of the kubelet. It puts back the kernel's settings, and the endpoint's
// name where something has rewritten /etc/hosts.
func Boot(ctx context.Context, env Env) error {
	self, err := env.Root.Self()
	if err != nil {
		return err
	}
	if name, _ := self.Cluster.Endpoint(); self.Host.KeepsName && !env.Machine.HasName(name, loopback()) {
		err = env.Machine.KeepName(name, loopback())
	}

	return errors.Join(err, env.Machine.Boot(ctx, Needs(self)))
}
