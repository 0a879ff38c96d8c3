// Command bench times bootstrap against the manual procedure, on the same lab hosts and from the same
// bundle. docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/pflag"

	"example.com/bootstrap/e2e/lab"
)

// bench is one run of the command.
type bench struct {
	pairs int
	// dir gets the timelines, the log, and the hosts' logs after a failure.
	dir      string
	out, log io.Writer
	sides    []side
	results  results
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	b := &bench{out: os.Stdout, sides: []side{&product{}, &manual{}}}
	pflag.IntVar(&b.pairs, "pairs", 3, "how often each side builds each thing")
	pflag.StringVar(&b.dir, "dir", "bin/bench", "where the timelines and the log go")
	parts := pflag.StringSlice("parts", []string{"etcd", "cluster", "rest"}, "which of etcd, cluster, rest and crowd to measure; rest needs cluster")
	alone := pflag.Bool("alone", false, "leave the script out, as when profiling")
	pflag.Parse()
	if b.pairs < 1 || slices.ContainsFunc(*parts, func(p string) bool { return !slices.Contains([]string{"etcd", "cluster", "rest", "crowd"}, p) }) {
		return errors.New("give at least one pair, and parts from etcd, cluster, rest and crowd")
	}
	if *alone {
		b.sides = b.sides[:1]
	}
	if err := os.MkdirAll(b.dir, 0o755); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(b.dir, "lab.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	b.log = log
	release, err := lab.Acquire(ctx, os.Stderr)
	if err != nil {
		return err
	}
	defer release()
	if err := b.measure(ctx, *parts); err != nil {
		return errors.Join(err, b.report())
	}
	if os.Getenv("LAB_KEEP") == "" {
		err = lab.Down(ctx, log)
	}
	return errors.Join(err, b.report())
}

func (b *bench) measure(ctx context.Context, parts []string) error {
	for pair := range b.pairs {
		// Neither side always has the caches that the other has warmed.
		order := slices.Clone(b.sides)
		if pair%2 == 1 {
			slices.Reverse(order)
		}
		for _, s := range order {
			if slices.Contains(parts, "etcd") {
				if err := b.etcdAlone(ctx, s); err != nil {
					return err
				}
			}
			if slices.Contains(parts, "cluster") {
				if err := b.cluster(ctx, s, slices.Contains(parts, "rest") && s == b.sides[0] && pair == 0); err != nil {
					return err
				}
			}
		}
	}
	if slices.Contains(parts, "crowd") {
		return b.crowds(ctx)
	}
	return nil
}
