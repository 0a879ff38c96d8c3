package health

import (
	"fmt"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/internal/spec"
)

// containerdScheme begins the runtime's version as a kubelet reports it.
const containerdScheme = "containerd://"

// namedNodes is how many nodes one warning names.
const namedNodes = 5

// judgeVersions warns of what upstream no longer supports, once for all the nodes that share a fault.
func (s *Status) judgeVersions(c *spec.Cluster, now time.Time) {
	for _, w := range c.KubernetesWarnings(now) {
		s.warn(w.Hint, "%s", w.Message)
	}
	var found []spec.Problem
	nodes := map[spec.Problem][]string{}
	for _, n := range s.Nodes {
		for _, w := range c.ContainerdWarnings(strings.TrimPrefix(n.Runtime, containerdScheme), now) {
			if nodes[w] == nil {
				found = append(found, w)
			}
			nodes[w] = append(nodes[w], n.Name)
		}
	}
	for _, w := range found {
		names := strings.Join(nodes[w][:min(len(nodes[w]), namedNodes)], ", ")
		if more := len(nodes[w]) - namedNodes; more > 0 {
			names += fmt.Sprintf(" and %d more", more)
		}
		s.warn(w.Hint, "%s; it runs on %s", w.Message, names)
	}
}
