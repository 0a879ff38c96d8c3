package main

import (
	"context"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap"
)

func adoptCommand() command {
	return command{
		name:    "adopt",
		summary: "Take over this host's member of an etcd that was built by hand",
		details: "Run it on each member's host. The first, which must hold the CA's key if there is a CA, prints the\n" +
			"token for the others. It restarts nothing, and changes none of your files.",
		example: "bootstrap adopt",
		onHost:  true,
		setup: func(c *call) action {
			var o bootstrap.AdoptOptions
			token := c.tokenFlags()
			c.flags.StringVar(&o.Unit, "unit", "", "the member's systemd `UNIT`, where several run etcd")
			c.flags.StringVar(&o.Name, "name", "", "on the first host, the cluster's `NAME` (default: kubernetes)")
			c.flags.StringVar(&o.CAFile, "ca", "", "on the first host, the CA's certificate `FILE` (default: the one that the member trusts)")
			c.flags.StringVar(&o.CAKeyFile, "ca-key", "", "on the first host, the CA's key `FILE` (default: the one beside the certificate)")
			c.flags.BoolVar(&o.Replace, "replace", false, "this host was rebuilt: join as a new member in the old one's place")
			dryRun := c.dryRunFlag()
			c.outputFlag()
			c.timeoutFlag(10 * time.Minute)
			return func(ctx context.Context) (err error) {
				if o.Token, err = token(); err != nil {
					return err
				}
				o.DryRun = *dryRun
				result, err := bootstrap.Adopt(ctx, o)
				if err != nil {
					return err
				}
				return report(c, result, func() { printAdopted(c, result) })
			}
		},
	}
}

func printAdopted(c *call, r *bootstrap.AdoptResult) {
	switch changed := printSteps(c, r.Steps, r.DryRun); {
	case !changed:
		c.printf("%s is a member of cluster %s already. Nothing to change.\n", r.Member, r.Cluster)
	case !r.DryRun:
		c.printf("%s is a member of cluster %s now.\n", r.Member, r.Cluster)
	}
	switch hosts := strings.Join(r.Remaining, " and "); {
	case r.Token != "":
		c.printf("On %s, run:\n  bootstrap adopt --token %s\n", hosts, r.Token)
	case hosts != "":
		c.printf("No agent answers yet on %s.\n", hosts)
	}
}
