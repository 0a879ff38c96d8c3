package agent

import (
	"context"
	"errors"
	"net/netip"

	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/cluster/operation"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/kube/addons"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// addonsLease is held by the master that applies the add-ons.
const addonsLease = "/bootstrap/leases/addons"

func hasAddons(self state.Self) bool { return servesAPI(self) && len(self.Cluster.Addons) > 0 }

// applyAddons applies the add-ons that the cluster lacks after a build or a restore. No role command does, since they
// may need workers that join much later. It prunes nothing: that needs a plan which the user has seen.
func (d *Daemon) applyAddons(ctx context.Context, self state.Self) error {
	api, err := kube.AdminOf(self.Secrets, netip.AddrPortFrom(self.Host.Address, spec.APIServerPort).String())
	if err != nil {
		return err
	}
	store, err := cluster.Connect(ctx, self)
	if err != nil {
		return plan.Quiet(err)
	}
	defer store.Close()
	m, err := addons.NewManager(api.Config, store, addons.Sources(self.Cluster, self.Secrets.Texts))
	if err != nil {
		return err
	}
	if pending, err := m.Pending(ctx); err != nil || len(pending) == 0 || !isSettled(ctx, store, self) {
		return plan.Quiet(err)
	}
	// The list of masters is the last thing that the cluster's set-up publishes.
	if published, err := api.Roster(ctx); err != nil || published == nil || published.Incarnation != self.Host.Incarnation.Name() {
		return nil
	}
	err = store.WithLease(ctx, addonsLease, self.Host.Identity().String(), func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() {
			defer cancel()
			for plan.Pause(ctx, followSecretsEvery) && isSettled(ctx, store, self) {
				continue
			}
		}()
		pending, failures := m.Pending(ctx)
		if failures != nil {
			return failures
		}
		for _, s := range pending {
			err := m.Ensure(ctx, s)
			if failures = errors.Join(failures, err); err == nil {
				d.log.Info("applied an add-on", "name", s.Name)
			}
		}
		return failures
	})
	if errors.As(err, new(etcd.HeldError)) {
		return nil
	}
	return err
}

// isSettled reports whether no change is open, and this master has the latest configuration.
func isSettled(ctx context.Context, store *etcd.Client, self state.Self) bool {
	if open, err := operation.Current(ctx, store); err != nil || open != nil {
		return false
	}
	record, err := cluster.ReadRecord(ctx, store)
	return err == nil && record != nil && record.Generation <= self.Config.Generation
}
