package health

import (
	"context"

	"example.com/bootstrap/bootstrap/internal/spec"
)

// checkIsolation warns of a built-in network that is still as an earlier release set it up, and of nodes that
// could not close it.
func checkIsolation(ctx context.Context, v *view, f Findings) {
	if v.api == nil || v.self.Cluster.Network.Plugin != spec.Flannel {
		return
	}
	for _, p := range v.probed() {
		if p.outcome != nil && p.outcome.Unfenced {
			f.About(p.address).Warn(Advice("give it a kernel with nftables and the modules nft_ct and nft_reject_inet; the log of its pod of bootstrap-net has the error"),
				"on node %s, pods are open to hosts outside the cluster, and can reach a cloud's metadata service", p.node.Name)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callBound)
	defer cancel()
	// Another check reports an API that does not answer.
	if open, err := v.api.NetworkOpen(ctx); err == nil && open {
		f.Warn(Advice("once every host runs this release, run `bootstrap apply`; with --dry-run it shows what will change"),
			"the pod network enforces no NetworkPolicy, and pods are open to hosts outside the cluster")
	}
}
