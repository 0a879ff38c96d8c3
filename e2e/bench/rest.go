package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/bootstrap/e2e/lab"
)

const (
	idleRow       = "Idle memory on a master"
	throughputRow = "Proxy throughput"
	// idleSeconds is long enough for a proxy to ask each agent once.
	idleSeconds = 20
)

// idleScript waits for $1 seconds. For all processes of ours and then for the kubelet, it prints their number, their
// PSS in KiB, the part of that which no file backs, and the ticks of 10 ms that they have used in that time.
const idleScript = `ours='^[^ ]*bootstrap ' kubelet='^[^ ]*kubelet '
each() { for pid in $(pgrep -f "$1"); do cat "/proc/$pid/$2"; done; }
ticks() { each "$1" stat | awk '{sum += $14 + $15 + $16 + $17} END {print sum}'; }
report() {
	each "$1" smaps_rollup | awk '$1 == "Pss:" {n++; sum += $2} $1 == "Pss_Anon:" {own += $2} END {print n, sum, own}'
	echo $(($(ticks "$1") - $2))
}
before=($(ticks "$ours") $(ticks "$kubelet")); sleep "$1"
report "$ours" "${before[0]}"; report "$kubelet" "${before[1]}"`

// rerunScript prints the microseconds of each run.
const rerunScript = `for _ in {1..9}; do
	start=${EPOCHREALTIME/./}; [[ $(bootstrap "$1" 2>&1) == *"Nothing to change"* ]]; echo $((${EPOCHREALTIME/./} - start))
done`

// connectScript opens a new connection through the node's proxy every 50 ms, and prints the exit code
// and the seconds of each.
const connectScript = `for _ in {1..120}; do
	curl -s --fail -o /dev/null --max-time 10 -w '%{exitcode} %{time_total}\n' --cacert /etc/kubernetes/pki/ca.crt https://127.0.0.1:7445/version &
	sleep 0.05
done; wait`

// bulkScript gives every node 27 MB of ConfigMaps to list.
const bulkScript = `export KUBECONFIG=/etc/kubernetes/admin.conf
head -c 900000 /dev/urandom >/tmp/bulk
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

// idle compares all our processes with the kubelet, on each master.
func (b *bench) idle(ctx context.Context, c *built) error {
	if c.side.name() != ours {
		return nil
	}
	var mu sync.Mutex
	return lab.Each(ctx, c.lab.Hosts(lab.Master), func(h *lab.Host, ctx context.Context) error {
		values, err := numbers(ctx, h, idleScript, strconv.Itoa(idleSeconds))
		if err != nil {
			return err
		}
		if len(values) != 8 || values[0] < 4 || values[4] != 1 {
			return fmt.Errorf("%s: the agent, the proxy, the pod network, the upkeep service or the kubelet is not running: %v", h.Name, values)
		}
		mu.Lock()
		defer mu.Unlock()
		for i, by := range []string{ours, "kubelet"} {
			used := values[4*i:]
			b.sample(idleRow, by, "MB", used[1]*1024/1e6)
			b.sample("The part of it that is heap and stacks", by, "MB", used[2]*1024/1e6)
			b.sample("Idle CPU on a master", by, "% of a core", used[3]/idleSeconds)
		}
		return nil
	})
}

func (b *bench) throughput(ctx context.Context, c *built) error {
	// Both sides get the data, so that their databases are alike in the parts that follow.
	if _, err := c.lab.Host("master1").Sh(ctx, bulkScript); err != nil || c.side.name() != ours {
		return err
	}
	var masters []string
	for _, h := range c.lab.Hosts(lab.Master) {
		masters = append(masters, h.Address())
	}
	lists, err := numbers(ctx, c.lab.Host("worker1"), listScript, masters...)
	if err != nil {
		return err
	}
	var direct, proxied []float64
	for pair := range slices.Chunk(lists, 4) {
		direct, proxied = append(direct, pair[0]/pair[1]/1e6), append(proxied, pair[2]/pair[3]/1e6)
	}
	b.sample(throughputRow, ours, "MB/s", proxied...)
	b.sample(throughputRow, "direct", "MB/s", direct...)
	return nil
}

// rerun times a role command that finds nothing to change.
func (b *bench) rerun(ctx context.Context, c *built) error {
	if c.side.name() != ours {
		return nil
	}
	for _, name := range []string{"master1", "worker1"} {
		h := c.lab.Host(name)
		runs, err := numbers(ctx, h, rerunScript, string(h.Role()))
		if err != nil {
			return err
		}
		b.figure("Rerun on %s: %.2f s, from %.2f to %.2f", name, median(runs)/1e6, slices.Min(runs)/1e6, slices.Max(runs)/1e6)
	}
	return nil
}

// outage powers master2 off while a worker opens connections to the API, and leaves it off.
func (b *bench) outage(ctx context.Context, c *built) error {
	if c.side.name() != ours {
		return nil
	}
	var (
		group errgroup.Group
		calls []float64
	)
	group.Go(func() (err error) {
		calls, err = numbers(ctx, c.lab.Host("worker1"), connectScript)
		return err
	})
	group.Go(func() error {
		<-time.After(time.Second)
		return c.lab.Host("master2").PowerOff(ctx)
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
