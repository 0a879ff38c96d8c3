package main

import (
	"cmp"
	"context"
	"time"

	"github.com/docker/go-units"

	"example.com/bootstrap/bootstrap"
)

func statusCommand() command {
	return command{
		name:    "status",
		summary: "Show the state of the hosts, of etcd and of the nodes",
		details: "It tests an etcd write, the API, DNS and pod traffic, and compares the members' data. It exits 1 if anything is unhealthy. A worker shows only its own node.",
		example: "bootstrap status -o json",
		onHost:  true,
		setup: func(c *call) action {
			c.outputFlag()
			c.timeoutFlag(2 * time.Minute)
			return func(ctx context.Context) error {
				s, err := bootstrap.Status(ctx)
				if err != nil {
					return err
				}
				return verdict(report(c, s, func() { printStatus(c, s) }), s.Healthy)
			}
		},
	}
}

// verdict is the end of a command that has reported whether something is healthy.
func verdict(err error, healthy bool) error {
	if err == nil && !healthy {
		return exitStatus(1)
	}
	return err
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func printStatus(c *call, s *bootstrap.StatusResult) {
	c.printf("Cluster %s is %s.\n", s.Cluster, either(s.Healthy, "healthy", "NOT healthy"))
	names := namesOf(s)
	section := func(rows int, fill func(row func(...any))) {
		if rows > 0 {
			c.printf("\n")
			c.table(fill)
		}
	}
	section(len(s.Hosts), func(row func(...any)) {
		row("HOST", "ROLE", "ID", "ADDRESS", "AGENT", "RELEASE", "API SERVER")
		for _, h := range s.Hosts {
			server := "-"
			if h.APIServer != nil {
				server = either(*h.APIServer, "ready", "down")
			}
			row(hostName(s, h), h.Role, h.ID, h.Address, either(h.Agent, "up", "down"), cmp.Or(h.Release, "-"), server)
		}
	})
	section(len(s.Members), func(row func(...any)) {
		row("ETCD MEMBER", "STATE", "VERSION", "REVISION", "SIZE", "HASH")
		for _, m := range s.Members {
			state := either(m.Healthy, either(m.Leader, "leader", "follower"), either(m.Learner, "learner", either(m.ID == "", "down", "no quorum")))
			row(cmp.Or(names[m.Name].name, m.Name, m.Endpoint), state, cmp.Or(m.Version, "-"), m.Revision, units.BytesSize(float64(m.Size)), cmp.Or(m.Hash, "-"))
		}
	})
	printNodes(c, s.Nodes)
	if s.VIP != nil {
		holder := "no master"
		for _, h := range s.Hosts {
			if h.Address == s.VIP.Holder {
				holder = hostName(s, h)
			}
		}
		c.printf("\nThe virtual IP %s is held by %s.\n", s.VIP.Address, holder)
	}
	if s.Snapshot != nil {
		c.printf("\nThe newest snapshot is %s old, at revision %d, in %s.\n", age(s.Snapshot.Time), s.Snapshot.Revision, names.in(s.Snapshot.Place))
	}
	if len(s.Problems)+len(s.Warnings) > 0 {
		c.printf("\n")
	}
	var issues []issue
	for _, p := range s.Problems {
		issues = append(issues, issue{"problem", names.in(p.Message), names.in(p.Hint), p.Kind})
	}
	for _, w := range s.Warnings {
		issues = append(issues, issue{"warning", names.in(w.Message), names.in(w.Hint), w.Kind})
	}
	printIssues(c, issues)
}

// issue is a problem or a warning, as text.
type issue struct {
	severity, message, fix string
	// kind is the same for those that say the same of different nodes, and otherwise empty.
	kind string
}

// printIssues prints only the first few of a kind that many nodes have, so that they don't bury the others.
func printIssues(c *call, issues []issue) {
	const many, few = 10, 3
	total, seen := map[[2]string]int{}, map[[2]string]int{}
	for _, i := range issues {
		total[[2]string{i.severity, i.kind}]++
	}
	for _, i := range issues {
		key := [2]string{i.severity, i.kind}
		switch seen[key]++; {
		case i.kind == "" || total[key] <= many || seen[key] < few:
			printIssue(c, i.severity, i.message, i.fix)
		case seen[key] == few:
			printIssue(c, i.severity, i.message, i.fix)
			c.printf("  and %d more like this one; -o json lists them all\n", total[key]-few)
		}
	}
}

func printIssue(c *call, kind, message, fix string) {
	c.printf("%s: %s\n", kind, message)
	if fix != "" {
		c.printf("  fix: %s\n", fix)
	}
}
