package change

import (
	"fmt"
	"slices"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// goesFirst says that a host is removed before any is added: etcd adds no member beside a dead one, and
// two can't share a name. The others go once nothing calls them any more.
func (p *planning) goesFirst(h Host) bool {
	// A master's Node can't be deleted before the hosts' turns have repaired the API.
	if p.NoAPI != nil && !h.IsMember {
		return false
	}
	_, replaced := p.Config.Cluster.Host(h.Role, h.ID)
	return replaced || h.Agent != nil
}

// removesTheRest reports whether the hosts that did not go first are removed in this pass.
func (p *planning) removesTheRest() bool {
	if p.movesNodes() {
		// The old endpoint may be the address of a master that leaves.
		return p.pass == len(p.Passes)-1
	}
	return p.pass == 0 || p.Passes[p.pass-1].Prepares
}

func (p *planning) remove(now func(Host) bool) {
	for _, l := range p.Leaving {
		h := p.host(l.Peer)
		if l.Node == "" && h.Node != "" {
			// The API was down when the change began.
			l.Node, l.NodeUID = h.Node, p.node(h.Node).UID
		}
		s := Step{
			Key: key(0, Remove{}, l.Peer), Action: Remove{l}, On: []Target{{Peer: l.Peer}}, Bound: hostBound,
			Summary: "remove " + l.Peer.String(), Costs: []string{l.Peer.String() + " is removed, and a rollback does not bring it back"},
		}
		if !now(h) {
			continue
		}
		if h.Agent == nil {
			s.Summary = "remove and reset " + l.Peer.String()
		}
		if h.Role == spec.Master && !p.Config.Cluster.Etcd.Only && h.Fault() == nil && !p.goesFirst(h) {
			s.Before = []Gate{OtherServers}
		}
		// The drain is a step of its own, so that a rollback keeps a host whose drain is blocked.
		if h.Agent == nil && l.Node != "" && !p.progress.HasBegun(s.Key) {
			p.add(Step{Key: key(0, Drain{}, l.Peer), Action: Drain{l}, On: s.On, Before: s.Before, Bound: hostBound, Summary: "drain " + l.Peer.String(), Costs: p.outlook.losses(l.Node)})
		}
		p.add(s)
	}
}

func (p *planning) join() {
	if len(p.Joining) == 0 {
		return
	}
	// A new master is built from the configuration in Kubernetes.
	p.upload(key(0, Upload{})+" for new hosts", slices.DeleteFunc(only(addOns, p.Restarts), func(c Component) bool { return c == KubeProxy }))
	s := Step{Key: key(0, Join{}), Action: Join{}, Parallel: len(p.Joining), Summary: fmt.Sprintf("wait for %s to join, once you have run its command there", fault.Abridged(p.Joining))}
	for _, h := range p.Joining {
		s.On = append(s.On, Target{Peer: h})
	}
	p.add(s)
}
