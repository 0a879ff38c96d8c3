package change

import (
	"slices"
	"strings"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster/operation"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// NetworkChange is what a change of network.plugin does besides storing the new network's objects.
type NetworkChange string

const (
	// InstallsNetwork stores them before the hosts' turns, since no node may be Ready without them.
	InstallsNetwork NetworkChange = "install"
	// ReplacesNetwork also takes the old network away first, and so restarts every pod that uses it.
	ReplacesNetwork NetworkChange = "replace"
)

// PodNetworkOutlook is what stands in the way of another network.plugin.
type PodNetworkOutlook struct {
	// Foreign names the DaemonSets that configure the nodes' CNI, and that bootstrap does not manage.
	Foreign []string
	// Webhooks names those that would refuse the change's own objects while their pods have no network.
	Webhooks []string
}

// The actions that replace the pod network.
type (
	// RemoveNetwork deletes the DaemonSets of the pod networks that bootstrap has applied, and waits for their pods to end.
	RemoveNetwork struct{}
	// ClearNetwork stops a node's pods that use the pod network, and removes what that network has left on the node.
	ClearNetwork struct{}
)

// Kind implements Action.
func (RemoveNetwork) Kind() string { return "remove-network" }

// Kind implements Action.
func (ClearNetwork) Kind() string { return "clear-network" }

// NetworkReady holds when every node is Ready.
const NetworkReady Gate = "every node has a pod network"

// networkChange leaves a network of the user's in place where the user takes it over, or only its plugin key changes.
func networkChange(from, to spec.Network) NetworkChange {
	switch {
	case from.Plugin == to.Plugin:
		return ""
	case from.Plugin == spec.Flannel || to.Plugin == spec.Flannel:
		return ReplacesNetwork
	case from.Plugin == spec.None:
		return InstallsNetwork
	case to.Plugin == spec.None || from.Manifest == to.Manifest:
		return ""
	}
	return ReplacesNetwork
}

// judgeNetwork refuses a change of network.plugin that could leave the cluster with no network, or with two.
func (p proposal) judgeNetwork(r *refusals) {
	kind, o := networkChange(p.from.Network, p.to.Network), p.outlook
	if kind == "" || p.to.Etcd.Only {
		return
	}
	for _, c := range spec.Changes(p.from, p.to) {
		if !slices.ContainsFunc([]string{"network.", "bundle.", "registries"}, func(prefix string) bool { return strings.HasPrefix(c.Field, prefix) }) {
			r.add("change it with another apply", "%s can't change together with network.plugin, since no health check passes while the pods have no network", c.Field)
		}
	}
	if p.NoAPI != nil {
		r.add("repair the API first", "network.plugin can't change while the API is down")
	}
	if o.NetworkOpen || slices.ContainsFunc(p.staying(), Host.older) {
		r.add(upgradeFirst, "network.plugin can't change while the hosts or the pod network are an earlier release's")
	}
	if kind != ReplacesNetwork {
		return
	}
	for _, n := range p.Nodes {
		if n.Silent {
			r.add("start it, or remove it with `bootstrap node remove "+n.Name+"`", "node %s is down, and would come back with the old pod network", n.Name)
		}
	}
	for _, name := range o.PodNetwork.Foreign {
		r.add("uninstall it first, by its own instructions", "the DaemonSet %s configures the nodes' pod network, and bootstrap does not manage it", name)
	}
	for _, name := range o.PodNetwork.Webhooks {
		r.add("give it a namespaceSelector that leaves out kube-system, or set its failurePolicy to Ignore until the change is done",
			"the admission webhook %s would refuse the new pod network, since its own pods can't run without one", name)
	}
}

// planNetwork also finishes what an open change, which may be nil, has begun.
func (a *Apply) planNetwork(p proposal, open *Apply, progress operation.Progress) {
	if p.to.Etcd.Only {
		return
	}
	if a.Network = networkChange(p.from.Network, p.to.Network); open.removedNetwork(progress) {
		a.Network = ReplacesNetwork
	} else if a.Network == "" && open != nil && p.to.Network.Plugin != spec.None {
		a.Network = open.Network
	}
	switch to := p.to.Network.Plugin; {
	case a.Network == InstallsNetwork && len(a.outlook.PodNetwork.Foreign) > 0:
		a.costs = append(a.costs, "network.manifest is applied over "+fault.Abridged(a.outlook.PodNetwork.Foreign)+", so it must be the same pod network; two would cut pods off")
	case a.Network != ReplacesNetwork:
		if to == spec.None && p.from.Network.Plugin != to {
			a.warnings = append(a.warnings, "the pod network goes on running, and bootstrap no longer updates it")
		}
	case to == spec.Flannel:
		a.warnings = append(a.warnings, "the built-in network enforces NetworkPolicies, and closes pods to hosts outside the cluster")
		fallthrough
	case p.from.Network.Plugin != spec.Flannel:
		a.warnings = append(a.warnings, "only the old network's DaemonSets, CNI configuration and routes are removed; delete its other objects afterwards, and reboot the nodes to clear its firewall rules")
	}
}

// removedNetwork reports whether a change, which may be nil, may have taken a pod network away.
func (a *Apply) removedNetwork(progress operation.Progress) bool {
	return a != nil && a.Network == ReplacesNetwork && (a.Disturbed || progress.HasBegun(key(0, RemoveNetwork{})))
}

// changeNetwork comes before the hosts' turns, whose gates need the new network. Where there is none, it comes after all gates.
func (p *planning) changeNetwork(afterGates bool) {
	none := p.Config.Cluster.Network.Plugin == spec.None
	if p.Network == "" || none != afterGates || p.pass > 0 {
		return
	}
	if p.Network == ReplacesNetwork {
		until := "the new one runs"
		if none {
			until = "you install another"
		}
		p.add(Step{
			Key: key(0, RemoveNetwork{}), Action: RemoveNetwork{}, Bound: hostBound, Summary: "remove the old pod network",
			Costs: []string{"every pod that uses the pod network is stopped, on all nodes at once, and has no network until " + until +
				"; it then starts again with another address, unless its restartPolicy is Never"},
		})
		s := Step{Key: key(0, ClearNetwork{}), Action: ClearNetwork{}, Bound: hostBound, Restarts: []Component{Kubelet}, Summary: "on every node, stop the pods that use the old network, and clear it away"}
		for _, h := range p.Order {
			if h.Role == spec.Master {
				s.On = append(s.On, Target{Peer: h})
			}
		}
		for _, n := range p.Nodes {
			if !n.Master {
				s.On = append(s.On, Target{Worker: n.Name})
			}
		}
		s.Parallel = min(len(s.On), max(maxClearing, atOnce(s.On)))
		p.add(s)
	}
	if !none {
		p.add(Step{Key: key(0, Upload{}) + " for the pod network", Action: Upload{}, After: []Gate{NetworkReady}, Bound: hostBound, Summary: "install the new pod network"})
	}
}

// maxClearing is high, since no pod has a network until the last node is cleared.
const maxClearing = 50
