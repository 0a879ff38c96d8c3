package main

import (
	"context"
	"log/slog"

	"example.com/bootstrap/bootstrap"
)

func agentCommand() command {
	return command{
		name: "agent", summary: "Serve this host's part of the cluster's operations", example: "bootstrap agent", hidden: true, onHost: true,
		setup: func(c *call) action {
			return func(ctx context.Context) error {
				return bootstrap.Agent(ctx, version, slog.New(slog.NewTextHandler(c.stderr, nil)))
			}
		},
	}
}

func upkeepCommand() command {
	return command{
		name: "upkeep", summary: "Import missing images and trim the logs on this host", example: "bootstrap upkeep", hidden: true, onHost: true,
		setup: func(c *call) action {
			return func(ctx context.Context) error {
				return bootstrap.Upkeep(ctx, slog.New(slog.NewTextHandler(c.stderr, nil)))
			}
		},
	}
}

func bootCommand() command {
	return command{
		name: "boot", summary: "Put back what a node needs before its kubelet starts", example: "bootstrap boot", hidden: true, onHost: true,
		setup: func(*call) action { return bootstrap.Boot },
	}
}

func etcdStartCommand() command {
	return command{
		name: "etcd-start", args: "COMMAND...", hidden: true, private: true,
		summary: "Start etcd, if the member has its data or may start without",
		example: "bootstrap etcd-start -- /usr/local/bin/etcd --data-dir=/var/lib/bootstrap/etcd",
		setup: func(c *call) action {
			return func(ctx context.Context) error { return bootstrap.StartEtcd(ctx, c.flags.Args()) }
		},
	}
}

func hostExecCommand() command {
	return command{
		name: "host-exec", args: "COMMAND...", hidden: true, private: true,
		summary: "Run a program of the host from a privileged container",
		example: "bootstrap host-exec -- kubeadm version",
		setup: func(c *call) action {
			return func(context.Context) error { return bootstrap.ExecOnHost(c.flags.Args()) }
		},
	}
}
