package change

import (
	"fmt"
	"slices"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// maxNodes is how many nodes are given new files at once, unless a tenth of them is more.
const maxNodes = 32

func (p *rotating) act(round int, action Action, summary string) {
	p.add(Step{Key: key(round, action), Action: action, Bound: hostBound, Summary: summary})
}

func (p *rotating) publishPhase(round int, to PublishPhase, s Step) {
	s.Key, s.Action, s.Bound = key(round, to), to, clusterBound
	p.add(s)
}

func (p *rotating) syncTrust(round int, summary string) {
	if p.inKubernetes(pki.KubernetesPart, pki.FrontProxyPart) {
		p.act(round, SyncTrust{p.Parts}, summary)
	}
}

// holders returns the hosts that hold one of the parts, in the order of their turns.
func (p *rotating) holders() []peers.Peer {
	return slices.DeleteFunc(p.brokenFirst(p.Order), func(h peers.Peer) bool {
		return h.Role != spec.Master && !p.rotates(pki.EtcdPart, pki.AgentPart)
	})
}

func (p *rotating) hostsFollow(round int, task string, restarts []Component) {
	for _, h := range p.holders() {
		p.hostFollows(round, h, task, restarts)
	}
}

// servesAPI is false for an adopted host that is only a member of etcd.
func (p *rotating) servesAPI(h peers.Peer) bool {
	return h.Role == spec.Master && !p.cluster.Etcd.Only && !p.host(h).Report.EtcdOnly
}

func (p *rotating) hostFollows(round int, h peers.Peer, task string, restarts []Component) {
	s := Step{Key: key(round, FollowTrust{}, h), Action: FollowTrust{}, On: []Target{{Peer: h}}, After: []Gate{NoWorse}, Bound: hostBound}
	if slices.Contains(restarts, Etcd) && isMember(p.cluster, h) {
		s.Restarts, s.Before, s.Costs = []Component{Etcd}, []Gate{QuorumSpare}, quorumCost(p.cluster)
	}
	if p.servesAPI(h) {
		if s.Restarts = append(s.Restarts, only(controlPlane, restarts)...); slices.Contains(restarts, APIServer) {
			s.Before = append(s.Before, OtherServers)
		}
	}
	s.Summary = fmt.Sprintf("have %s %s%s", h, task, restarting(s.Restarts))
	if round == int(p.From) && len(s.Restarts) > 0 && !p.Withdraws {
		s.Summary += ", unless an earlier run has done that"
	}
	p.add(s)
}

// nodesFollow visits the masters' kubelets, and then the workers. A worker that can't be reached is left to the checks.
// switches says that the phase has other keys sign. A kubelet then restarts, which also gets its pods new tokens.
func (p *rotating) nodesFollow(round int, phase PublishPhase, task string, switches bool) {
	if !p.inKubernetes(pki.KubernetesPart, pki.ServiceAccountPart, pki.AgentPart) {
		return
	}
	if p.NoAPI != nil {
		p.add(Step{Action: AwaitAPI{}, Bound: clusterBound, Summary: "wait for the API, and then have the nodes " + task})
		return
	}
	restarts := switches && p.rotates(pki.KubernetesPart, pki.ServiceAccountPart)
	// Once the phase is stored, the nodes tell whether they have it. That also finds one which has come back meanwhile.
	stored := p.Rotation.Phase == phase.Phase && p.Rotation.Back == phase.Back && (!restarts || p.Rotation.Switched)
	due := func(n Node) bool {
		if stored {
			return !n.Trusts
		}
		return restarts || !switches && p.rotates(pki.KubernetesPart, pki.AgentPart)
	}
	add := func(who string, nodes []Node, on []Target, batch int) {
		s := Step{Action: FollowNodeTrust{Force: p.flags.Force}, On: on, Parallel: max(maxNodes, atOnce(on)), Bound: hostBound}
		// A kubelet that restarts takes the pods with a readiness probe out of their Services for a moment.
		if restarts || stored && slices.ContainsFunc(nodes, func(n Node) bool { return n.MissedSwitch }) {
			s.Restarts, s.Parallel = []Component{Kubelet}, batch
		}
		// Each gets one try, since a failure is no error then.
		if p.flags.Force {
			s.Key = key(round, s.Action) + " " + who
		}
		if s.Summary = fmt.Sprintf("have the kubelet of %s %s%s", fault.Abridged(on), task, restarting(s.Restarts)); len(on) > 0 {
			p.add(s)
		}
	}
	var (
		masters, workers     []Node
		onMasters, onWorkers []Target
		all, down            int
	)
	for _, h := range p.Order {
		if n := p.node(p.host(h).Node); n.Name != "" && due(n) {
			masters, onMasters = append(masters, n), append(onMasters, Target{Peer: h})
		}
	}
	for _, n := range p.Nodes {
		if n.Master {
			continue
		}
		if all++; !n.RunsPods {
			down++
		}
		if !n.UsersOwn && n.RunsPods && due(n) {
			workers, onWorkers = append(workers, n), append(onWorkers, Target{Worker: n.Name})
		}
	}
	add("masters", masters, onMasters, 1)
	add("workers", workers, onWorkers, max(p.cluster.Rollout.Batch(all)-down, 1))
}

// noteLeftOut names the workers that are down, and have missed a phase or are about to.
func (p *rotating) noteLeftOut() {
	begins := p.Rotation.Phase == pki.NotRotating && !p.Ending(p.Facts, p.progress)
	for _, n := range p.Nodes {
		if p.inKubernetes(pki.KubernetesPart, pki.ServiceAccountPart, pki.AgentPart) && !n.Master && !n.UsersOwn && !n.RunsPods && (begins || !n.Trusts) {
			p.out.Behind = append(p.out.Behind, n.Name)
		}
	}
}
