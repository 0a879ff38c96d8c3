package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/bootstrap/e2e/lab"
)

// idleScript prints the kilobytes, those of them that no file backs, and the ticks of 10 ms in 30 s, of the
// agent, the proxy and the overlay.
const idleScript = `pids=$(pgrep -f '^[^ ]*bootstrap (agent|proxy|net)( |$)')
[ $(wc -w <<<"$pids") = 3 ]
ticks() { for pid in $pids; do cat /proc/$pid/stat; done | awk '{sum += $14 + $15} END {print sum}'; }
before=$(ticks); sleep 30
for pid in $pids; do cat /proc/$pid/smaps_rollup; done | awk '$1 == "Pss:" {sum += $2} $1 == "Pss_Anon:" {own += $2} END {print sum, own}'
echo $(($(ticks) - before))`

// rerunScript prints the microseconds of five runs.
const rerunScript = `for _ in 1 2 3 4 5; do
	start=${EPOCHREALTIME/./}; [[ $(bootstrap "$1" 2>&1) == *"Nothing to change"* ]]; echo $((${EPOCHREALTIME/./} - start))
done`

// connectScript opens a new connection through the node's proxy every 50 ms, and prints the exit code
// and the seconds of each.
const connectScript = `for _ in {1..200}; do
	curl -s --fail -o /dev/null --max-time 10 -w '%{exitcode} %{time_total}\n' --cacert /etc/kubernetes/pki/ca.crt https://127.0.0.1:7445/version &
	sleep 0.05
done; wait`

// atRest measures a finished cluster of ours. It ends with a master off.
func (b *bench) atRest(ctx context.Context, l *lab.Lab) error {
	// This one has Docker.
	idle, err := numbers(ctx, l.Host("master1"), idleScript)
	if err != nil {
		return err
	}
	b.figure("Idle agent, proxy and overlay on a master: %.0f MB PSS (%.0f MB heap and stacks), %.2f%% of a core", idle[0]*1024/1e6, idle[1]*1024/1e6, idle[2]/30)
	for _, name := range []string{"master1", "master2", "worker1"} {
		h := l.Host(name)
		runs, err := numbers(ctx, h, rerunScript, string(h.Role()))
		if err != nil {
			return err
		}
		b.figure("Rerun on %s (%s): %.2f s", name, h.Kind, median(runs)/1e6)
	}

	var (
		group errgroup.Group
		calls []float64
	)
	group.Go(func() (err error) {
		calls, err = numbers(ctx, l.Host("worker1"), connectScript)
		return err
	})
	group.Go(func() error {
		<-time.After(2 * time.Second)
		return l.Host("master2").PowerOff(ctx)
	})
	if err := group.Wait(); err != nil {
		return fmt.Errorf("connect while a master goes off: %w", err)
	}
	var failed int
	var slowest float64
	for call := range slices.Chunk(calls, 2) {
		if slowest = max(slowest, call[1]); call[0] != 0 {
			failed++
		}
	}
	b.figure("New API connections while a master is powered off: %d of %d failed, the slowest took %.2f s", failed, len(calls)/2, slowest)
	return nil
}
