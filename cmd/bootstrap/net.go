package main

import (
	"context"
	"log/slog"

	"example.com/bootstrap/bootstrap"
)

func netCommand() command {
	return command{
		name:    "net",
		summary: "Run this node's part of the built-in pod network",
		details: "The DaemonSet bootstrap-net runs this on every node.",
		example: "bootstrap net --pod-subnet 10.244.0.0/16 --host-addresses 10.0.0.11",
		hidden:  true,
		private: true,
		setup: func(c *call) action {
			var opts bootstrap.NetOptions
			c.flags.StringVar(&opts.PodSubnet, "pod-subnet", "", "the cluster's pod `RANGE`, or one of each family with a comma between")
			c.flags.StringVar(&opts.HostAddresses, "host-addresses", "", "the node's own `ADDRESSES`, separated by commas")
			c.flags.StringVar(&opts.Isolation, "isolation", "", "enforce NetworkPolicy, and close what this `JSON` does not open")
			return func(ctx context.Context) error {
				opts.Log = slog.New(slog.NewTextHandler(c.stderr, nil))
				return bootstrap.Net(ctx, opts)
			}
		},
	}
}
