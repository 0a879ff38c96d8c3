package main

import (
	"context"

	"example.com/bootstrap/bootstrap"
)

func kubeconfigCommand() command {
	return command{
		name:    "kubeconfig",
		summary: "Print an administrator's kubeconfig that works from another machine",
		details: "Run it on a master. It names the cluster's endpoint or, where only nodes can use that, this master.",
		example: "ssh root@10.0.0.11 bootstrap kubeconfig > ~/.kube/config",
		onHost:  true,
		setup: func(c *call) action {
			server := c.flags.String("server", "", "name this `URL` as the API's; its host must be among the certificate's names")
			return func(context.Context) error {
				config, err := bootstrap.Kubeconfig(*server)
				c.printf("%s", config)
				return err
			}
		},
	}
}
