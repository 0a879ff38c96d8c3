package health

import (
	"context"
	"fmt"
	"slices"

	"example.com/bootstrap/bootstrap/internal/network/overlay"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// restartOn replaces a DaemonSet's pod on one node. Routes and rules outlive it, so no traffic stops.
func restartOn(self state.Self, node, selector string) Fix {
	return Fix{Command: fmt.Sprintf("kubectl -n kube-system delete pod --now -l %s --field-selector spec.nodeName=%s", selector, node), On: aMaster(self)}
}

func restartNet(self state.Self, node string) Fix { return restartOn(self, node, netLabel+"="+netName) }

// JudgeSetup reports what a node's probe found wrong with the node itself.
func JudgeSetup(self state.Self, node string, r spec.Role, o *overlay.Outcome, f Findings) {
	if o.Forwarding != "" {
		f.Problem(Rerun(r), "node %s forwards no traffic of its pods: %s", node, o.Forwarding)
	}
	if o.Plugins != "" {
		f.Problem(restartNet(self, node), "no pod can start on node %s: %s", node, o.Plugins)
	}
	if unrouted(o) {
		f.Problem(restartNet(self, node), "node %s has no route to the pods of another node", node)
	}
}

func unrouted(o *overlay.Outcome) bool {
	return o != nil && slices.ContainsFunc(o.Targets, func(r overlay.Reach) bool { return r.Unrouted })
}

func (v *view) roleOf(p *nodeProbe) spec.Role {
	if _, ok := v.masterOf(p.node); ok {
		return spec.Master
	}
	return spec.Worker
}

// link is one node's try at another's pods.
type link struct {
	from, to *nodeProbe
	overlay.Reach
}

func (l link) broken() bool { return l.Tunnel != "" }

// links leaves out those whose failure another finding explains: a kubelet that is silent, or a route that is missing.
func (v *view) links() (all []link) {
	for _, p := range v.probed() {
		for i, to := range p.links {
			if p.outcome != nil && !unrouted(p.outcome) && !unrouted(to.outcome) && len(to.logs) == 0 {
				all = append(all, link{p, to, p.outcome.Targets[i]})
			}
		}
	}
	return all
}

// checkPodNetwork blames the node that all failures have in common, where there is one.
func checkPodNetwork(_ context.Context, v *view, f Findings) {
	links := v.links()
	works, fails := map[*nodeProbe]bool{}, map[*nodeProbe]bool{}
	for _, l := range links {
		if l.broken() {
			fails[l.from], fails[l.to] = true, true
		} else {
			works[l.from], works[l.to] = true, true
		}
	}
	cutOff := func(p *nodeProbe) bool { return fails[p] && !works[p] }
	for _, p := range v.probed() {
		if p.outcome != nil {
			JudgeSetup(v.self, p.node.Name, v.roleOf(p), p.outcome, f.About(p.address))
		}
		if cutOff(p) && len(works) > 0 {
			f.About(p.address).Problem(OpenPort(v.otherNodes(p), p.address, "udp", overlay.TunnelPort), "pods on node %s can't reach those on other nodes", p.node.Name)
		}
	}
	if len(works) == 0 && len(fails) > 0 {
		f.Problem(Advice(fmt.Sprintf("open UDP port %d between all nodes, and let each accept traffic from the pod range", overlay.TunnelPort)), "pods can't reach those on any other node")
	}
	said := map[*nodeProbe]bool{}
	for _, l := range links {
		switch f := f.About(l.to.address); {
		case l.broken() && !cutOff(l.from) && !cutOff(l.to):
			f.Problem(Advice(fmt.Sprintf("open UDP port %d in both directions between %s and %s", overlay.TunnelPort, l.from.address, l.to.address)),
				"pods on node %s can't reach those on node %s: %s", l.from.node.Name, l.to.node.Name, l.Tunnel)
		case !l.broken() && l.Pods != "" && !said[l.to] && (l.to.outcome == nil || l.to.outcome.Forwarding == ""):
			said[l.to] = true
			f.Problem(Advice(fmt.Sprintf("remove the rule on %s that drops forwarded traffic of the pod range; `iptables -S FORWARD` and `nft list ruleset` show the rules", l.to.address)),
				"node %s does not forward traffic from other nodes to its pods: %s", l.to.node.Name, l.Pods)
		}
	}
}

// otherNodes is empty for a gate, which does not see them all.
func (v *view) otherNodes(p *nodeProbe) (addresses []string) {
	for i := range v.nodes {
		if &v.nodes[i] != p.node && v.caller != ForGate {
			addresses = append(addresses, v.address(&v.nodes[i]))
		}
	}
	return addresses
}

// checkWorkerProxies covers the nodes that have no agent to check their proxy.
func checkWorkerProxies(_ context.Context, v *view, f Findings) {
	for _, p := range v.probed() {
		if p.outcome != nil && p.outcome.Proxy != "" && v.roleOf(p) == spec.Worker {
			f.About(p.address).Problem(v.lookThere(p.address), "node %s can't reach the API through its proxy: %s", p.node.Name, p.outcome.Proxy)
		}
	}
}

func checkServices(_ context.Context, v *view, f Findings) {
	for _, p := range v.probed() {
		if p.outcome != nil {
			JudgeServices(v.self, p.node.Name, p.outcome, f.About(p.address))
		}
	}
}

// JudgeServices passes over a node that reaches no API server by any way.
func JudgeServices(self state.Self, node string, o *overlay.Outcome, f Findings) {
	if o.Service != "" && o.Proxy == "" {
		f.Problem(restartOn(self, node, "k8s-app=kube-proxy"), "Services don't work on node %s: the Service kubernetes: %s", node, o.Service)
	}
}
