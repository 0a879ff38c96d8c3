package main

import (
	"cmp"
	"slices"

	"example.com/bootstrap/bootstrap"
)

// mostNodes is how many nodes `status` lists one by one. Of a larger cluster, it lists at most mostExceptions.
const mostNodes, mostExceptions = 50, 20

func nodeState(n bootstrap.StatusNode) string {
	return either(n.Ready, "Ready", "NotReady") + either(n.Cordoned, ",SchedulingDisabled", "")
}

func printNodes(c *call, nodes []bootstrap.StatusNode) {
	// The last column appears only where a node is in a pool.
	pools := slices.ContainsFunc(nodes, func(n bootstrap.StatusNode) bool { return n.Pool != "" })
	table := func(rows [][]any) {
		if len(rows) == 1 {
			return
		}
		c.printf("\n")
		c.table(func(row func(...any)) {
			for _, cells := range rows {
				if !pools {
					cells = cells[:len(cells)-1]
				}
				row(cells...)
			}
		})
	}
	listed, more := nodes, 0
	if len(nodes) > mostNodes {
		table(countNodes(nodes))
		listed = slices.DeleteFunc(slices.Clone(nodes), func(n bootstrap.StatusNode) bool { return n.Ready && !n.Cordoned })
		more = max(len(listed)-mostExceptions, 0)
	}
	rows := [][]any{{"NODE", "ROLE", "ADDRESS", "VERSION", "STATE", "POOL"}}
	for _, n := range listed[:len(listed)-more] {
		rows = append(rows, []any{n.Name, n.Role, n.Address, n.Version, nodeState(n), cmp.Or(n.Pool, "-")})
	}
	if table(rows); more > 0 {
		c.printf("and %d more that are not Ready or are cordoned; -o json lists them all\n", more)
	}
	ready := slices.DeleteFunc(slices.Clone(nodes), func(n bootstrap.StatusNode) bool { return !n.Ready })
	if tested := slices.DeleteFunc(slices.Clone(ready), func(n bootstrap.StatusNode) bool { return n.Untested }); len(tested) < len(ready) {
		c.printf("\nLogs, exec, DNS and pod traffic were tested on %d of the %d Ready nodes. `bootstrap doctor` tests them all.\n", len(tested), len(ready))
	}
}

// countNodes returns a table with a row for each group of nodes that are alike.
func countNodes(nodes []bootstrap.StatusNode) [][]any {
	var groups [][4]string
	sizes := map[[4]string]int{}
	for _, n := range nodes {
		g := [4]string{string(n.Role), n.Version, nodeState(n), cmp.Or(n.Pool, "-")}
		if sizes[g]++; sizes[g] == 1 {
			groups = append(groups, g)
		}
	}
	slices.SortFunc(groups, func(a, b [4]string) int { return slices.Compare(a[:], b[:]) })
	rows := [][]any{{"NODES", "ROLE", "VERSION", "STATE", "POOL"}}
	for _, g := range groups {
		rows = append(rows, []any{sizes[g], g[0], g[1], g[2], g[3]})
	}
	return rows
}
