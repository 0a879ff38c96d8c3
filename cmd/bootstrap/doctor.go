package main

import (
	"context"
	"time"

	"example.com/bootstrap/bootstrap"
)

func doctorCommand() command {
	return command{
		name:    "doctor",
		summary: "List the problems of this host and of the cluster, each with its cause and its fix",
		details: "It changes nothing, and also works before the host has a role. It exits 1 if it finds an error.",
		example: "bootstrap doctor --report /tmp/report.tar.gz",
		onHost:  true,
		setup: func(c *call) action {
			file := c.fileFlag()
			archive := c.flags.String("report", "", "also write logs and state, with no secret in them, to this `FILE` (tar.gz) on the host")
			benchmark := c.flags.Bool("benchmark", false, "run the hardened profile's checks under any profile, and count each that fails as an error")
			c.outputFlag()
			c.timeoutFlag(2 * time.Minute)
			return func(ctx context.Context) error {
				d, err := bootstrap.Doctor(ctx, bootstrap.DoctorOptions{ClusterFile: *file, Report: *archive, Benchmark: *benchmark})
				if err != nil {
					return err
				}
				return verdict(report(c, d, func() {
					printBenchmark(c, d)
					var issues []issue
					for _, f := range d.Findings {
						issues = append(issues, issue{string(f.Severity), f.Check + ": " + f.Message, f.Fix + either(f.Mendable, " (the role command does this for you)", ""), f.Kind})
					}
					printIssues(c, issues)
					if d.Healthy {
						c.printf("No errors found.\n")
					}
					if *archive != "" {
						c.printf("Wrote %s.\n", *archive)
					}
				}), d.Healthy)
			}
		},
	}
}

func printBenchmark(c *call, d *bootstrap.DoctorResult) {
	if len(d.Benchmark) == 0 {
		return
	}
	c.printf("The hardened profile's checks for this host, numbered as in the %s:\n", bootstrap.Benchmark)
	c.table(func(row func(...any)) {
		row("CHECK", "RESULT", "REQUIREMENT")
		for _, check := range d.Benchmark {
			row(check.ID, either(check.Passed, "pass", "FAIL"), check.Requirement)
		}
	})
	c.printf("\n")
}
