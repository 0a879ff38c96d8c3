package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/bootstrap/e2e/lab"
)

// trialBound ends a trial that hangs.
const trialBound = 10 * time.Minute

// span is one step on one host, in seconds since the clock started.
type span struct {
	host, step string
	start, end float64
}

// trial is one timed piece of work.
type trial struct {
	lab   *lab.Lab
	began time.Time
	// seconds and cpu are set at its end. cpu is what all hosts used together.
	seconds, cpu float64
	// ended is when the last command returned, which may be before the goal is met or after.
	ended float64

	mu    sync.Mutex
	spans []span
}

func (t *trial) now() float64 { return time.Since(t.began).Seconds() }

func (t *trial) note(s span) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.spans = append(t.spans, s)
}

// step puts do on the timeline.
func (t *trial) step(host, name string, do func() error) error {
	start := t.now()
	err := do()
	t.note(span{host, name, start, t.now()})
	return err
}

// clock runs work and goal side by side, and stops when goal returns. It waits for work all the same,
// which must succeed.
func (b *bench) clock(ctx context.Context, l *lab.Lab, work, goal func(context.Context, *trial) error) (*trial, error) {
	ctx, cancel := context.WithTimeout(ctx, trialBound)
	defer cancel()
	// What booting the hosts wrote is not to be paid for by the first sync of the work.
	if _, err := l.Hosts()[0].Run(ctx, "sync"); err != nil {
		return nil, err
	}
	before, err := cpuSeconds(ctx, l)
	if err != nil {
		return nil, err
	}
	t := &trial{lab: l, began: time.Now()}
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer func() { t.ended = t.now() }()
		return work(running, t)
	})
	group.Go(func() (err error) {
		if err := goal(running, t); err != nil {
			return err
		}
		t.seconds = t.now()
		t.cpu, err = cpuSeconds(running, l)
		t.cpu -= before
		return err
	})
	if err := group.Wait(); err != nil {
		dir := filepath.Join(b.dir, "evidence")
		return nil, errors.Join(fmt.Errorf("%w\nthe hosts' logs are in %s; `make down` removes the hosts", err, dir), l.Evidence(ctx, dir))
	}
	return t, nil
}

// cpuScript prints the microseconds that a host's processes have used, under cgroup v1 or v2.
const cpuScript = `cd /sys/fs/cgroup
if [ -e cpuacct/cpuacct.usage ]; then echo $(($(<cpuacct/cpuacct.usage) / 1000)); else awk '$1 == "usage_usec" {print $2}' cpu.stat; fi`

func cpuSeconds(ctx context.Context, l *lab.Lab) (sum float64, err error) {
	var mu sync.Mutex
	err = lab.Each(ctx, l.Hosts(), func(h *lab.Host, ctx context.Context) error {
		used, err := numbers(ctx, h, cpuScript)
		if err != nil {
			if running, unknown := h.Running(ctx); unknown == nil && !running {
				return nil
			}
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		sum += used[0] / 1e6
		return nil
	})
	return sum, err
}

// numbers runs a script that prints one number or more.
func numbers(ctx context.Context, h *lab.Host, script string, args ...string) (values []float64, err error) {
	out, err := h.Sh(ctx, script, args...)
	if err != nil {
		return nil, err
	}
	for field := range strings.FieldsSeq(out) {
		value, err := strconv.ParseFloat(field, 64)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", h.Name, err)
		}
		values = append(values, value)
	}
	if len(values) == 0 {
		return nil, fmt.Errorf("%s: no figure came of:\n%s", h.Name, script)
	}
	return values, nil
}

// until polls check, and on giving up reports its last error.
func until(ctx context.Context, what string, every time.Duration, check func() error) error {
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, err)
		case <-time.After(every):
		}
	}
}

// together is lab.Each, but the first failure ends the others, which might wait for that host.
func together(ctx context.Context, hosts []*lab.Host, do func(*lab.Host, context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, h := range hosts {
		group.Go(func() error { return do(h, ctx) })
	}
	return group.Wait()
}
