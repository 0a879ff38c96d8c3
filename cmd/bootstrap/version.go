package main

import (
	"context"
	"runtime"
)

type versionReport struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func versionCommand() command {
	return command{
		name:    "version",
		summary: "Print this release's version",
		example: "bootstrap version -o json",
		setup: func(c *call) action {
			c.outputFlag()
			return func(context.Context) error {
				r := versionReport{version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
				return report(c, r, func() { c.printf("bootstrap %s (%s, %s)\n", r.Version, r.Go, r.Platform) })
			}
		},
	}
}
