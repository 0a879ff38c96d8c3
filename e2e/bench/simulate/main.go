// Command simulate stands in for a thousand workers, on one host of the benchmark's lab. It takes an order on each
// line of its input, answers each with a line, and ends with its input.
//
//	proxies N  runs N API proxies with this node's configuration
//	nodes N    adds simulated workers until there are N. Run it on the only master.
//	down N     makes the kubelets of the first N fall silent
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/pflag"
)

// lifetime ends a simulation whose input has stayed open.
const lifetime = 20 * time.Minute

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() error {
	var fleet fleet
	pflag.StringVar(&fleet.dir, "kubernetes-dir", "/etc/kubernetes", "where admin.conf and pki are")
	pflag.StringVar(&fleet.like, "like", "worker1", "the real worker that the simulated ones copy")
	pflag.StringVar(&fleet.listen, "listen", "", "the address of the simulated kubelets' server, if not every one")
	pflag.TextVar(&fleet.addresses, "addresses", fleet.addresses, "the range of the workers' addresses, which must lead to this host")
	pflag.TextVar(&fleet.pods, "pod-range", fleet.pods, "the range from which each worker gets a /24")
	pflag.DurationVar(&fleet.taskTime, "task-time", time.Second, "how long a worker takes for its task in a change")
	pflag.Parse()
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	time.AfterFunc(lifetime, func() { fail(errors.New("the simulation has run too long")) })
	orders := map[string]func(context.Context, int, func(error)) error{"proxies": runProxies, "nodes": fleet.grow, "down": fleet.silence}
	ended := make(chan error, 1)
	go func() { ended <- obey(ctx, orders, fail) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// obey carries out the orders. Each is given fail, for the work that it leaves running.
func obey(ctx context.Context, orders map[string]func(context.Context, int, func(error)) error, fail func(error)) error {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		var (
			order string
			n     int
		)
		if _, err := fmt.Sscan(lines.Text(), &order, &n); err != nil || orders[order] == nil {
			return fmt.Errorf("%q is not an order", lines.Text())
		}
		if err := orders[order](ctx, n, fail); err != nil {
			return fmt.Errorf("%s: %w", lines.Text(), err)
		}
		fmt.Println("done")
	}
	return lines.Err()
}
