package change

import (
	"fmt"
	"slices"

	"example.com/bootstrap/bootstrap/internal/cluster/operation"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// RebootCommand is the command of the planner Reboot.
const RebootCommand = operation.RebootCommand

// Reboot drains, reboots, checks and uncordons hosts in turn. It has no rollback, and stops at a step that fails.
type Reboot struct {
	// ID names the change to the hosts. Each reboots for it once, however often it is asked.
	ID    string `json:"id"`
	Turns []Turn `json:"turns"`
	// Behind lists the workers that --all has left out.
	Behind []string `json:"behind,omitempty"`
	// All says that the user gave --all.
	All bool `json:"all,omitempty"`
	// Aborted says that no further host is to reboot.
	Aborted bool `json:"aborted,omitempty"`

	// Outlook belongs to one run.
	Outlook Outlook `json:"-"`
}

// Turn is one host of a Reboot.
type Turn struct {
	Target Target `json:"target"`
	// Node is empty for a host that is no node.
	Node   string `json:"node,omitempty"`
	Drains bool   `json:"drains,omitempty"`
}

// The actions of a Reboot.
type (
	// ProbeReboot fails for a host whose bootstrap can't reboot it.
	ProbeReboot struct{}
	// RebootHost moves a host's work away and has it reboot, unless it has rebooted for this change.
	RebootHost struct {
		Change string
		// Continues says that the run is on this host, which is to continue the change once it is back.
		Continues bool
	}
	// Uncordon undoes the cordon of a drain.
	Uncordon struct{}
)

// Kind implements Action.
func (ProbeReboot) Kind() string { return "probe" }

// Kind implements Action.
func (RebootHost) Kind() string { return "reboot" }

// Kind implements Action.
func (Uncordon) Kind() string { return "uncordon" }

// The gates of a Reboot.
const (
	// Rebooted holds once the target says that it is in a later boot than the one in which it was asked to reboot.
	Rebooted Gate = "the host has rebooted"
	// Recovered holds when the health checks find nothing new on the target, and it is then uncordoned.
	Recovered Gate = "the host is healthy"
)

// Rebooting is how a Reboot stands after a run.
type Rebooting struct {
	// Hosts lists all that the change reboots, as the actions name them.
	Hosts []string `json:"hosts"`
	// Continues says that the master which ran the command is rebooting, and finishes the change once it is back.
	Continues bool `json:"continues"`
}

func (t Turn) key() string { return "reboot " + string(t.Target.Peer.Role) + " " + t.Target.String() }

// name is for a step's summary.
func (t Turn) name() string {
	if t.Target.Worker != "" {
		return "worker " + t.Target.Worker
	}
	return t.Target.Peer.String()
}

// Turn returns the zero Turn for a host that has none.
func (r Reboot) Turn(on Target) Turn {
	if i := slices.IndexFunc(r.Turns, func(t Turn) bool { return t.Target == on }); i >= 0 {
		return r.Turns[i]
	}
	return Turn{}
}

// Left returns the turns that are not done. One that has begun is first, so that no second host goes down beside it.
// The master that runs the change is last.
func (r Reboot) Left(f Facts, progress operation.Progress) []Turn {
	rank := func(t Turn) int {
		switch {
		case progress.HasBegun(t.key()):
			return 0
		case t.Target.Peer.Identity() == f.Driver:
			return 2
		}
		return 1
	}
	left := slices.DeleteFunc(slices.Clone(r.Turns), func(t Turn) bool { return progress.IsDone(t.key()) })
	slices.SortStableFunc(left, func(a, b Turn) int { return rank(a) - rank(b) })
	return left
}

// Plan implements Planner.
func (r Reboot) Plan(f Facts, progress operation.Progress) (Plan, error) {
	p, left := Plan{Behind: r.Behind}, r.Left(f, progress)
	if r.Aborted {
		return abortReboot(f, left, progress), nil
	}
	probe := Step{Key: "probe", Action: ProbeReboot{}, Bound: hostBound, Vetoes: true, Summary: "check that bootstrap can reboot each host"}
	look := prepare("reboot", nil, progress)
	for _, t := range r.Turns {
		probe.On = append(probe.On, t.Target)
	}
	probe.Parallel = atOnce(probe.On)
	if !slices.ContainsFunc(r.Turns, func(t Turn) bool { return isMember(f.Stored.Cluster, t.Target.Peer) }) {
		// A snapshot for each worker would push the useful ones out.
		look.Action, look.Summary = Prepare{}, "run the health checks, to compare the results later"
	}
	for _, s := range []Step{probe, look} {
		if len(left) > 0 && !progress.IsDone(s.Key) {
			p.Steps = append(p.Steps, s)
		}
	}
	for _, t := range left {
		s := r.step(f, t)
		if p.Steps = append(p.Steps, s); s.EndsRun {
			p.Warnings = append(p.Warnings, fmt.Sprintf("the command runs on %s, which finishes the change by itself once it is back", t.name()))
		}
	}
	for _, budget := range r.Outlook.Budgets {
		p.Warnings = append(p.Warnings, "a drain would be blocked: "+budget)
	}
	return p, nil
}

func (r Reboot) step(f Facts, t Turn) Step {
	c, host := f.Stored.Cluster, t.Target.Peer
	s := Step{Key: t.key(), Action: RebootHost{Change: r.ID}, On: []Target{t.Target}, After: []Gate{Rebooted, Recovered, NoWorse}, Bound: hostBound}
	if s.Summary = "reboot and check " + t.name(); t.Drains {
		s.Summary = "drain, reboot, check and uncordon " + t.name()
	}
	if host.Identity() == f.Driver {
		if f.Rebooted == r.ID {
			s.Summary = "check " + t.name() + ", which has rebooted"
			return s
		}
		s.Action, s.EndsRun = RebootHost{Change: r.ID, Continues: true}, true
	}
	if isMember(c, host) {
		s.Before = append(s.Before, QuorumSpare)
		if n := len(c.EtcdMembers()); n < 3 {
			s.Costs = append(s.Costs, fmt.Sprintf("etcd has no quorum while a host with one of its %d members reboots, so writes stop until it is back", n))
		}
	}
	if t.Drains {
		s.Before, s.Costs = append(s.Before, Drained), append(s.Costs, r.Outlook.losses(t.Node)...)
	} else if t.Node != "" {
		s.Costs = append(s.Costs, fmt.Sprintf("node %s is the only one or is not Ready, so it is not drained, and its pods stop until it is back", t.Node))
	}
	// This gate follows the drain, which may be long.
	if !c.Etcd.Only && f.host(host).hasServer() {
		s.Before = append(s.Before, OtherServers)
		if !slices.ContainsFunc(f.Hosts, func(h Host) bool { return h.hasServer() && !same(h.Peer, host) }) {
			s.Costs = append(s.Costs, "there is one master, so the API is down until it is back")
		}
	}
	return s
}

func (h Host) hasServer() bool { return h.Role == spec.Master && !h.Report.EtcdOnly }

func abortReboot(f Facts, left []Turn, progress operation.Progress) (p Plan) {
	if len(left) == 0 || !left[0].Drains || !progress.HasBegun(left[0].key()) || progress.IsDone("uncordon") {
		return p
	}
	if t := left[0]; f.NoAPI != nil {
		p.Warnings = []string{"the API is down, so node " + t.Node + " may stay cordoned: run `kubectl uncordon " + t.Node + "` later"}
	} else {
		p.Steps = []Step{{Key: "uncordon", Action: Uncordon{}, On: []Target{t.Target}, Bound: clusterBound, Summary: "uncordon " + t.name() + ", unless it was cordoned before"}}
	}
	return p
}

// peersOf lists the masters and etcd hosts among some turns.
func peersOf(turns []Turn) (list []peers.Peer) {
	for _, t := range turns {
		if t.Target.Worker == "" {
			list = append(list, t.Target.Peer)
		}
	}
	return list
}
