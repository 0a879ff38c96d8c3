package main

import (
	"context"
	_ "embed" // for the script
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"example.com/bootstrap/e2e/lab"
	"example.com/bootstrap/e2e/lab/parts"
)

//go:embed status.bash
var statusScript string

const statusRuns = 15

// status runs `bootstrap status` and the stock tools in turns, on one master of our cluster. The master's own shell
// holds the clock, since entering a host takes as long as either side.
func (b *bench) status(ctx context.Context, c *built) error {
	if c.side.name() != ours {
		return nil
	}
	master := c.lab.Host("master1")
	store, err := parts.Open(func(string, ...any) {})
	if err != nil {
		return err
	}
	dir, err := store.Etcd(ctx, c.lab.Topology().Etcd)
	if err != nil {
		return err
	}
	etcdctl, err := c.lab.Share(filepath.Join(dir, "etcdctl"), "status-etcdctl")
	if err != nil {
		return err
	}
	if err := awaitHealth(ctx, master); err != nil {
		return err
	}
	run := func(times int, sides ...string) ([]float64, error) {
		return numbers(ctx, master, statusScript, append([]string{etcdctl, fmt.Sprint(times)}, sides...)...)
	}
	sides, names := []string{"ours", "stock"}, []string{ours, "kubectl and etcdctl"}
	// The first run fills the page cache, and kubectl's cache of the API's resources.
	took, err := run(1+statusRuns, sides...)
	if err != nil {
		return err
	}
	seconds := make([][]float64, len(sides))
	for pair := range slices.Chunk(took[len(sides):], len(sides)) {
		for i, micros := range pair {
			seconds[i] = append(seconds[i], micros/1e6)
		}
	}
	for i, side := range sides {
		b.sample("status", names[i], "s", seconds[i]...)
		before, err := cpuSeconds(ctx, c.lab)
		if err != nil {
			return err
		}
		if _, err := run(statusRuns, side); err != nil {
			return err
		}
		after, err := cpuSeconds(ctx, c.lab)
		if err != nil {
			return err
		}
		b.sample("status, CPU of all hosts", names[i], "s", (after-before)/statusRuns)
	}
	return nil
}

// awaitHealth returns once `status` finds no problem.
func awaitHealth(ctx context.Context, master *lab.Host) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return until(ctx, "a healthy cluster", time.Second, func() error {
		_, err := master.Run(ctx, "bootstrap", "status")
		return err
	})
}
