package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/e2e/lab"
)

// The simulated workers' pods have the upper half of the cluster's range.
const largePodRange, simulatedPodRange, simulatedAddresses = "10.248.0.0/13", "10.252.0.0/14", "10.214.0.0/22"

// timeScript runs bootstrap with the other arguments $2 times, and expects the exit code $1. It prints the microseconds
// of each run, and leaves the last output in /run/output.
const timeScript = `want=$1 runs=$2; shift 2
for ((run = 0; run < runs; run++)); do
	start=${EPOCHREALTIME/./} code=0
	bootstrap "$@" >/run/output 2>&1 || code=$?
	echo $((${EPOCHREALTIME/./} - start))
	[ $code = "$want" ] || { head -50 /run/output >&2; exit 1; }
done`

// large is a cluster of one master, one real worker and many simulated ones.
type large struct {
	*bench
	lab    *lab.Lab
	master *lab.Host
	file   []byte
}

// scale times a rolling change at 100 and at 1,000 workers, and then the commands that look at every node.
func (b *bench) scale(ctx context.Context) error {
	c, err := b.buildLarge(ctx)
	if err != nil {
		return err
	}
	s, err := b.simulate(ctx, c.lab, c.master, "nodes", "--addresses", simulatedAddresses, "--pod-range", simulatedPodRange)
	if err != nil {
		return err
	}
	defer s.Close()
	for i, workers := range []int{simulatedNodes / 10, simulatedNodes} {
		if err := s.order("nodes", workers-1); err != nil {
			return err
		}
		if err := awaitHealth(ctx, c.master); err != nil {
			return err
		}
		next := bytes.Replace(c.file, []byte("kind: KubeletConfiguration\n"), fmt.Appendf(nil, "kind: KubeletConfiguration\nmaxPods: %d\n", 100+i), 1)
		if err := c.master.WriteFile(ctx, changedFile, next, 0o600); err != nil {
			return err
		}
		if workers == simulatedNodes {
			if err := c.timeCommands(ctx, "all Ready", 0, "status", "status -o json", "doctor", "apply --dry-run -f "+changedFile); err != nil {
				return err
			}
		}
		if err := c.change(ctx, workers); err != nil {
			return err
		}
	}
	const down = simulatedNodes * 3 / 10
	if err := s.order("down", down); err != nil {
		return err
	}
	if err := c.timeCommands(ctx, fmt.Sprint(down, " down"), 1, "status", "doctor"); err != nil {
		return err
	}
	return s.Close()
}

const changedFile = "/root/next.yaml"

func (b *bench) buildLarge(ctx context.Context) (*large, error) {
	p := &product{}
	l, err := b.boot(ctx, p, "master1", "worker1")
	if err != nil {
		return nil, err
	}
	cluster := l.Cluster()
	cluster.Kubernetes.PodSubnet = largePodRange
	if p.files, err = l.Init(ctx, cluster.File()); err != nil {
		return nil, err
	}
	if err := p.workers(ctx, &trial{lab: l, began: time.Now()}, l.Hosts()...); err != nil {
		return nil, err
	}
	// The real nodes' probes of a simulated neighbour, and the API server's calls to its kubelet, stay on their own host.
	return &large{b, l, l.Host("master1"), p.files.Cluster}, lab.Each(ctx, l.Hosts(), func(h *lab.Host, ctx context.Context) error {
		_, err := h.Sh(ctx, `for range; do ip route add local "$range" dev lo; done`, simulatedPodRange, simulatedAddresses)
		return err
	})
}

// timeCommands keeps what each command has printed, beside the timelines.
func (c *large) timeCommands(ctx context.Context, state string, code int, commands ...string) error {
	for _, command := range commands {
		runs := 1
		if command == "status" {
			runs = 7
		}
		micros, err := numbers(ctx, c.master, timeScript, append([]string{fmt.Sprint(code), fmt.Sprint(runs)}, strings.Fields(command)...)...)
		if err != nil {
			return err
		}
		out, err := c.master.ReadFile(ctx, "/run/output")
		if err != nil {
			return err
		}
		c.figure("`%s` with %d workers, %s: %.2f s (%.2f to %.2f in %d runs), %d lines", command, simulatedNodes, state,
			median(micros)/1e6, slices.Min(micros)/1e6, slices.Max(micros)/1e6, runs, bytes.Count(out, []byte("\n")))
		if err := os.WriteFile(filepath.Join(c.dir, notInName.ReplaceAllString(command+" "+state, "-")+".txt"), out, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// change applies a kubelet setting, which every worker must download and then apply.
func (c *large) change(ctx context.Context, workers int) error {
	log, err := os.Create(filepath.Join(c.dir, fmt.Sprintf("apply-%d.log", workers)))
	if err != nil {
		return err
	}
	defer log.Close()
	var result struct{ Steps, Behind []string }
	t, err := c.clock(ctx, c.lab, func(context.Context, *trial) error { return nil }, func(ctx context.Context, t *trial) error {
		run, err := c.master.Exec(ctx, lab.Cmd{Args: []string{"bootstrap", "apply", "--yes", "-o", "json", "-f", changedFile}, Stderr: stamped{log, t}})
		if err := cmp.Or(err, run.Err()); err != nil {
			return err
		}
		return json.Unmarshal([]byte(run.Stdout), &result)
	})
	if err != nil {
		return err
	}
	if len(result.Behind) > 0 {
		return fmt.Errorf("the change has left out %d workers", len(result.Behind))
	}
	batches := slices.DeleteFunc(result.Steps, func(step string) bool { return !strings.HasPrefix(step, "update worker") })
	c.figure("A change of %d workers in %d batches: %.1f s, %.1f CPU s", workers, len(batches), t.seconds, t.cpu)
	return nil
}

// stamped puts the trial's time before each write.
type stamped struct {
	io.Writer
	trial *trial
}

func (s stamped) Write(text []byte) (int, error) {
	_, err := fmt.Fprintf(s.Writer, "%6.1f %s", s.trial.now(), text)
	return len(text), err
}
