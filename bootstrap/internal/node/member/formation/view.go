// Package formation decides, without I/O, the next thing that an etcd host does to become a member:
// form a cluster, start, replace itself, wait or refuse. These are the rules that keep data.
package formation

import (
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Peer is another declared member, as it last answered.
type Peer struct {
	Host spec.Host
	Disk state.Disk
	// Err is why it gave no answer.
	Err error
}

// Member is an entry of etcd's own member list.
type Member struct {
	ID      uint64
	PeerURL string
	Learner bool
}

// View is all that a decision rests on.
type View struct {
	Self  spec.Host
	Disk  state.Disk
	Peers []Peer
	// Steady is true if the round of answers before this one was the same. Nonces never return, so two
	// equal rounds prove that there was one moment at which all of them held.
	Steady bool
	// Listened is true once this host has listened for long enough to have been called.
	Listened bool
	// Caller is the incarnation of an agent that called this one, if any has.
	Caller *state.Incarnation
	// Veto is why no new cluster may form, such as a backup store that holds this one's snapshots.
	Veto error
	// Members is the list as a quorum of Target gave it. Without a quorum it is nil, and NoQuorum says why.
	Members  []Member
	NoQuorum error
	// Running is true if etcd runs here as it should, and Unhealthy is why it serves no read.
	Running   bool
	Unhealthy error
	// Unagreed is why the other members' data can't take the place of this one's damaged data.
	Unagreed error
}

// Target is the incarnation that this host belongs in: its own, or else the one that most peers are in.
// One that has been restored over does not count.
func (v View) Target() *state.Incarnation {
	if own := v.Disk.Incarnation(); own != nil {
		return own
	}
	target, most := v.Caller, 0
	for _, p := range v.Peers {
		inc := p.Disk.Incarnation()
		if n := v.count(func(d state.Disk) bool { return d.Incarnation().Name() == inc.Name() }); inc != nil && n > most && v.successor(inc) == nil {
			target, most = inc, n
		}
	}
	return target
}

// successor returns an incarnation that a peer is in, and that was restored over inc.
func (v View) successor(inc *state.Incarnation) *state.Incarnation {
	for _, p := range v.Peers {
		if theirs := p.Disk.Incarnation(); theirs.Succeeds(inc) {
			return theirs
		}
	}
	return nil
}

// count counts the peers that answered and fit.
func (v View) count(fits func(state.Disk) bool) (n int) {
	for _, p := range v.Peers {
		if p.Err == nil && fits(p.Disk) {
			n++
		}
	}
	return n
}

func (v View) majority() int { return (len(v.Peers)+1)/2 + 1 }

// listed finds this host in the member list. It matches on the peer URL: a member has no name until
// it first starts. The scheme is left out, since a move to https changes the list before the spec.
func (v View) listed() (Member, bool) {
	for _, m := range v.Members {
		if spec.SamePlace(m.PeerURL, v.Self.PeerURL()) {
			return m, true
		}
	}
	return Member{}, false
}

// Verb is a kind of Action.
type Verb string

// What a host can do next.
const (
	// MakeNonce syncs a new random nonce into the empty data directory.
	MakeNonce Verb = "make a nonce"
	// Found permits one start as a founder of Incarnation.
	Found Verb = "found"
	// Remember copies Incarnation into the host's record.
	Remember Verb = "remember"
	// Withdraw takes the permit away.
	Withdraw Verb = "withdraw the permit"
	// Start runs etcd.
	Start Verb = "start"
	// Remove takes Member, this host's former self, out of the cluster.
	Remove Verb = "remove"
	// AddLearner adds this host to Incarnation as a learner and permits one start as that.
	AddLearner Verb = "add a learner"
	// Promote makes Member a voter.
	Promote Verb = "promote"
	// StepAside stops etcd, moves its data aside and forgets its incarnation. The host then remembers
	// Incarnation, which may be nil.
	StepAside Verb = "step aside"
	// Wait and Refuse give their reason in Why. Waiting does not cure a refusal.
	Wait   Verb = "wait"
	Refuse Verb = "refuse"
	// Done means that this host is a healthy voter.
	Done Verb = "done"
)

// Action is a decision.
type Action struct {
	Verb        Verb
	Incarnation *state.Incarnation
	Member      uint64
	Why         error
}
