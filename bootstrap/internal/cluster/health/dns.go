package health

import (
	"context"
	"errors"
	"slices"

	"example.com/bootstrap/bootstrap/internal/driver/kube"
)

// checkDNS looks at CoreDNS's pods, and at what each node got when it looked up a Service.
func checkDNS(ctx context.Context, v *view, f Findings) {
	if v.api == nil {
		return
	}
	if err := v.api.DNSWorks(ctx); err != nil {
		JudgeDNS(err, f)
		return
	}
	// The user's own DNS has pods behind the same Service, or an address of its own.
	if off, _ := v.api.DNSScaledToZero(ctx); off && !v.self.Cluster.HasOwnDNSAddress() {
		if _, pods, err := v.api.DNSAddresses(ctx); err == nil && len(pods) == 0 {
			f.Problem(Fix{Command: "kubectl -n kube-system scale deployment coredns --replicas 2", On: v.aMaster()}, "the cluster's DNS does not work: CoreDNS is scaled to zero")
		}
	}
	judgeLookups(v, f)
}

func judgeLookups(v *view, f Findings) {
	tried := slices.DeleteFunc(slices.Clone(v.probed()), func(p *nodeProbe) bool { return p.outcome == nil })
	failed := slices.DeleteFunc(slices.Clone(tried), func(p *nodeProbe) bool { return p.outcome.DNS == "" })
	if len(failed) > 0 && len(failed) == len(tried) {
		f.Problem(Fix{Text: "if the ConfigMap kube-system/coredns was edited, correct it first", Command: "kubectl -n kube-system rollout restart deployment coredns", On: v.aMaster()},
			"the cluster's DNS does not work on any node: %s", failed[0].outcome.DNS)
		return
	}
	for _, p := range failed {
		way := restartOn(v.self, p.node.Name, "k8s-app=kube-proxy")
		way.Text = "fix any problem of the pod network first; if there is none"
		f.About(p.address).Problem(way, "DNS does not work on node %s: %s", p.node.Name, p.outcome.DNS)
	}
}

// JudgeDNS reports what a look at CoreDNS's pods has returned.
func JudgeDNS(err error, f Findings) {
	if errors.Is(err, kube.ErrNoNodeForDNS) {
		f.Warn(Advice(kube.NoDNSNodeHint), "%v", err)
	} else if err != nil {
		f.Problem(Advice(kube.DNSHint), "the cluster's DNS does not work: %v", err)
	}
}
