package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster/backup"
	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/cluster/operation"
	"example.com/bootstrap/bootstrap/internal/cluster/publish"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
)

// awaitJoiner has no bound, since it waits for the user.
func (c *conn) awaitJoiner(ctx context.Context, p peers.Peer) error {
	plan.Infof(ctx, "now run on %s: bootstrap %s --id %d", p.Address, p.Role, p.ID)
	if err := plan.Wait(ctx, p.String(), func(ctx context.Context) error {
		return fault.WithHint(c.observe(ctx, []peers.Peer{p})[0].Fault(),
			"give it this master's cluster.yaml and secrets.yaml, or a token from `bootstrap token create --role %s`", p.Role)
	}); err != nil {
		return err
	}
	plan.Infof(ctx, "%s has joined", p)
	return publish.Deliver(ctx, c.self, []peers.Peer{p})
}

// remove has a host that answers reset itself, and then clears whatever the cluster still holds of it.
func (c *conn) remove(ctx context.Context, r *operation.Record, l change.Leaver) error {
	h := c.observe(ctx, []peers.Peer{l.Peer})[0]
	if h.Etcd != nil {
		if err := c.removeMember(ctx, r, h.Peer); err != nil {
			return err
		}
	}
	if h.Agent == nil {
		// The reset ends by removing the agent.
		depart := c.newTask(r, peers.Depart)
		depart.Backups = backup.Held(c.self).Sound()
		if err := c.ask(ctx, h.Peer, depart, 5*time.Second); err != nil && !errors.Is(err, peers.ErrSilent) {
			return err
		}
	}
	if h.IsMember {
		if err := c.removeMember(ctx, r, h.Peer); err != nil {
			return err
		}
	}
	if err := c.revoke(ctx, h, l); err != nil {
		return err
	}
	if err := plan.WaitFor(ctx, "the API to remove node "+l.Node, patience, func(ctx context.Context) error {
		if l.Node == "" {
			return nil
		}
		if node, err := c.api.Node(ctx, l.Node); err != nil || node == nil || string(node.UID) != l.NodeUID {
			return err
		}
		return c.api.RemoveNode(ctx, l.Node)
	}); err != nil {
		return err
	}
	c.undeclared = slices.DeleteFunc(c.undeclared, func(p peers.Peer) bool { return p.String() == l.Peer.String() })
	plan.Infof(ctx, "%s is removed", l.Peer)
	return nil
}

func (c *conn) drainLeaver(ctx context.Context, l change.Leaver) error {
	node, err := c.node(ctx, l.Node)
	if err != nil || node == nil || string(node.UID) != l.NodeUID || kube.NotReady(node) != nil {
		return err
	}
	return c.drain(ctx, l.Node, false)
}

// removeMember leans on etcd's own refusal of a removal that would cost the quorum.
func (c *conn) removeMember(ctx context.Context, r *operation.Record, p peers.Peer) error {
	return c.inEtcd(ctx, "remove "+p.MemberName(), func(ctx context.Context, client *etcd.Client) error {
		members, err := client.Members(ctx)
		i := slices.IndexFunc(members, func(m etcd.Member) bool { return m.HasPeerURL(p.PeerURL()) })
		if err != nil || i < 0 {
			return err
		}
		if err := operation.Check(ctx, client, r.Run); err != nil {
			return err
		}
		if err := client.Remove(ctx, members[i].ID); err != nil {
			return fmt.Errorf("%s: %w", p, err)
		}
		return nil
	})
}
