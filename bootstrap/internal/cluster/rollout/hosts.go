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
	"example.com/bootstrap/bootstrap/internal/spec"
)

// awaitJoiner has no bound, since it waits for the user.
func (c *conn) awaitJoiner(ctx context.Context, p peers.Peer) error {
	plan.Infof(ctx, "now run on %s: bootstrap %s --id %d", p.Address, p.Role, p.ID)
	if err := plan.Wait(ctx, p.String(), func(ctx context.Context) error {
		return fault.WithHint(c.observe(ctx, p).Fault(),
			"give it this master's cluster.yaml and secrets.yaml, or a token from `bootstrap token create --role %s`", p.Role)
	}); err != nil {
		return err
	}
	plan.Infof(ctx, "%s has joined", p)
	return publish.Deliver(ctx, c.self, []peers.Peer{p})
}

// deadLeavers returns the leavers on which nothing answers.
func deadLeavers(hosts []change.Host, leaving []change.Leaver) []change.Host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h change.Host) bool {
		answers := h.Agent == nil || h.IsMember && h.Etcd == nil || h.Role == spec.Master && h.Server == nil
		return answers || !slices.ContainsFunc(leaving, func(l change.Leaver) bool { return l.Peer.String() == h.String() })
	})
}

// observeLiving observes hosts side by side, and does not wait seconds for a dead leaver. Its removal asks it once more.
func (c *conn) observeLiving(ctx context.Context, hosts []peers.Peer) (all []change.Host) {
	for _, a := range peers.Each(ctx, hosts, func(ctx context.Context, p peers.Peer) (change.Host, error) {
		if i := slices.IndexFunc(c.dead, func(h change.Host) bool { return h.String() == p.String() }); i >= 0 {
			return c.dead[i], nil
		}
		return c.observe(ctx, p), nil
	}) {
		all = append(all, a.Reply)
	}
	return all
}

// remove has a host that answers reset itself, and then clears whatever the cluster still holds of it.
func (c *conn) remove(ctx context.Context, r *operation.Record, l change.Leaver) error {
	h := c.observe(ctx, l.Peer)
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
