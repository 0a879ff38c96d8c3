package main

import (
	"context"
	"log/slog"

	"example.com/bootstrap/bootstrap"
	"example.com/bootstrap/bootstrap/fault"
)

func proxyCommand() command {
	return command{
		name:    "proxy",
		summary: "Pass this node's API connections to the masters that are ready",
		details: "Every node runs this as a container, which its role command starts.",
		example: "bootstrap proxy --config proxy.json --state state.json",
		hidden:  true,
		private: true,
		setup: func(c *call) action {
			var opts bootstrap.ProxyOptions
			c.flags.StringVar(&opts.ConfigPath, "config", "", "the configuration `FILE`, read again when it changes")
			c.flags.StringVar(&opts.StatePath, "state", "", "the `FILE` in which to remember the masters")
			return func(ctx context.Context) error {
				if opts.ConfigPath == "" || opts.StatePath == "" {
					return fault.Usage(fault.New("proxy needs --config and --state", "see `bootstrap proxy --help`"))
				}
				opts.Log = slog.New(slog.NewTextHandler(c.stderr, nil))
				return bootstrap.Proxy(ctx, opts)
			}
		},
	}
}
