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
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"example.com/bootstrap/e2e/lab"
)

// bench is one run of the command.
type bench struct {
	// pairs is how often each side builds a cluster. longPairs is for what takes minutes, or needs a cluster first.
	pairs, longPairs int
	parts            []part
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
	pflag.IntVar(&b.pairs, "pairs", 5, "how often each side builds a cluster, and etcd alone")
	pflag.IntVar(&b.longPairs, "long-pairs", 1, "how often each side does the operations that take minutes")
	pflag.StringVar(&b.dir, "dir", "bin/bench", "where the timelines and the log go")
	named := pflag.StringSlice("parts", partNames(func(p part) bool { return !p.extra }), "what to measure, from "+strings.Join(partNames(func(part) bool { return true }), ", "))
	alone := pflag.Bool("alone", false, "leave the stock tools out, as when profiling")
	pflag.Parse()
	if b.pairs < 1 || b.longPairs < 1 {
		return errors.New("give at least one pair")
	}
	if b.parts, err = partsNamed(*named); err != nil {
		return err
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
	if err := b.measure(ctx); err != nil {
		return errors.Join(err, b.report())
	}
	if os.Getenv("LAB_KEEP") == "" {
		err = lab.Down(ctx, log)
	}
	return errors.Join(err, b.report())
}
