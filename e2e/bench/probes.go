package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"example.com/bootstrap/e2e/lab"
)

const simulatedNodes = 1000

// serversScript prints the percent of a core that the API server, the agent and etcd use in the next $1 seconds.
const serversScript = `pids=($(pgrep -x kube-apiserver) $(pgrep -f '^[^ ]*bootstrap agent( |$)') $(pgrep -x etcd))
[ ${#pids[@]} = 3 ]
ticks() { for pid in "${pids[@]}"; do awk '{print $14 + $15}' /proc/$pid/stat; done; }
before=$(ticks); sleep "$1"
paste <(ticks) - <<<"$before" | awk -v seconds="$1" '{print ($1 - $2) / seconds}'`

// probes measures what a thousand proxies cost each master. They run on one worker, and carry no traffic.
func (b *bench) probes(ctx context.Context, c *built) error {
	if c.side.name() != ours {
		return nil
	}
	masters := c.lab.Hosts(lab.Master)
	use := func(period time.Duration) ([][]float64, error) {
		percents := make([][]float64, len(masters))
		return percents, together(ctx, masters, func(h *lab.Host, ctx context.Context) (err error) {
			percents[slices.Index(masters, h)], err = numbers(ctx, h, serversScript, fmt.Sprint(period.Seconds()))
			return err
		})
	}
	s, err := b.simulate(ctx, c.lab, c.lab.Host("worker1"), "proxies")
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.order("proxies", simulatedNodes); err != nil {
		return err
	}
	finding, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := until(finding, "every proxy to find every master ready", time.Second, func() error {
		log, err := os.ReadFile(s.log)
		if found := bytes.Count(log, []byte("API server is ready")); err == nil && found < simulatedNodes*len(masters) {
			return fmt.Errorf("they have found %d", found)
		}
		return err
	}); err != nil {
		return err
	}
	// A proxy's slowest probe and question each come once a minute.
	with, err := use(time.Minute)
	if err != nil {
		return err
	}
	if err := s.Close(); err != nil {
		return err
	}
	without, err := use(20 * time.Second)
	if err != nil {
		return err
	}
	for i, h := range masters {
		w, wo := with[i], without[i]
		b.figure("%d proxies cost %s %.1f%% of a core; with and without them, the API server uses %.1f and %.1f%%, the agent %.1f and %.1f%%, and etcd %.1f and %.1f%%",
			simulatedNodes, h.Name, w[0]+w[1]+w[2]-wo[0]-wo[1]-wo[2], w[0], wo[0], w[1], wo[1], w[2], wo[2])
	}
	return nil
}
