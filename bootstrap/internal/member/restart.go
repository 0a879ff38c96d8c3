package member

import (
	"context"
	"fmt"
	"slices"

	"example.com/bootstrap/bootstrap/internal/etcd"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/internal/fault"
)

// Yield returns nil once this host's member can stop unnoticed: every other voter is healthy, and one of
// them leads. It returns their number. With fewer than two, stopping costs the quorum all the same.
func Yield(ctx context.Context, self state.Self) (others int, err error) {
	me, _ := self.Member()
	config, err := TLS(self)
	if err != nil {
		return 0, plan.Permanent(err)
	}
	list, err := ask(ctx, config, self.Cluster.EtcdEndpoints())
	if err != nil {
		return 0, err
	}
	voters := slices.DeleteFunc(list.members, func(m etcd.Member) bool { return m.Learner || m.HasPeerURL(me.PeerURL()) })
	for _, m := range voters {
		if len(m.ClientURLs) == 0 {
			return 0, fmt.Errorf("the member at %s has never started", m.PeerURLs[0])
		}
		if err := Healthy(ctx, config, m.ClientURLs[0]); err != nil {
			return 0, fault.WithHint(fmt.Errorf("%s is not healthy: %w", m.Name, err), "start it, or take it out of the cluster file")
		}
	}
	return len(voters), etcd.Do(ctx, config, me.ClientURL(), func(ctx context.Context, c *etcd.Client) error {
		if status, err := c.Describe(ctx); err != nil || !status.Leader || len(voters) == 0 {
			return err
		}
		if err := c.HandOver(ctx, voters[0].ID); err != nil {
			return err
		}
		plan.Infof(ctx, "moved the leadership to %s", voters[0].Name)
		return nil
	})
}
