package main

import (
	"context"
	"fmt"

	"example.com/bootstrap/e2e/lab"
)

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
