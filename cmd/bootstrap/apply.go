package main

import (
	"cmp"
	"context"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap"
	"example.com/bootstrap/bootstrap/fault"
)

func applyCommand() command {
	return command{
		name:    "apply",
		summary: "Apply a changed cluster file to the cluster: hosts, settings and versions",
		details: "It shows its plan, refuses what is unsafe, takes a snapshot, and tries the change on one host before the next.\n" +
			"If a step fails, it rolls the change back. If it is interrupted, --resume finishes the change from any master.\n" +
			"From the secrets file it reads only the credentials of registries and of the S3 bucket, and it\n" +
			"replaces or removes one only if you name the file with --secrets.",
		example: "bootstrap apply -f cluster.yaml --bundle /root/bundle.tar",
		onHost:  true,
		setup: func(c *call) action {
			var o bootstrap.ApplyOptions
			file, secrets := c.fileFlag(), c.secretsFlag()
			c.flags.StringVar(&o.Bundle, "bundle", "", "give every host the images and binaries in this bundle, a `PATH` here or a URL")
			c.flags.BoolVar(&o.Resume, "resume", false, "resume the unfinished change, and read no file")
			c.flags.BoolVar(&o.Abort, "abort", false, "roll the unfinished change back, and read no file")
			c.flags.BoolVar(&o.Trial, "trial", false, "stop an upgrade of Kubernetes before it is committed, while --abort can still undo it")
			return changeAction(c, applyWords(c), func(ctx context.Context, shared bootstrap.ChangeOptions) (*bootstrap.ChangeResult, error) {
				switch {
				case o.Abort && (o.Resume || o.Trial):
					return nil, fault.Usage(fault.New("--abort can't be used with --resume or --trial", "give one of them"))
				case o.Resume && (c.typed("file") || c.typed("secrets")):
					return nil, fault.Usage(fault.New("--resume reads no file: the unfinished change has its own configuration", "leave out --file and --secrets, or leave out --resume"))
				}
				o.ChangeOptions, o.ClusterFile, o.SecretsFile, o.OwnFile = shared, *file, *secrets, c.ownFile
				o.Upload = c.manifests
				return bootstrap.Apply(ctx, o)
			})
		},
	}
}

// changeWords is what one command says of a change.
type changeWords struct {
	// done prints the end of a change that has gone forward.
	done func(*bootstrap.ChangeResult)
	// behind says what to do about the workers that were left out.
	behind string
	// idle is for a run that has nothing to do, unless the cluster has the configuration already.
	idle string
}

func applyWords(c *call) changeWords {
	return changeWords{
		done:   func(*bootstrap.ChangeResult) { c.printf("The cluster has the new configuration.\n") },
		behind: "Apply the file again once they are back.",
	}
}

// changeAction declares the flags that changes share, and prints the plan and the result.
func changeAction(c *call, words changeWords, run func(context.Context, bootstrap.ChangeOptions) (*bootstrap.ChangeResult, error)) action {
	yes, dryRun := c.yesFlag(), c.dryRunFlag()
	c.outputFlag()
	c.timeoutFlag(6 * time.Hour)
	return func(ctx context.Context) error {
		r, err := run(ctx, bootstrap.ChangeOptions{Yes: *yes, DryRun: *dryRun, Show: func(p bootstrap.ChangePlan) {
			if c.output == "text" {
				printChangePlan(c, p)
			}
		}})
		if err != nil {
			return err
		}
		return report(c, r, func() {
			switch {
			case len(r.Steps) == 0 && r.Operation == nil && (c.flags.Changed("abort") || c.flags.Changed("resume")):
				c.printf("There is no unfinished change.\n")
			case len(r.Steps) == 0 && r.Operation == nil:
				c.printf("%s\n", cmp.Or(words.idle, "The cluster has this configuration already. Nothing to change."))
			case r.DryRun:
			case r.Paused:
				c.printf("The trial is running. `bootstrap apply --resume --yes` commits the upgrade, and `bootstrap apply --abort` rolls it back.\n")
			case len(r.Steps) == 0:
				c.printf("The change is closed.\n")
			case r.RollsBack:
				c.printf("The change is rolled back.\n")
			default:
				words.done(r)
			}
			if len(r.Behind) > 0 {
				c.printf("These workers are not Ready, and are left out: %s. %s\n", strings.Join(r.Behind, ", "), words.behind)
			}
		})
	}
}

func printChangePlan(c *call, p bootstrap.ChangePlan) {
	for _, change := range p.Changes {
		c.write(change.Field + ": " + change.From + " -> " + change.To + "\n")
	}
	switch {
	case len(p.Steps) == 0:
	case p.RollsBack:
		c.printf("The plan of the rollback:\n")
	default:
		c.printf("%s\n", either(p.Resumes, "The plan, to finish an earlier run:", "The plan:"))
	}
	for i, step := range p.Steps {
		c.printf("  %d. %s\n", i+1, step)
	}
	for _, warning := range p.Warnings {
		c.printf("note: %s\n", warning)
	}
	for _, cost := range p.Costs {
		c.printf("needs --yes: %s\n", cost)
	}
}

func taskCommand() command {
	return command{
		name: "task", args: "ID", summary: "Carry out this host's part of a change", example: "bootstrap task ID", hidden: true, onHost: true,
		setup: func(c *call) action {
			return func(ctx context.Context) error { return bootstrap.PerformTask(ctx, c.flags.Arg(0)) }
		},
	}
}

func taskRelayCommand() command {
	return command{
		name: "task-relay", summary: "Start a worker's part of a change, from a pod", example: "bootstrap task-relay", hidden: true, onHost: true,
		setup: func(c *call) action {
			return func(ctx context.Context) error { return bootstrap.RelayTask(ctx, c.lookupEnv) }
		},
	}
}
