package main

import (
	"context"
	"fmt"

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
}

const (
	clusterRow = "3 masters and 2 workers"
	etcdRow    = "Three-member etcd alone"
	workerRow  = "One more worker"
)

func (b *bench) boot(ctx context.Context, s side, hosts ...string) (*lab.Lab, error) {
	l, err := lab.Create(ctx, lab.Topology{Hosts: lab.Hosts(hosts...)}, b.log)
	if err != nil {
		return nil, err
	}
	if err := s.supply(ctx, l); err != nil {
		return nil, err
	}
	return l, s.equip(ctx, l.Hosts()...)
}

func (b *bench) etcdAlone(ctx context.Context, s side) error {
	// A cluster file needs a master. This one never comes.
	l, err := b.boot(ctx, s, "etcd1", "etcd2", "etcd3", "master1")
	if err != nil {
		return err
	}
	t, err := b.clock(ctx, l, s.etcd, func(ctx context.Context, _ *trial) error { return membersWrite(ctx, l, s) })
	return b.record(etcdRow, s, t, err)
}

func (b *bench) cluster(ctx context.Context, s side, rest bool) error {
	l, err := b.boot(ctx, s, "master1", "master2", "master3", "worker1", "worker2")
	if err != nil {
		return err
	}
	p := &probe{lab: l, server: "worker2"}
	t, err := b.clock(ctx, l, s.cluster, p.reachedFrom("worker1"))
	if err := b.record(clusterRow, s, t, err); err != nil {
		return err
	}
	// One join is short, and so differs more from run to run than a cluster does.
	var added []*lab.Host
	for _, name := range []string{"worker3", "worker4", "worker5"} {
		more, err := l.Add(ctx, lab.HostSpec{Name: name})
		if err != nil {
			return err
		}
		if err := s.equip(ctx, more); err != nil {
			return err
		}
		t, err := b.clock(ctx, l, func(ctx context.Context, t *trial) error { return s.workers(ctx, t, more) }, p.reachedFrom(name))
		if err := b.record(workerRow, s, t, err); err != nil {
			return err
		}
		added = append(added, more)
	}
	if !rest {
		return nil
	}
	if err := lab.Each(ctx, added, (*lab.Host).PowerOff); err != nil {
		return err
	}
	return b.atRest(ctx, l)
}

// crowds joins a few workers at once and then many, each time to a new cluster of one master.
func (b *bench) crowds(ctx context.Context) error {
	const few, many = 5, 20
	s := &product{}
	for _, size := range []int{few, many} {
		l, err := b.boot(ctx, s, "master1", "worker39")
		if err != nil {
			return err
		}
		p := &probe{lab: l, server: "worker39"}
		if _, err := b.clock(ctx, l, s.cluster, p.reachedFrom("worker39")); err != nil {
			return err
		}
		// A real master does not share its cores with its workers. With an equal share among twenty, this one's
		// controllers would lose their leases.
		if err := l.Host("master1").Favour(ctx); err != nil {
			return err
		}
		var crowd []*lab.Host
		for n := range size {
			h, err := l.Add(ctx, lab.HostSpec{Name: fmt.Sprint("worker", n+1), Kind: lab.Containerd})
			if err != nil {
				return err
			}
			crowd = append(crowd, h)
		}
		if err := s.equip(ctx, crowd...); err != nil {
			return err
		}
		t, err := b.clock(ctx, l, func(ctx context.Context, t *trial) error { return s.workers(ctx, t, crowd...) }, p.reachedFrom(crowd[0].Name))
		if err != nil {
			return err
		}
		b.figure("%d workers at once: %.1f s, %.1f CPU s, %.1f CPU s for each", size, t.seconds, t.cpu, t.cpu/float64(size))
		if size == few {
			if err := b.joins(ctx, l, s.files); err != nil {
				return err
			}
		}
	}
	return nil
}
