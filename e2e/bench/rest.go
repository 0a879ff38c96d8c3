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

// rerunScript prints the microseconds of each run.
const rerunScript = `for _ in {1..15}; do
	start=${EPOCHREALTIME/./}; [[ $(bootstrap "$1" 2>&1) == *"Nothing to change"* ]]; echo $((${EPOCHREALTIME/./} - start))
done`

// connectScript opens a new connection through the node's proxy every 50 ms, and prints the exit code
// and the seconds of each.
const connectScript = `for _ in {1..200}; do
	curl -s --fail -o /dev/null --max-time 10 -w '%{exitcode} %{time_total}\n' --cacert /etc/kubernetes/pki/ca.crt https://127.0.0.1:7445/version &
	sleep 0.05
done; wait`

// bulkScript gives every node 27 MB of ConfigMaps to list.
const bulkScript = `head -c 900000 /dev/urandom >/tmp/bulk
for n in {1..30}; do kubectl create configmap "bulk-$n" --from-file /tmp/bulk; done
kubectl create role bulk --verb list --resource configmaps
kubectl create rolebinding bulk --role bulk --group system:nodes`

// listScript takes that list from each master in its arguments, and as often through the proxy, which
// takes turns among them. It prints the bytes and the seconds of both ways.
const listScript = `list() {
	curl -s --fail -o /dev/null -w '%{size_download} %{time_total} ' --cacert /etc/kubernetes/pki/ca.crt --cert /var/lib/kubelet/pki/kubelet-client-current.pem \
		-H 'Accept: application/vnd.kubernetes.protobuf' "https://$1/api/v1/namespaces/default/configmaps"
}
for _ in {1..20}; do for master; do list "$master:6443"; list 127.0.0.1:7445; done; done`

func (b *bench) throughput(ctx context.Context, l *lab.Lab) error {
	if _, err := l.Host("master1").Sh(ctx, bulkScript); err != nil {
		return err
	}
	var masters []string
	for _, h := range l.Hosts(lab.Master) {
		masters = append(masters, h.Address())
	}
	lists, err := numbers(ctx, l.Host("worker1"), listScript, masters...)
	if err != nil {
		return err
	}
	var direct, proxied []float64
	for pair := range slices.Chunk(lists, 4) {
		direct, proxied = append(direct, pair[0]/pair[1]/1e6), append(proxied, pair[2]/pair[3]/1e6)
	}
	b.figure("A list of %.0f MB from the API: %.0f MB/s through the proxy, %.0f MB/s directly, %.2f of it", lists[0]/1e6, median(proxied), median(direct), median(proxied)/median(direct))
	return nil
}

// atRest measures a finished cluster of ours. It ends with a master off.
func (b *bench) atRest(ctx context.Context, c *built) error {
	l := c.lab
	if c.side.name() != ours {
		return nil
	}
	idle, err := numbers(ctx, l.Host("master1"), idleScript)
	if err != nil {
		return err
	}
	b.figure("Idle agent, proxy and overlay on a master: %.0f MB PSS (%.0f MB heap and stacks), %.2f%% of a core", idle[0]*1024/1e6, idle[1]*1024/1e6, idle[2]/30)
	for _, name := range []string{"master1", "worker1"} {
		h := l.Host(name)
		runs, err := numbers(ctx, h, rerunScript, string(h.Role()))
		if err != nil {
			return err
		}
		b.figure("Rerun on %s: %.2f s, from %.2f to %.2f", name, median(runs)/1e6, slices.Min(runs)/1e6, slices.Max(runs)/1e6)
	}
	if err := b.throughput(ctx, l); err != nil {
		return err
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
