package role

import (
	"context"
	"net/netip"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/host/systemd"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/network/vip"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

func (machine) CheckVIP(ctx context.Context, self state.Self, address netip.Addr) error {
	return vip.Check(ctx, self, address)
}

// checkVIP is for a master that has not joined yet. On one that has, the address must not hold up a repair.
func (r *run) checkVIP(ctx context.Context) error {
	self := r.current()
	if address, ok := self.Cluster.VIP(); ok && self.Host.Role == spec.Master && !self.Host.Joined {
		return r.Machine.CheckVIP(ctx, self, address)
	}
	return nil
}

// handOverAtShutdown moves the virtual IP off a host that shuts down. systemd stops the upkeep service before the
// container runtime and the network, but it may stop the containers only after those.
func handOverAtShutdown(ctx context.Context, env Env) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	self, runs, _ := containerHost(env)
	if !runs || self.Host.Role != spec.Master || self.Cluster.Kubernetes.VIP == "" {
		return nil
	}
	if stopping, err := (systemd.Manager{}).ShuttingDown(ctx); !stopping {
		return err
	}
	return peers.HandOverVIP(ctx, self)
}
