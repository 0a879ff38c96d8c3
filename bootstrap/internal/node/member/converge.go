package member

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/node/member/formation"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// crashHint is for the causes that the agent does not recognize.
const crashHint = "fix what etcd's last lines say; if its data is damaged, run `bootstrap reset --yes`, and then this command again"

// Member is this host as a declared etcd member.
type Member struct {
	// Self returns the host as it is now.
	Self func() state.Self
	// Remember writes the host's incarnation into its record.
	Remember func(*state.Incarnation) error
	// Survey asks every declared host for its state, this one too.
	Survey func(context.Context) ([]peers.Answer[peers.Report], error)
	Runner Runner
	// Veto says why no new cluster may form. It is asked last, and may be nil.
	Veto func(context.Context) error
	// Compare has a running member's data compared with the others', and replaced if a majority holds other data.
	Compare bool
	// Listener has listened before the agent started. It may be nil.
	Listener *Listener
	// UntilPromoted has Converge return as soon as it has promoted a learner, and leaves the rest to AwaitPromoted.
	UntilPromoted bool

	// nonces is what the last round of answers held.
	nonces  string
	started bool
	// last is the action of the last round, if that had one.
	last formation.Verb
}

// Done reports whether the host is a healthy voter. It changes nothing.
func (m *Member) Done(ctx context.Context) (bool, error) {
	if disk, err := ReadDisk(m.Self()); err != nil || !disk.HasData {
		return false, err
	}
	_, _, action, err := m.decide(ctx)
	return err == nil && action.Verb == formation.Done && (!m.Compare || outvoters(ctx, m.Self()) == nil), nil
}

// Converge acts until the host is a healthy voter.
func (m *Member) Converge(ctx context.Context) error {
	if m.last = ""; m.UntilPromoted {
		return m.actUntil(ctx, formation.Done, formation.Promote)
	}
	return m.actUntil(ctx, formation.Done)
}

// AwaitPromoted finishes a Converge that has returned early. A new member takes no clients until it has seen its own
// announcement in the log. If that comes inside the leader's snapshot, the member announces itself again after 7 s.
func (m *Member) AwaitPromoted(ctx context.Context) error {
	if m.last != formation.Promote {
		return nil
	}
	return m.actUntil(ctx, formation.Done)
}

// actUntil begins a new wait after each action, so that its pauses are short again.
func (m *Member) actUntil(ctx context.Context, ends ...formation.Verb) error {
	for !slices.Contains(ends, m.last) {
		if err := plan.Wait(ctx, "etcd", func(ctx context.Context) (err error) {
			m.last, err = m.advance(ctx)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// advance carries out the next action, or says why there is none yet.
func (m *Member) advance(ctx context.Context) (formation.Verb, error) {
	w, view, action, err := m.decide(ctx)
	if err == nil && action.Verb == formation.Wait && view.Target() == nil && !view.Steady {
		// The second round of answers needs no pause before it.
		w, view, action, err = m.decide(ctx)
	}
	switch {
	case err != nil:
		return "", err
	case action.Verb == formation.Done && m.Compare && !m.started:
		if barred, err := barIfDiverged(ctx, w.self, nil); barred {
			return "", nil
		} else if err != nil {
			return "", err
		}
		return formation.Done, nil
	case action.Verb == formation.Done:
		return formation.Done, nil
	case action.Verb == formation.Refuse:
		return "", plan.Permanent(foreignData(w.self))
	case action.Verb == formation.Wait:
		return "", action.Why
	case action.Verb == formation.Start && m.started:
		// The logs go with the container, so they are read before it is started again.
		return "", errors.Join(m.Runner.Explain(ctx, fault.New("etcd does not stay up", crashHint)), m.Runner.Start(ctx))
	case action.Verb == m.last:
		return "", fmt.Errorf("%s: it has not taken effect yet", m.last)
	}
	if action.Verb == formation.Start && view.Disk.HasData {
		if err := yieldIfServing(ctx, w.self); err != nil {
			return "", err
		}
	}
	if err := formation.Apply(ctx, w, view.Disk, action); err != nil {
		return "", err
	}
	announce(ctx, action)
	m.started = action.Verb == formation.Start || m.started && action.Verb != formation.AddLearner
	return action.Verb, nil
}

// yieldIfServing is the gate of a start that replaces a healthy member, as after an edit of the Compose override.
// A member that is down, or whose cluster has no quorum, starts at once.
func yieldIfServing(ctx context.Context, self state.Self) error {
	me, _ := self.Member()
	// A call to a member that is down would take seconds.
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", spec.Place(me.ClientURL()))
	if err != nil {
		return nil
	}
	_ = conn.Close()
	q, err := cluster.Survey(ctx, self)
	if err != nil {
		return nil
	}
	if voter := q.Find(me.PeerURL()); voter == nil || voter.Err != nil {
		return nil
	}
	if err := q.Yield(ctx, me.PeerURL(), cluster.Repair); err != nil {
		return fmt.Errorf("%s must restart for its new settings, and etcd needs it for its quorum: %w", me.MemberName(), err)
	}
	return nil
}

func announce(ctx context.Context, a formation.Action) {
	switch a.Verb {
	case formation.Found:
		plan.Infof(ctx, "every member was empty: creating a new etcd cluster")
	case formation.Remove:
		if a.Why != nil {
			plan.Warnf(ctx, "%v: replacing its data with the other members'", a.Why)
			return
		}
		plan.Infof(ctx, "this member has lost its data: removed its old member ID, %x", a.Member)
	case formation.AddLearner:
		plan.Infof(ctx, "joining etcd as a learner")
	case formation.Promote:
		plan.Infof(ctx, "promoted to a voter")
	case formation.StepAside:
		plan.Warnf(ctx, "%v: joining again without data", a.Why)
	}
}

func (m *Member) decide(ctx context.Context) (w *world, view formation.View, action formation.Action, err error) {
	w = &world{Runner: m.Runner, self: m.Self(), remember: m.Remember}
	if view, err = m.observe(ctx, w.self); err != nil {
		return w, view, action, err
	}
	action = formation.Decide(view)
	if action.Verb == formation.Found && view.Target() == nil && m.Veto != nil {
		view.Veto = m.Veto(ctx)
		action = formation.Decide(view)
	}
	// Asking a cluster that has no quorum takes seconds, and it may be this member that it lacks.
	if view.Target() == nil || view.Disk.Marker.Held || action.Verb != formation.Wait && (action.Verb != formation.Start || !m.started) {
		return w, view, action, nil
	}
	// An etcd that has just been started writes its data or exits, whatever the others would answer.
	if m.started && view.Running && !view.Disk.HasData {
		return w, view, action, nil
	}
	if w.tls, err = cluster.TLS(w.self); err != nil {
		return w, view, action, plan.Permanent(err)
	}
	w.askQuorum(ctx, &view)
	return w, view, formation.Decide(view), nil
}

func (m *Member) observe(ctx context.Context, self state.Self) (view formation.View, err error) {
	answers, err := m.Survey(ctx)
	if err != nil {
		return view, err
	}
	view.Self, _ = self.Member()
	view.NoQuorum = errors.New("not asked")
	if view.Disk, err = ReadDisk(self); err != nil {
		return view, plan.Permanent(err)
	}
	nonces := view.Disk.Marker.Nonce
	for _, a := range answers {
		switch {
		case a.Peer.Identity() == self.Host.Identity():
			view.Listened = a.Err == nil && (a.Reply.Uptime >= listenFor || m.Listener.heardOnly(ctx, answers))
			if a.Reply.Caller != nil {
				view.Caller = a.Reply.Caller.Incarnation
			}
		case a.Peer.Role == self.Host.Role:
			view.Peers = append(view.Peers, formation.Peer{Host: a.Peer.Host, Disk: a.Reply.Disk, Err: a.Err})
			nonces += " " + a.Reply.Disk.Marker.Nonce
		case view.Caller == nil:
			// A master remembers the incarnation of dedicated etcd hosts, should all of those be wiped.
			view.Caller = a.Reply.Disk.Remembered
		}
	}
	view.Steady, m.nonces = nonces == m.nonces, nonces
	if view.Disk.HasData || view.Disk.Marker.Permit != nil {
		view.Running, err = m.Runner.Current(ctx)
	}
	return view, err
}

// askQuorum fills in the member list. It asks only members whose hosts vouch for the incarnation, since
// an etcd with the same CA and addresses may be another one.
func (w *world) askQuorum(ctx context.Context, view *formation.View) {
	var endpoints []string
	serves := view.Running && view.Disk.HasData && view.Disk.Damage == nil
	if serves {
		endpoints = append(endpoints, view.Self.ClientURL())
	}
	for _, p := range view.Peers {
		if p.Disk.HasData && p.Disk.Marker.Incarnation.Name() == view.Target().ID {
			endpoints = append(endpoints, p.Host.ClientURL())
		}
	}
	list, err := cluster.ListMembers(ctx, w.tls, endpoints)
	if view.NoQuorum = err; err != nil {
		return
	}
	w.voter = list.From
	listed, learner := false, false
	for _, m := range list.Members {
		for _, url := range m.PeerURLs {
			view.Members = append(view.Members, formation.Member{ID: m.ID, PeerURL: url, Learner: m.Learner})
		}
		if m.HasPeerURL(view.Self.PeerURL()) {
			listed, learner = true, m.Learner
		}
	}
	if listed && view.Disk.Damage != nil {
		view.Unagreed = othersAgree(ctx, w.self)
	}
	if serves && !learner && list.From != view.Self.ClientURL() {
		view.Unhealthy = cluster.Healthy(ctx, w.tls, view.Self.ClientURL())
	}
}
