package member

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"

	"example.com/bootstrap/bootstrap/internal/etcd"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/internal/fault"
)

type memberList struct {
	members []etcd.Member
	// from is the voter that gave it.
	from string
}

func ask(ctx context.Context, config *tls.Config, endpoints []string) (memberList, error) {
	return etcd.Any(ctx, config, endpoints, func(ctx context.Context, c *etcd.Client) (memberList, error) {
		members, err := c.Members(ctx)
		return memberList{members, c.Endpoints()[0]}, err
	})
}

// Healthy returns nil if the member at endpoint serves a read that needs a quorum.
func Healthy(ctx context.Context, config *tls.Config, endpoint string) error {
	return etcd.Do(ctx, config, endpoint, func(ctx context.Context, c *etcd.Client) error { return c.Healthy(ctx) })
}

// Connect returns a client of one member that has a quorum.
func Connect(ctx context.Context, self state.Self) (*etcd.Client, error) {
	config, err := TLS(self)
	if err != nil {
		return nil, plan.Permanent(err)
	}
	endpoint, err := etcd.Any(ctx, config, self.Cluster.EtcdEndpoints(), func(ctx context.Context, c *etcd.Client) (string, error) {
		return c.Endpoints()[0], c.Healthy(ctx)
	})
	if err != nil {
		return nil, err
	}
	return etcd.Dial(config, endpoint)
}

// Departure is this host's member, about to leave a cluster that can spare it.
type Departure struct {
	tls *tls.Config
	url string
	id  uint64
	// heir is a healthy voter that stays.
	heir etcd.Member
}

// MayLeave refuses if this host's going would cost the quorum. It returns nil for a host that is no
// member any more.
func MayLeave(ctx context.Context, self state.Self) (*Departure, error) {
	me, _ := self.Member()
	config, err := TLS(self)
	if err != nil {
		return nil, err
	}
	const force = "; --force goes ahead all the same"
	list, err := ask(ctx, config, self.Cluster.EtcdEndpoints())
	if err != nil {
		return nil, fault.WithHint(fmt.Errorf("etcd has no quorum that could let %s go: %w", me.MemberName(), err), "start the other members first"+force)
	}
	i := slices.IndexFunc(list.members, func(m etcd.Member) bool { return m.HasPeerURL(me.PeerURL()) })
	if i < 0 {
		return nil, nil
	}
	d := &Departure{tls: config, url: me.ClientURL(), id: list.members[i].ID}
	var down []string
	others := slices.DeleteFunc(list.members, func(m etcd.Member) bool { return m.ID == d.id || m.Learner })
	for _, m := range others {
		if len(m.ClientURLs) > 0 && Healthy(ctx, config, m.ClientURLs[0]) == nil {
			d.heir = m
		} else {
			down = append(down, strings.TrimSpace(m.Name+" at "+m.PeerURLs[0]))
		}
	}
	switch up := len(others) - len(down); {
	case len(others) == 0:
		return nil, fault.New(me.MemberName()+" is etcd's only voter: without it there is no cluster", "add members first"+force)
	case up <= len(others)/2:
		return nil, fault.New(fmt.Sprintf("removing %s would leave %d of %d voters running", me.MemberName(), up, len(others)),
			"start "+strings.Join(down, " and ")+", then run this command again"+force)
	}
	return d, nil
}

// Leave moves the leadership if need be, and removes the member.
func (d *Departure) Leave(ctx context.Context) error {
	// A member that is down is no leader, and one that keeps the leadership costs only an election.
	_ = etcd.Do(ctx, d.tls, d.url, func(ctx context.Context, c *etcd.Client) error {
		if status, err := c.Describe(ctx); err != nil || !status.Leader {
			return err
		}
		return c.HandOver(ctx, d.heir.ID)
	})
	return etcd.Do(ctx, d.tls, d.heir.ClientURLs[0], func(ctx context.Context, c *etcd.Client) error { return c.Remove(ctx, d.id) })
}
