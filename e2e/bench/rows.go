package main

import (
	"context"

	"example.com/bootstrap/e2e/lab"
)

// side is one way to build a cluster.
type side interface {
	name() string
	// supply puts in the lab's shared folder what is there when the clock starts.
	supply(ctx context.Context, l *lab.Lab) error
	// equip puts on the hosts' own disks what is there then.
	equip(ctx context.Context, hosts ...*lab.Host) error
	// etcd builds etcd alone, on the lab's etcd hosts.
	etcd(ctx context.Context, t *trial) error
	// etcdFiles names the CA, certificate and key with which a client on an etcd host is let in.
	etcdFiles() (ca, cert, key string)
	cluster(ctx context.Context, t *trial) error
	workers(ctx context.Context, t *trial, hosts ...*lab.Host) error
	// replace makes a wiped master a master again.
	replace(ctx context.Context, t *trial, h *lab.Host) error
}

const (
	clusterRow = "3 masters and 2 workers"
	workerRow  = "One more worker"
)

func (b *bench) boot(ctx context.Context, s side, hosts ...string) (*lab.Lab, error) {
	return b.bootTopology(ctx, s, lab.Topology{Hosts: lab.Hosts(hosts...)})
}

func (b *bench) bootTopology(ctx context.Context, s side, t lab.Topology) (*lab.Lab, error) {
	l, err := lab.Create(ctx, t, b.log)
	if err != nil {
		return nil, err
	}
	if err := s.supply(ctx, l); err != nil {
		return nil, err
	}
	return l, s.equip(ctx, l.Hosts()...)
}

// built is a working cluster, and the side that built it.
type built struct {
	side  side
	lab   *lab.Lab
	probe *probe
	// pair counts the clusters that this side has built before.
	pair int
}

// build makes three masters and two workers on new hosts.
func (b *bench) build(ctx context.Context, s side, t lab.Topology) (*built, *trial, error) {
	t.Hosts = lab.Hosts("master1", "master2", "master3", "worker1", "worker2")
	l, err := b.bootTopology(ctx, s, t)
	if err != nil {
		return nil, nil, err
	}
	c := &built{side: s, lab: l, probe: &probe{lab: l, server: "worker2"}}
	took, err := b.clock(ctx, l, s.cluster, c.probe.reachedFrom("worker1"))
	return c, took, err
}

// clusters times the first row, and gives each cluster to the parts that need one.
func (b *bench) clusters(ctx context.Context) error {
	return b.inTurns(b.pairs, func(s side, pair int) error {
		c, t, err := b.build(ctx, s, lab.Topology{})
		if err := b.record(clusterRow, s.name(), t, err); err != nil {
			return err
		}
		c.pair = pair
		for _, p := range b.parts {
			if p.on != nil && (!p.long || pair < b.longPairs) {
				if err := p.on(b, ctx, c); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (b *bench) oneMoreWorker(ctx context.Context, c *built) error {
	more, err := c.lab.Add(ctx, lab.HostSpec{Name: "worker3"})
	if err != nil {
		return err
	}
	if err := c.side.equip(ctx, more); err != nil {
		return err
	}
	t, err := b.clock(ctx, c.lab, func(ctx context.Context, t *trial) error { return c.side.workers(ctx, t, more) }, c.probe.reachedFrom(more.Name))
	return b.record(workerRow, c.side.name(), t, err)
}
