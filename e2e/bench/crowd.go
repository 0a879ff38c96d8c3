package main

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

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
		counted := countOwnCPU(ctx, append([]*lab.Host{l.Host("master1")}, crowd...))
		t, err := b.clock(ctx, l, func(ctx context.Context, t *trial) error { return s.workers(ctx, t, crowd...) }, p.reachedFrom(crowd[0].Name))
		own, uncounted := counted()
		if err := cmp.Or(err, uncounted); err != nil {
			return err
		}
		b.figure("%d workers at once: %.1f s, %.1f CPU s, %.1f CPU s for each", size, t.seconds, t.cpu, t.cpu/float64(size))
		var (
			total float64
			each  []string
		)
		for _, name := range slices.Sorted(maps.Keys(own)) {
			total, each = total+own[name], append(each, fmt.Sprintf("%s %.2f", name, own[name]/float64(size)))
		}
		b.figure("Of those, our own processes use %.2f CPU s for each: %s", total/float64(size), strings.Join(each, ", "))
		if size == few {
			if err := b.joins(ctx, l, s.files); err != nil {
				return err
			}
		}
	}
	return nil
}

//go:embed crowd.bash
var ownCPUScript string

// countOwnCPU counts until its result is called. That returns the CPU seconds of bootstrap's processes on these hosts,
// by their command. Of a master, only the agent counts.
func countOwnCPU(ctx context.Context, hosts []*lab.Host) func() (map[string]float64, error) {
	var mu sync.Mutex
	seconds, ended := map[string]float64{}, make(chan error, 1)
	go func() {
		ended <- lab.Each(ctx, hosts, func(h *lab.Host, ctx context.Context) error {
			out, err := h.Sh(ctx, ownCPUScript)
			mu.Lock()
			defer mu.Unlock()
			for line := range strings.Lines(out) {
				var (
					command string
					ticks   float64
				)
				if _, err := fmt.Sscan(line, &command, &ticks); err != nil {
					return fmt.Errorf("%s: %q: %w", h.Name, line, err)
				}
				if h.Role() == lab.Worker || command == "agent" {
					seconds[command] += ticks / 100
				}
			}
			return err
		})
	}()
	return func() (map[string]float64, error) {
		if err := lab.Each(ctx, hosts, func(h *lab.Host, ctx context.Context) error {
			_, err := h.Run(ctx, "touch", "/run/crowd-done")
			return err
		}); err != nil {
			return nil, err
		}
		return seconds, <-ended
	}
}
