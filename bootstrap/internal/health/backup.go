package health

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"example.com/bootstrap/bootstrap/internal/backup"
	"example.com/bootstrap/bootstrap/internal/formation"
	"example.com/bootstrap/bootstrap/internal/member"
	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/internal/fault"
)

func lookAtBackups(ctx context.Context, self state.Self) backup.Catalog {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	// What fails here fails the survey too.
	catalog, _ := backup.List(ctx, self)
	return catalog
}

// judgeBackups reports a backup that fails or is late, a restore that is under way, and the way out of a lost quorum.
func (s *Status) judgeBackups(ctx context.Context, self state.Self, reports []peers.Answer[peers.Report], catalog backup.Catalog) {
	if len(catalog.Copies) > 0 {
		s.Snapshot = &catalog.Copies[0]
	}
	if catalog.StoreErr != nil {
		s.warn(fault.Hint(catalog.StoreErr), "the backup store can't be listed: %v", catalog.StoreErr)
	}
	restoring := false
	for _, a := range reports {
		if r := a.Reply.Restoring; r != nil {
			restoring = true
			s.problem("its agent goes on by itself", "%s is moving to the restored incarnation %s: %s", a.Peer, r.Incarnation.ID, r.Doing)
		}
	}
	for _, a := range catalog.Hosts {
		i := slices.IndexFunc(s.Members, func(m Member) bool { return m.Name == a.Peer.MemberName() })
		if a.Peer.Role == state.MemberRole(self.Cluster) && i >= 0 && s.Members[i].Revision == 0 {
			s.Members[i].Revision = a.Reply.Revision
		}
	}
	if slices.ContainsFunc(s.Members, func(m Member) bool { return m.Healthy }) {
		s.judgeSchedule(ctx, self, reports)
	} else if self.Cluster.Etcd.External == nil && !restoring {
		s.judgeLostQuorum(self, reports)
	}
}

func (s *Status) judgeSchedule(ctx context.Context, self state.Self, reports []peers.Answer[peers.Report]) {
	// A member that has failed since it was looked at shows in the next status.
	client, err := member.Connect(ctx, self)
	if err != nil {
		return
	}
	defer client.Close()
	record, err := backup.ReadRecord(ctx, client)
	if err != nil {
		s.warn(fault.Hint(err), "the state of the backups is not known: %v", err)
		return
	}
	if f := record.Unpruned; f != nil {
		s.warn(f.Hint, "%s", f.Message)
	}
	const retry = "`bootstrap snapshot save` on a master tries again at once"
	var uptime time.Duration
	for _, a := range reports {
		uptime = max(uptime, a.Reply.Uptime)
	}
	// The slack covers an operation's delay, and the time that a large database takes.
	late := 2*self.Cluster.Backup.Every + 10*time.Minute
	switch f := record.Failure; {
	case f != nil:
		s.problem(cmp.Or(f.Hint, "mend that")+"; "+retry, "the last backup, on %s at %s, failed: %s", f.Host, f.Time.Format(time.RFC3339), f.Message)
	case !self.Cluster.Backup.Disabled && time.Since(record.Timed) > late && uptime > late:
		s.problem("see the logs of the masters' agents; "+retry, "no backup has succeeded for over %s", late)
	}
}

func (s *Status) judgeLostQuorum(self state.Self, reports []peers.Answer[peers.Report]) {
	var (
		survivor int
		highest  int64 = -1
		lost     []int
	)
	// The members are in the order of their hosts.
	for i, a := range slices.DeleteFunc(slices.Clone(reports), func(a peers.Answer[peers.Report]) bool { return a.Peer.Role != state.MemberRole(self.Cluster) }) {
		if a.Err != nil {
			lost = append(lost, a.Peer.ID)
		} else if a.Reply.Disk.HasData && s.Members[i].Revision > highest {
			survivor, highest = a.Peer.ID, s.Members[i].Revision
		}
	}
	hint := "start the members that are off. Only if they are lost,"
	if survivor != 0 {
		hint += fmt.Sprintf(" go on from etcd-%d, at revision %d: `%s`", survivor, highest, formation.RestoreCommand(survivor, lost))
	}
	if survivor != 0 && s.Snapshot != nil {
		hint += "; or"
	}
	switch {
	case s.Snapshot != nil:
		hint += fmt.Sprintf(" go back to the newest snapshot, %s old, at revision %d: `%s`",
			time.Since(s.Snapshot.Time).Round(time.Second), s.Snapshot.Revision, formation.RestoreCommand(0, lost))
	case survivor == 0:
		hint += " restore a snapshot's file with `bootstrap snapshot restore`"
	}
	s.problem(hint, "etcd has no quorum")
}
