package main

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"example.com/bootstrap/e2e/lab"
)

// replaceByApply times the `apply` that replaces a dead master by a host at a new address. It has no baseline.
func (b *bench) replaceByApply(ctx context.Context, c *built) error {
	p, isOurs := c.side.(*product)
	if !isOurs {
		return nil
	}
	dead := c.lab.Host("master3")
	if err := dead.PowerOff(ctx); err != nil {
		return err
	}
	h, err := c.lab.Add(ctx, lab.HostSpec{Name: "master4"})
	if err != nil {
		return err
	}
	next := c.lab.Cluster()
	next.Masters = slices.DeleteFunc(next.Masters, func(m lab.Member) bool { return m.Address == dead.Address() })
	p.files.Cluster = next.File()
	if err := cmp.Or(p.equip(ctx, h), c.lab.Host("master1").WriteFile(ctx, nextFile, next.File(), 0o644), awaitOtherLeaders(ctx, c.lab, dead)); err != nil {
		return err
	}
	ended := make(chan struct{})
	t, err := b.clock(ctx, c.lab, func(ctx context.Context, t *trial) error {
		defer close(ended)
		group, ctx := errgroup.WithContext(ctx)
		// The new host's command begins when `apply` asks for it.
		join := sync.OnceFunc(func() { group.Go(func() error { return p.workers(ctx, t, h) }) })
		group.Go(func() error { return applyNext(ctx, t, io.MultiWriter(b.log, cue{"now run on", join})) })
		return group.Wait()
	}, func(context.Context, *trial) error {
		<-ended
		return nil
	})
	return b.record("Replace a dead master at a new address", ours, t, err)
}

// cue is a writer of lines that calls do for each one with its text.
type cue struct {
	text string
	do   func()
}

func (c cue) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(c.text)) {
		c.do()
	}
	return len(line), nil
}
