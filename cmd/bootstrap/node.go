package main

import (
	"context"
	"time"

	"example.com/bootstrap/bootstrap"
)

func nodeRemoveCommand() command {
	return command{
		name:    "node remove",
		args:    "NAME",
		summary: "Clear a dead worker and its pods from the cluster",
		details: "Run it on a master. A worker that has reported in the last 40 seconds needs --yes.",
		example: "bootstrap node remove worker7",
		onHost:  true,
		setup: func(c *call) action {
			yes, dryRun := c.yesFlag(), c.dryRunFlag()
			c.outputFlag()
			c.timeoutFlag(2 * time.Minute)
			return func(ctx context.Context) error {
				r, err := bootstrap.RemoveNode(ctx, c.flags.Arg(0), *yes, *dryRun)
				if err != nil {
					return err
				}
				return report(c, r, func() {
					if r.Changed {
						c.printf("%s node %s\n", either(r.DryRun, "would remove", "Removed"), r.Node)
					}
				})
			}
		},
	}
}
