package main

import (
	"context"
	"fmt"

	"example.com/bootstrap/bootstrap"
)

func checkCommand() command {
	return command{
		name:    "check",
		summary: "Validate a cluster file",
		details: "It dials nothing, and reports every fault at once, by field and line.",
		example: "bootstrap check -f cluster.yaml",
		setup: func(c *call) action {
			file := c.fileFlag()
			c.outputFlag()
			return func(context.Context) error {
				result, invalid := bootstrap.Check(*file)
				if err := report(c, result, func() {
					for _, w := range result.Warnings {
						_, _ = fmt.Fprintf(c.stderr, "warning: %s\n", w)
					}
					if result.Valid {
						c.printf("%s is valid.\n", *file)
					}
				}); err != nil {
					return err
				}
				return invalid
			}
		},
	}
}
