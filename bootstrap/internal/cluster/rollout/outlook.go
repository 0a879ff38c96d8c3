package rollout

import (
	"context"
	"fmt"
	"slices"

	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// outlook looks up what a change to a configuration would meet.
func (c *conn) outlook(ctx context.Context, to *spec.Cluster) (o change.Outlook, err error) {
	if o.Broken = cluster.BrokenLinks(ctx, c.self); len(c.facts.Nodes) == 0 {
		return o, nil
	}
	if o.Kubeconfigs, err = c.kubeconfigUsers(); err != nil {
		return o, err
	}
	if o.PodNetwork, err = c.observePodNetwork(ctx, to); err != nil {
		return o, err
	}
	if to.Network.Plugin == spec.Flannel || c.self.Cluster.Network.Plugin == spec.Flannel {
		if o.NetworkOpen, err = c.api.NetworkOpen(ctx); err == nil && o.NetworkOpen {
			o.Policies, err = c.api.NetworkPolicies(ctx)
		}
	}
	if err == nil {
		o.Kubelets, err = c.observeKubelets(ctx, to)
	}
	if err == nil {
		o.RemovedAPIs, err = c.removedAPIs(ctx, to.Kubernetes.Version)
	}
	if err == nil && to.Hardened() && !c.self.Cluster.Hardened() {
		o.UnrestrictedPods, err = c.api.UnrestrictedPods(ctx)
	}
	if err == nil && to.HasProfile() {
		o.Overfull, err = c.overfull(ctx, to)
	}
	if err != nil {
		return o, err
	}
	return o, c.observeDrains(ctx, to, &o)
}

// overfull names the nodes that lack room for the memory that a change reserves.
func (c *conn) overfull(ctx context.Context, to *spec.Cluster) (names []string, err error) {
	names = make([]string, len(c.facts.Nodes))
	err = sideBySide(c.facts.Nodes, func(i int, n change.Node) error {
		// Any size tells whether the change concerns the node.
		if n.NewlyReserved(c.self.Cluster, to, 1024) == 0 {
			return nil
		}
		node, err := c.api.Node(ctx, n.Name)
		if err != nil {
			return fmt.Errorf("read node %s: %w", n.Name, err)
		} else if node == nil {
			return nil
		}
		left, err := c.api.UnrequestedMemory(ctx, node)
		if err == nil && left < n.NewlyReserved(c.self.Cluster, to, int(node.Status.Capacity.Memory().Value()>>20)) {
			names[i] = n.Name
		}
		return err
	})
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), err
}

// staying returns the hosts that answer, and that to declares.
func (c *conn) staying(to *spec.Cluster) []change.Host {
	return slices.DeleteFunc(slices.Clone(c.facts.Hosts), func(h change.Host) bool { return h.Agent != nil || !declares(to, h.Peer) })
}

func declares(c *spec.Cluster, p peers.Peer) bool {
	h, ok := c.Host(p.Role, p.ID)
	return ok && h.Address == p.Address
}

// observeKubelets finds nothing to do while a master stays on a release that signs no certificates.
func (c *conn) observeKubelets(ctx context.Context, to *spec.Cluster) (k change.Kubelets, err error) {
	staying := c.staying(to)
	if !to.SignsKubelets() || c.self.Cluster.Image == to.Image && !change.MastersHave(staying, peers.KubeletsSigned, peers.KubeletsChecked) {
		return k, nil
	}
	stored, err := c.api.StoredKubeletConfig(ctx)
	if err != nil {
		return k, fmt.Errorf("read the kubelets' configuration: %w", err)
	}
	if k = (change.Kubelets{Unchecked: !change.MastersHave(staying, peers.KubeletsChecked), Unstored: !kubeadm.AsksForCertificate(stored)}); !k.Unchecked && !k.Unstored {
		return k, nil
	}
	nodes, err := c.nodes(ctx)
	k.Unverified = kube.UnverifiedKubelets(ctx, to, nodes, c.self.KubernetesCA())
	return k, err
}

// removedAPIs asks every API server, since each counts only the requests that it has served.
func (c *conn) removedAPIs(ctx context.Context, to spec.Version) (all []string, err error) {
	for _, h := range c.facts.Hosts {
		if h.Kubernetes.IsZero() || h.Kubernetes.Minor >= to.Minor {
			continue
		}
		api, err := c.server(ctx, h.Peer)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", h.Peer, err)
		}
		found, err := api.RemovedAPIs(ctx, to)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", h.Peer, err)
		}
		all = append(all, found...)
	}
	return slices.Compact(slices.Sorted(slices.Values(all))), nil
}

// observeDrains looks at the pods of the nodes that an upgrade or a removal drains.
func (c *conn) observeDrains(ctx context.Context, to *spec.Cluster, o *change.Outlook) error {
	var drained []string
	for _, n := range c.facts.Nodes {
		if c.facts.Drains(n, to) || slices.ContainsFunc(c.facts.Hosts, func(h change.Host) bool { return h.Node == n.Name && h.Agent == nil && !declares(to, h.Peer) }) {
			drained = append(drained, n.Name)
		}
	}
	return c.observeLosses(ctx, drained, o)
}

func (c *conn) observeLosses(ctx context.Context, drained []string, o *change.Outlook) (err error) {
	if len(drained) == 0 {
		return nil
	}
	o.Losses = map[string]map[string][]string{}
	for _, node := range drained {
		o.Losses[node] = map[string][]string{}
	}
	if err := sideBySide(drained, func(_ int, node string) error {
		pods, err := c.api.Evictable(ctx, node)
		for i := range pods {
			if loss := kube.Loss(&pods[i]); loss != "" {
				o.Losses[node][loss] = append(o.Losses[node][loss], pods[i].Namespace+"/"+pods[i].Name)
			}
		}
		return err
	}); err != nil {
		return err
	}
	o.Budgets, err = c.api.BlockingBudgets(ctx, drained)
	return err
}
