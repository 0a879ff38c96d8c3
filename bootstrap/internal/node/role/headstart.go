package role

import (
	"context"
	"slices"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// headStart bounds how long masters hold back for the first one's API server.
const headStart = 45 * time.Second

// inTurn calls start, which starts this master's control plane. API servers that find etcd empty all
// write the same roles and defaults, and get in each other's way, so the master with the lease goes
// first. That only saves time: the others go on without it if it is slow or dies.
func (r *run) inTurn(ctx context.Context, start func(context.Context) error) error {
	self := r.current()
	if len(self.Cluster.Masters) == 1 {
		return start(ctx)
	}
	patient, cancel := context.WithTimeout(ctx, headStart)
	defer cancel()
	var (
		started bool
		err     error
	)
	// However this wait ends, what is left to do is the same.
	_ = plan.Wait(patient, "the first API server", func(patient context.Context) error {
		if started || r.otherMaster(patient, API.Ready) != nil {
			return nil
		}
		return r.Network.Elect(patient, self, func(leased context.Context) error {
			if started, err = true, start(ctx); err == nil {
				_ = r.awaitAPIServer(leased)
			}
			return nil
		})
	})
	if started {
		return err
	}
	return start(ctx)
}

// otherMaster returns the API of another master that passes check, or nil.
func (r *run) otherMaster(ctx context.Context, check func(API, context.Context) error) API {
	self := r.current()
	others := slices.DeleteFunc(peers.All(self.Cluster), func(p peers.Peer) bool { return p.Role != spec.Master || p.ID == self.Host.ID })
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	for _, a := range peers.Each(ctx, others, func(ctx context.Context, p peers.Peer) (API, error) {
		api, err := r.admin(p.HostPort(spec.APIServerPort))
		if err != nil {
			return nil, err
		}
		return api, check(api, ctx)
	}) {
		if a.Err == nil {
			return a.Reply
		}
	}
	return nil
}
