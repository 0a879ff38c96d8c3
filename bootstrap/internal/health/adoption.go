package health

import (
	"context"
	"slices"

	"example.com/bootstrap/bootstrap/internal/member"
	"example.com/bootstrap/bootstrap/internal/operation"
	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/state"
)

// judgeAdoption warns of members that `tls migrate` has not finished with, and of an open operation.
func (s *Status) judgeAdoption(ctx context.Context, self state.Self, reports []peers.Answer[peers.Report]) {
	for _, a := range reports {
		if a.Reply.Unmigrated != "" {
			s.warn("run `bootstrap tls migrate`, and then with --finish", "etcd: %s %s", a.Peer.MemberName(), a.Reply.Unmigrated)
		}
	}
	if !slices.ContainsFunc(s.Members, func(m Member) bool { return m.Healthy }) {
		return
	}
	// A member that has failed since it was looked at shows in the next status.
	client, err := member.Connect(ctx, self)
	if err != nil {
		return
	}
	defer client.Close()
	if open, err := operation.Current(ctx, client); err == nil && open != nil {
		s.warn(open.Hint(), "%s", open)
	}
}
