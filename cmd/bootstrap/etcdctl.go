package main

import (
	"context"
	"maps"
	"slices"
	"strings"

	"example.com/bootstrap/bootstrap"
)

func etcdctlEnvCommand() command {
	return command{
		name:    "etcdctl-env",
		summary: "Print the variables that make etcdctl work on this host",
		example: `eval "$(bootstrap etcdctl-env)" && etcdctl endpoint status -w table`,
		onHost:  true,
		setup: func(c *call) action {
			c.outputFlag()
			return func(context.Context) error {
				env, err := bootstrap.EtcdctlEnv()
				if err != nil {
					return err
				}
				return report(c, env, func() {
					for _, name := range slices.Sorted(maps.Keys(env)) {
						c.printf("export %s='%s'\n", name, strings.ReplaceAll(env[name], "'", `'\''`))
					}
				})
			}
		},
	}
}
