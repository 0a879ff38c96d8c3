package main

import (
	"context"

	"golang.org/x/sync/errgroup"

	"example.com/bootstrap/e2e/lab"
)

const etcdRow = "Three-member etcd alone"

// etcdAlone has two baselines: the script with etcd in containers, like ours, and the script with plain units.
func (b *bench) etcdAlone(ctx context.Context) error {
	return b.inTurns(b.pairs, func(s side, _ int) error {
		m, isScript := s.(*manual)
		if !isScript {
			return b.buildEtcd(ctx, s, s.name(), s.etcd)
		}
		if err := b.buildEtcd(ctx, s, "script with containers", m.etcdInContainers); err != nil {
			return err
		}
		return b.buildEtcd(ctx, s, "script with units", s.etcd)
	})
}

func (b *bench) buildEtcd(ctx context.Context, s side, by string, work func(context.Context, *trial) error) error {
	// A cluster file needs a master. This one never comes.
	l, err := b.boot(ctx, s, "etcd1", "etcd2", "etcd3", "master1")
	if err != nil {
		return err
	}
	t, err := b.clock(ctx, l, work, func(ctx context.Context, _ *trial) error { return membersWrite(ctx, l, s, l.Hosts(lab.Etcd)) })
	return b.record(etcdRow, by, t, err)
}

// etcdInContainers loads the image on every host while the first one makes the certificates.
func (m *manual) etcdInContainers(ctx context.Context, t *trial) error {
	var certificates string
	hosts, issued := t.lab.Hosts(lab.Etcd), make(chan struct{})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if certificates, err = m.call(ctx, t, hosts[0], "", "certificates"); err == nil {
			close(issued)
		}
		return err
	})
	for _, h := range hosts {
		group.Go(func() error {
			if _, err := m.call(ctx, t, h, "", "load", string(h.Kind)); err != nil {
				return err
			}
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-issued:
			}
			_, err := m.call(ctx, t, h, certificates, "container", string(h.Kind))
			return err
		})
	}
	return group.Wait()
}
