package migrate

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"example.com/bootstrap/bootstrap/internal/agent"
	"example.com/bootstrap/bootstrap/internal/backup"
	"example.com/bootstrap/bootstrap/internal/census"
	"example.com/bootstrap/bootstrap/internal/etcd"
	"example.com/bootstrap/bootstrap/internal/operation"
	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/publish"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/internal/fault"
)

const snapshotChange = "save a snapshot, and prove it by a restore"

func (d *driver) snapshot(ctx context.Context) error {
	path, err := backup.Take(ctx, d.self, "migrate")
	if err != nil {
		return err
	}
	d.run.Snapshot = d.self.Host.Name + ":" + path
	plan.Infof(ctx, "it is in %s", path)
	return d.inEtcd(ctx, d.run.Save)
}

func (d *driver) carryOut(ctx context.Context, s step) (err error) {
	request := peers.Restart{Listeners: s.listeners, MayCostQuorum: d.opts.Yes}
	if s.verb != revive {
		request.Run = d.run.Run
		if err := d.inEtcd(ctx, func(ctx context.Context, s operation.Store) error { return operation.Check(ctx, s, d.run.Run) }); err != nil {
			return err
		}
	}
	switch s.verb {
	case revive, restart:
		d.restarted = true
		_, err = agent.Call(ctx, d.agents, s.member.Agent(), peers.RestartMember(), request)
	case moveAPIServer:
		_, err = agent.Call(ctx, d.agents, s.member.Agent(), peers.MoveAPIServer(), d.run.Run)
	case relist:
		return through(ctx, d.tls, d.self.Cluster.EtcdMembers(), func(ctx context.Context, c *etcd.Client) error {
			return c.SetPeerURL(ctx, s.member.id, s.listeners.PeerURL)
		})
	case publishURLs:
		return d.publish(ctx)
	case takeCensus:
		return d.census(ctx)
	}
	if err != nil && !errors.As(err, new(*agent.Error)) {
		return fault.WithHint(fmt.Errorf("the agent at %s did not say how it ended: %w", s.member.Address, err), "run this command again: it goes on from where things stand")
	}
	return err
}

func (d *driver) publish(ctx context.Context) error {
	c, secrets, err := d.self.Config.Open()
	if err != nil {
		return err
	}
	for i, h := range c.Masters {
		if h.Member != (spec.Member{}) {
			c.Masters[i].Member.PeerURL, c.Masters[i].Member.ClientURL = spec.WithSchemeOf(h.PeerURL(), https), spec.WithSchemeOf(h.ClientURL(), https)
		}
	}
	d.self, err = publish.Next(ctx, d.self, c, secrets, peers.All(c))
	return err
}

// census ends the operation if it refuses: moving the clients may take days, and others must not wait for that.
func (d *driver) census(ctx context.Context) error {
	var clients []census.Client
	for _, a := range peers.Each(ctx, peers.All(d.self.Cluster), func(ctx context.Context, p peers.Peer) ([]census.Client, error) {
		return agent.Call(ctx, d.agents, p.Agent(), peers.Clients(), d.opts.Watch)
	}) {
		if a.Err != nil {
			return fault.WithHint(fmt.Errorf("at %s: %w", a.Peer.Address, a.Err), "if you know that no client needs plain http, add --force")
		}
		for _, c := range a.Reply {
			// Each host has a loopback of its own.
			if c.Address.IsLoopback() {
				c.Via = a.Peer.Address
			}
			clients = append(clients, c)
		}
	}
	var lines []string
	for _, c := range census.Suspects(clients) {
		lines = append(lines, "\n  "+c.String())
	}
	if d.counted = len(lines) == 0; d.counted {
		return nil
	}
	return errors.Join(fault.New("closing the plain listeners would cut off:"+strings.Join(lines, ""),
		"none was closed; give each client a certificate from `bootstrap certs issue --client NAME` and the https URLs, or add --force"), d.inEtcd(ctx, d.run.End))
}
