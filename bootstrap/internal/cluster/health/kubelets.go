package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/spec"
)

const kubeletPort = 10250

// checkLogs reports the nodes on which `kubectl logs` or `kubectl exec` fails.
func checkLogs(ctx context.Context, v *view, f Findings) {
	var (
		requests map[string]*kube.Request
		denied   []string
		denial   error
		untried  []string
	)
	if slices.ContainsFunc(v.probed(), func(p *nodeProbe) bool { return p.certificateFault() != "" }) {
		// Without the list, the fix is to have the kubelet ask again.
		requests, _ = v.api.ServingRequests(ctx)
	}
	v.warnOfUncheckedKubelets(ctx, f.Named("kubelet-certificates"))
	for _, p := range v.probed() {
		f := f.About(p.address)
		var from []string
		for _, a := range p.logs {
			from = append(from, a.Peer.Address)
		}
		const logs = "`kubectl logs` and `exec` fail for node %s, through the API server at %s: %v"
		switch {
		case p.certificateFault() != "":
			v.judgeCertificate(ctx, p, requests[p.node.Name], f)
		case len(from) > 0 && errors.Is(p.logs[0].Err, context.DeadlineExceeded):
			f.Problem(v.unblock(from, p.address, kubeletPort), logs, p.node.Name, strings.Join(from, ", "), fmt.Sprintf("port %d gives no answer", kubeletPort))
		case len(from) > 0:
			f.Problem(v.lookThere(p.address), logs, p.node.Name, strings.Join(from, ", "), p.logs[0].Err)
		case errors.Is(p.exec, kube.ErrExecDenied):
			denied, denial = append(denied, p.node.Name), p.exec
		case p.exec != nil:
			f.Problem(v.lookThere(p.address), "`kubectl exec` fails for node %s: %v", p.node.Name, p.exec)
		case p.outcome == nil && v.self.Cluster.Network.Plugin == spec.Flannel && p.running(netLabel, netName) != nil:
			untried = append(untried, p.node.Name)
		}
	}
	if len(untried) > 0 {
		restart := Fix{Text: "once every host has this release", Command: "kubectl -n kube-system rollout restart daemonset " + netName, On: v.aMaster()}
		f.Named("probe").Warn(restart, "DNS, Services and pod traffic were not tried on %s: the %s pod did not run the probe, and may be of an earlier release", fault.Abridged(untried), netName)
	}
	if len(denied) > 0 {
		f.Warn(Advice("nothing is broken, but faults of the pod network go unseen"), "exec, DNS and pod traffic were not tried on %s: %v", fault.Abridged(denied), denial)
	}
}
