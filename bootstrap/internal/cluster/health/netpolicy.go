package health

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/bootstrap/bootstrap/handover"
	"example.com/bootstrap/bootstrap/internal/network/overlay"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// checkNetworkPolicy names the nodes of the built-in network that do not enforce NetworkPolicy.
func checkNetworkPolicy(ctx context.Context, v *view, f Findings) {
	lax := slices.DeleteFunc(slices.Clone(v.probed()), func(p *nodeProbe) bool {
		return p.outcome == nil || p.outcome.Policy != nil && p.outcome.Policy.Fault == ""
	})
	if len(lax) == 0 {
		return
	}
	list, err := v.api.NetworkingV1().NetworkPolicies(metav1.NamespaceAll).List(ctx, metav1.ListOptions{Limit: 1})
	hasPolicies := err != nil || len(list.Items) > 0
	// checkIsolation reports a whole network that has not been upgraded.
	open, _ := v.api.NetworkOpen(ctx)
	for _, p := range lax {
		if p.outcome.Policy != nil {
			JudgeEnforcement(v.self, p.node.Name, v.roleOf(p), *p.outcome.Policy, hasPolicies, f.About(p.address))
		} else if hasPolicies && !open {
			f.About(p.address).Warn(Fix{Text: "give it this release's image first", Command: restartNet(v.self, p.node.Name).Command, On: v.aMaster()},
				"node %s does not enforce NetworkPolicy: its pod of bootstrap-net is an older one", p.node.Name)
		}
	}
}

// JudgeEnforcement only warns while there is no policy to enforce.
func JudgeEnforcement(self state.Self, node string, r spec.Role, e overlay.Enforcement, hasPolicies bool, f Findings) {
	report, way := f.Warn, restartNet(self, node)
	if hasPolicies {
		report = f.Problem
	}
	switch e.Cause {
	case handover.NoRules:
		way = Advice("give that node a kernel with nftables for the families inet and bridge; until then, pods that a policy selects don't start on it")
	case handover.Bypassed:
		way = Rerun(r)
	}
	if e.Fault != "" {
		report(way, "node %s does not enforce NetworkPolicy: %s", node, e.Fault)
	}
}
