package role

import (
	"context"

	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/plan"
)

// runClusterWide runs kubeadm's cluster-wide phases, and itself moves a CoreDNS on which they would fail.
func (r *run) runClusterWide(ctx context.Context, config string) error {
	self := r.current()
	api, err := r.ownAPI()
	if err != nil {
		return err
	}
	var running string
	if err := plan.Wait(ctx, "the API to show CoreDNS", func(ctx context.Context) (err error) {
		running, err = api.CoreDNSImage(ctx)
		return err
	}); err != nil {
		return err
	}
	revoked, err := adminsRevoked(ctx, api)
	if err != nil {
		return err
	}
	move := kubeadm.MoveCoreDNS(self.Cluster, running)
	switch {
	case revoked:
		err = r.runWithoutAdmins(ctx, config, move)
	case running == "":
		err = r.project.Kubeadm(ctx, kubeadm.ClusterWide(self.Cluster, config))
	default:
		stored, tokens := kubeadm.ClusterWideAgain(self.Cluster, config)
		err = r.project.TwoKubeadms(ctx, append(stored, move.Args()...), tokens)
	}
	if err != nil || !move.SkipPhase {
		return err
	}
	if move.Image != dnsImage(self) {
		plan.Warnf(ctx, "CoreDNS stays at %s, and is not set back to %s; name the one that you want as dns.imageTag in a ClusterConfiguration document, so that bundles and new nodes get it", running, dnsImage(self))
	}
	if move.Image == running {
		return nil
	}
	return plan.Wait(ctx, "the API to accept CoreDNS's image", func(ctx context.Context) error { return api.SetCoreDNSImage(ctx, move.Image) })
}
