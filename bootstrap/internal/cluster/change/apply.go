package change

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"example.com/bootstrap/bootstrap/internal/cluster/operation"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// ApplyCommand is the command of the planner Apply.
const ApplyCommand = "apply"

const (
	// hostBound outlasts the gates of one host, and the bound of its own task.
	hostBound = time.Hour
	// clusterBound is for a step that waits only for etcd, the agents or the API.
	clusterBound = 5 * time.Minute
)

// atOnce is how many of these targets get a task at once that stops nothing, such as a download. It is a tenth of
// them, so that the step takes no longer in a large cluster.
func atOnce(on []Target) int { return max(8, (len(on)+9)/10) }

// Apply brings a cluster to another configuration: other hosts, settings or versions. It also rolls such a change back.
type Apply struct {
	// From is where a rollback leads.
	From Config `json:"from"`
	// Passes are published and applied in turn. The last is the one that the user asked for.
	Passes []Pass `json:"passes"`
	// Changes is what differs, to be shown.
	Changes []spec.Change `json:"changes,omitempty"`
	// Order lists the masters and etcd hosts of every pass, as they take their turns.
	Order   []peers.Peer `json:"order"`
	Joining []peers.Peer `json:"joining,omitempty"`
	Leaving []Leaver     `json:"leaving,omitempty"`
	// Spared are the hosts that the first pass restarts nothing on: a rollback's that the change had not reached.
	Spared []peers.Peer `json:"spared,omitempty"`
	// Disturbed says that an earlier change, which this one replaces, has changed hosts.
	Disturbed bool `json:"disturbed,omitempty"`
	// VisitsUnmarked says that the API was down when the workers were to be marked with what they have applied.
	VisitsUnmarked bool `json:"visitsUnmarked,omitempty"`
	// Lagging names the workers that had not applied From. What differs on them is not known, so anything may restart.
	Lagging []string `json:"lagging,omitempty"`
	// Pools names those whose kubelets restart with other settings.
	Pools []string `json:"pools,omitempty"`
	// Certifies names the workers that lack a serving certificate, and ChecksKubelets says that API servers then begin to check those.
	Certifies      []string `json:"certifies,omitempty"`
	ChecksKubelets bool     `json:"checksKubelets,omitempty"`
	// Isolates says that the pod network starts to enforce NetworkPolicies.
	Isolates bool `json:"isolates,omitempty"`
	// Network is empty unless another pod network takes over.
	Network NetworkChange `json:"network,omitempty"`
	// Addons is what is to be done for the add-ons.
	Addons AddonWork `json:"addons,omitzero"`

	// The rest belongs to one run.
	digest  Digest
	outlook Outlook
	// pauses stops the run after a trial.
	pauses bool
	// idle says that the cluster has the configuration, and that only workers can be behind.
	idle            bool
	costs, warnings []string
}

// Pass is one configuration on the way.
type Pass struct {
	Config   Config      `json:"config"`
	Restarts []Component `json:"restarts,omitempty"`
	// Final says what can't be rolled back once it is published.
	Final string `json:"final,omitempty"`
	// Probes is Stage.Probe.
	Probes bool `json:"probes,omitempty"`
	// Prepares says that only masters and etcd hosts apply it, and Moves that nodes get another endpoint with it.
	Prepares bool `json:"prepares,omitempty"`
	Moves    bool `json:"moves,omitempty"`
}

func (p Pass) trial() bool { return !p.Config.Cluster.Kubernetes.TrialOf.IsZero() }

// Leaver is a host that is no longer declared. Its successor may give a Node the same name.
type Leaver struct {
	Peer    peers.Peer `json:"peer"`
	Node    string     `json:"node,omitempty"`
	NodeUID string     `json:"nodeUID,omitempty"`
}

// Goal is the configuration that the change ends at.
func (a *Apply) Goal() Config { return a.Passes[len(a.Passes)-1].Config }

// key names a step of a pass, on one host or on none.
func key(pass int, action Action, on ...peers.Peer) string {
	name := strconv.Itoa(pass) + " " + action.Kind()
	for _, p := range on {
		name += " " + string(p.Role) + " " + p.Address
	}
	return name
}

// planning is one call of Plan.
type planning struct {
	*Apply
	Facts
	progress operation.Progress
	out      Plan
	// pass counts from 0.
	pass int
	Pass
	// visited holds the workers of the pass before.
	visited map[string]bool
}

// Plan implements Planner.
func (a *Apply) Plan(f Facts, progress operation.Progress) (Plan, error) {
	p := &planning{Apply: a, Facts: f, progress: progress, out: Plan{Changes: a.Changes, Costs: a.costs, Warnings: slices.Clone(a.warnings)}}
	if a.idle && len(progress.Begun) == 0 {
		p.Pass = a.Passes[0]
		if due := p.dueWorkers(p.Config); !slices.ContainsFunc(due, func(n Node) bool { return n.RunsPods }) {
			p.leaveOut(due)
			return p.out, nil
		}
	}
	for p.pass, p.Pass = range a.Passes {
		// The facts tell which workers are due, so a pass that a later one has followed must not be planned again.
		if p.pass+1 < len(a.Passes) && progress.HasBegun(key(p.pass+1, Publish{})) {
			continue
		}
		if p.planPass(); p.trial() && a.pauses {
			p.out.Pauses = true
			break
		}
	}
	p.warn()
	return p.out, nil
}

// add leaves out a step that is done.
func (p *planning) add(s Step) {
	if s.Key == "" || !p.progress.IsDone(s.Key) {
		p.out.Steps = append(p.out.Steps, s)
	}
}

func (p *planning) planPass() {
	first, last := p.pass == 0, p.pass == len(p.Passes)-1
	if first {
		p.unblockAddons()
	}
	p.stage()
	if first {
		p.add(prepare(ApplyCommand, slices.DeleteFunc(slices.Clone(p.Order), p.joins), p.progress))
	}
	p.publish()
	if first {
		// The dead go before the living, so that no removal costs the quorum.
		p.remove(func(h Host) bool { return h.Etcd != nil })
		p.remove(func(h Host) bool { return h.Etcd == nil && p.goesFirst(h) })
		p.join()
	}
	p.changeNetwork(false)
	// The members come before anything else restarts, so that etcd's versions are mixed only briefly.
	p.members()
	p.hosts(p.pass, p.Restarts)
	if !p.trial() && !p.Prepares {
		p.upload(key(p.pass, Upload{}), only(addOns, p.Restarts))
		if p.removesTheRest() {
			p.remove(func(h Host) bool { return h.Etcd == nil && !p.goesFirst(h) })
		}
		p.workers()
	}
	if last {
		p.checkKubelets()
		p.isolate()
		p.applyAddons()
	}
	if last || p.trial() {
		p.add(verify(key(p.pass, Verify{}), p.Config.Cluster))
	}
	p.changeNetwork(true)
	if last {
		p.pruneAddons()
	}
}

func prepare(reason string, hosts []peers.Peer, progress operation.Progress) Step {
	s := Step{Key: key(0, Prepare{}), Action: Prepare{Reason: reason, Hosts: hosts}, Bound: hostBound, Summary: "save and verify a snapshot"}
	if progress.Back {
		s.Summary = "run the health checks, to compare the results later"
	}
	return s
}

func verify(key string, c *spec.Cluster) Step {
	s := Step{Key: key, Action: Verify{}, Bound: hostBound, Summary: "check that the cluster works as it did before"}
	if !c.Etcd.Only {
		s.Before = []Gate{AddonsReady}
	}
	return s
}

// joins reports whether a host is built from this pass's configuration, and so has nothing to fetch or restart.
func (p *planning) joins(h peers.Peer) bool { return p.pass == 0 && among(p.Joining, h) }

func (p *planning) stage() {
	action := Stage{Hosts: p.Config, Workers: p.Config, Probe: p.Probes}
	if goal := p.Goal().Cluster; !p.progress.Back && goal.Kubernetes.VIP != p.From.Cluster.Kubernetes.VIP {
		action.VIP, _ = goal.VIP()
	}
	if p.trial() {
		// The commit may come days later, and without the bundle.
		action.Workers = p.Goal()
	}
	if p.progress.IsDone(key(p.pass, action)) || p.progress.HasBegun(key(p.pass, Verify{})) {
		return
	}
	var on []Target
	for _, h := range p.Order {
		if !p.joins(h) && !p.progress.IsDone(key(p.pass, Follow{}, h)) {
			on = append(on, Target{Peer: h})
		}
	}
	for _, n := range p.dueWorkers(action.Workers) {
		if n.RunsPods && !p.Prepares {
			on = append(on, Target{Worker: n.Name})
		}
	}
	if len(on) > 0 {
		p.add(Step{
			Key: key(p.pass, action), Action: action, On: on, Parallel: atOnce(on), Bound: hostBound,
			Summary: "download and check the images, binaries and settings on every host",
		})
	}
}

func (p *planning) publish() {
	s := Step{Key: key(p.pass, Publish{}), Bound: clusterBound, Final: p.Final, Summary: "publish the configuration"}
	action := Publish{Config: p.Config, To: slices.DeleteFunc(slices.Clone(p.Order), p.joins)}
	if p.pass == 0 {
		action.Revisit = p.Certifies
	}
	s.Action = action
	k := p.Config.Cluster.Kubernetes
	switch endpoint := p.endpointSummary(); {
	case endpoint != "":
		s.Summary = endpoint
	case p.progress.Back:
		s.Summary = "publish the previous configuration"
	case p.trial():
		s.Summary += fmt.Sprintf(" for a trial, in which Kubernetes %s behaves as %d.%d", k.Version, k.TrialOf.Major, k.TrialOf.Minor)
	case p.pass > 0 && p.Passes[p.pass-1].trial():
		s.Summary = fmt.Sprintf("commit the upgrade to Kubernetes %s, and publish that", k.Version)
	case p.pass < len(p.Passes)-1:
		s.Summary += ", except for the keys that every host must first be able to read"
	case p.pass > 0:
		s.Summary = "publish the rest of the configuration"
	}
	p.add(s)
}

func (p *planning) restartsOn(h peers.Peer) bool {
	return !p.joins(h) && (p.pass > 0 || !among(p.Spared, h))
}

func isMember(c *spec.Cluster, h peers.Peer) bool {
	return c.Etcd.External == nil && h.Role == state.MemberRole(c)
}

// quorumCost is what the restart of a member costs a cluster of this shape.
func quorumCost(c *spec.Cluster) []string {
	if n := len(c.EtcdMembers()); n < 3 {
		return []string{fmt.Sprintf("etcd has no quorum while one of its %d members restarts, so writes stop for some seconds each time", n)}
	}
	return nil
}

func (p *planning) members() {
	c := p.Config.Cluster
	if !slices.Contains(p.Restarts, Etcd) {
		return
	}
	for _, h := range p.brokenFirst(p.Order) {
		if isMember(c, h) && p.restartsOn(h) {
			p.add(Step{
				Key: key(p.pass, FollowMember{}, h), Action: FollowMember{}, On: []Target{{Peer: h}}, Bound: hostBound,
				Before: []Gate{QuorumSpare}, After: []Gate{NoWorse}, Restarts: []Component{Etcd}, Costs: quorumCost(c),
				Summary: fmt.Sprintf("restart etcd on %s, at version %s", h, c.Etcd.Version),
			})
		}
	}
}

// hosts gives every master and etcd host its turn. The first is the one on which the change is tried.
func (p *planning) hosts(round int, restarts []Component) {
	c, healthy := p.Config.Cluster, NoWorse
	if p.Disturbed && !p.progress.Back {
		healthy = Repaired
	}
	for _, h := range p.brokenFirst(p.Order) {
		s := Step{Key: key(round, Follow{}, h), Action: Follow{}, On: []Target{{Peer: h}}, Bound: hostBound, After: []Gate{healthy}}
		if p.progress.IsDone(s.Key) {
			continue
		}
		runs, verb := onEtcdHost, "update"
		if h.Role == spec.Master && !c.Etcd.Only {
			runs, s.Before, s.After = onMaster, []Gate{OtherServers}, []Gate{NodeReady, healthy}
			// A pass before this one would have replaced the kubelet.
			replaces := round == p.pass && (p.pass == 0 || p.Passes[p.pass-1].trial())
			if n := p.node(p.host(h).Node); replaces && p.Drains(n, c) {
				verb, s.Before, s.Costs = "drain and update", append(s.Before, Drained), p.outlook.losses(n.Name)
			}
		}
		if round != p.pass || p.restartsOn(h) {
			s.Restarts = only(runs, restarts)
		}
		if round == 0 && p.restartsForRevocations(h) {
			s.Restarts, s.Before, s.Costs = slices.Insert(s.Restarts, 0, Etcd), slices.Insert(s.Before, 0, QuorumSpare), append(s.Costs, quorumCost(c)...)
		}
		s.Summary = verb + " " + h.String() + restarting(s.Restarts)
		p.add(s)
	}
}

func (p *planning) upload(key string, restarts []Component) {
	if !p.Config.Cluster.Etcd.Only {
		p.add(Step{
			Key: key, Action: Upload{KubeProxy: slices.Contains(restarts, KubeProxy), Moves: p.Moves}, Bound: hostBound, Restarts: restarts,
			Summary: "store kubeadm's configuration, the add-ons and the list of masters" + restarting(restarts),
		})
	}
}

// warn adds what is true of the steps that are left.
func (p *planning) warn() {
	c := p.Goal().Cluster
	add := func(format string, args ...any) {
		p.out.Warnings = append(p.out.Warnings, fmt.Sprintf(format, args...))
	}
	var drains, stopsAPI bool
	for _, s := range p.out.Steps {
		drains, stopsAPI = drains || slices.Contains(s.Before, Drained), stopsAPI || slices.Contains(s.Restarts, APIServer)
		switch action := s.Action.(type) {
		case Remove:
			if p.host(action.Peer).Agent != nil {
				add("%s can't be reset from here: if it ever runs again, run `bootstrap reset --force --yes` there", action.Peer)
			}
			if h := p.host(action.Peer); p.NoAPI != nil && action.Node == "" && h.IsMember && h.Role == spec.Master {
				add("the API is down, so the Node of %s stays: delete it afterwards with `kubectl delete node`", action.Peer)
			}
		case Drain:
			drains = true
		case Join:
			add("a host that has joined stays in the cluster, even if the change is rolled back")
		}
	}
	if len(c.Masters) == 1 && stopsAPI {
		add("there is one master, so the API is down whenever its server restarts")
	}
	if len(p.out.Steps) == 0 || p.progress.Back {
		return
	}
	for _, api := range p.outlook.RemovedAPIs {
		add("this API is in use, and Kubernetes %s no longer serves it: %s", c.Kubernetes.Version, api)
	}
	if drains || p.out.Pauses {
		for _, budget := range p.outlook.Budgets {
			add("a drain would be blocked: %s", budget)
		}
	}
}
