package role

import (
	"context"
	"errors"
	"fmt"

	"example.com/bootstrap/bootstrap/internal/kube"
	"example.com/bootstrap/bootstrap/internal/kubeadm"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/internal/fault"
)

// The ways out where DNS does not work.
const (
	DNSHint       = "see kubectl -n kube-system logs -l k8s-app=kube-dns"
	NoDNSNodeHint = "it starts by itself once there is a pod network, and a node whose taints it tolerates"
)

// awaitCluster is a role command's last wait, for what no node's state shows. A change that `apply` rolls
// out does without it, since that may be the repair of DNS.
func (r *run) awaitCluster(ctx context.Context) error {
	self := r.current()
	if self.Host.Role == spec.Worker {
		probe := &nodeProbe{network: r.Network, self: self}
		return plan.Wait(ctx, "the cluster's DNS", func(ctx context.Context) error { return r.judgeDNS(ctx, probe.dnsServes(ctx)) })
	}
	api, err := r.ownAPI()
	if err != nil {
		return err
	}
	return plan.WaitExplained(ctx, "the control plane and DNS", func(ctx context.Context) error {
		crashes, err := api.ControlPlaneCrashes(ctx)
		if err != nil {
			return err
		}
		for _, crash := range crashes {
			if crash.Node == self.Host.Name {
				return fmt.Errorf("pod %s: %s", crash.Pod, crash.Reason)
			}
		}
		return r.judgeDNS(ctx, api.DNSWorks(ctx))
	}, r.kubeletExplainer())
}

// judgeDNS turns into a warning what the user can only put right once this command has ended.
func (r *run) judgeDNS(ctx context.Context, err error) error {
	switch {
	case err == nil:
	case errors.Is(err, kube.ErrNoNodeForDNS):
		plan.Warnf(ctx, "%v; %s", err, NoDNSNodeHint)
	case errors.Is(err, kube.ErrDNSElsewhere):
		plan.Warnf(ctx, "%v; `bootstrap status` on a master shows whether DNS has come up", err)
	case kubeadm.Skips(r.current().Cluster, "addon/kube-proxy"):
		plan.Warnf(ctx, "%v; CoreDNS needs what you run in place of kube-proxy", err)
	default:
		return fault.WithHint(err, DNSHint)
	}
	return nil
}

// DNSServes checks once what a node can see of the cluster's DNS.
func DNSServes(ctx context.Context, network Network, self state.Self) error {
	return (&nodeProbe{network: network, self: self}).dnsServes(ctx)
}

func (p *nodeProbe) dnsServes(ctx context.Context) error {
	if err := p.connect(); err != nil {
		return err
	}
	return p.api.DNSServes(ctx, p.self.Host.Name)
}
