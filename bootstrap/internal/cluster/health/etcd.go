package health

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Member is an etcd member, as it describes itself.
type Member struct {
	// Name is empty for an etcd that someone else runs.
	Name      string `json:"name,omitempty"`
	Endpoint  string `json:"endpoint"`
	ID        string `json:"id,omitempty"`
	ClusterID string `json:"clusterID,omitempty"`
	Version   string `json:"version,omitempty"`
	Healthy   bool   `json:"healthy"`
	Leader    bool   `json:"leader"`
	Learner   bool   `json:"learner"`
	Revision  int64  `json:"revision"`
	Size      int64  `json:"size"`
	// Hash digests the keys up to a revision that all members have, from Compacted on.
	Hash      string   `json:"hash,omitempty"`
	Compacted int64    `json:"compacted"`
	Alarms    []string `json:"alarms,omitempty"`
	Error     string   `json:"error,omitempty"`

	// agrees and differs say how its data compares with what a majority holds. Without a majority, both are false.
	agrees, differs bool
}

func (m Member) label() string { return strings.TrimPrefix(m.Name+" at "+m.Endpoint, " at ") }

// observeEtcd has one connection to each member, which the checks use too.
func (v *view) observeEtcd(ctx context.Context) error {
	config, err := cluster.TLS(v.self)
	if err != nil {
		return err
	}
	var members []Member
	for i, endpoint := range v.self.Cluster.EtcdEndpoints() {
		client, err := etcd.Dial(config, endpoint)
		if err != nil {
			return err
		}
		m := Member{Endpoint: endpoint}
		if declared := v.self.Cluster.EtcdMembers(); declared != nil {
			m.Name = declared[i].MemberName()
		}
		members, v.clients = append(members, m), append(v.clients, client)
	}
	var (
		wg         sync.WaitGroup
		comparison etcd.Comparison
	)
	if v.comparesData() {
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			comparison = etcd.CompareWith(ctx, v.clients)
		})
	}
	for i, client := range v.clients {
		wg.Go(func() {
			if err := members[i].describe(ctx, client); err != nil {
				members[i].Error = err.Error()
			}
		})
	}
	wg.Wait()
	for i, held := range comparison.Copies {
		m := &members[i]
		if m.agrees, m.differs = held.Agrees, held.Differs; held.Err == nil && held.Hash != (etcd.Hash{}) {
			m.Hash, m.Compacted = fmt.Sprintf("%08x", held.Hash.Sum), held.Hash.Compacted
		}
	}
	if i := slices.IndexFunc(members, func(m Member) bool { return m.Healthy }); i >= 0 {
		v.etcd = v.clients[i]
	}
	v.members = members
	return nil
}

func (m *Member) describe(ctx context.Context, c *etcd.Client) error {
	s, err := c.Describe(ctx)
	if err != nil {
		return err
	}
	m.ID, m.ClusterID = fmt.Sprintf("%x", s.MemberID), fmt.Sprintf("%x", s.ClusterID)
	m.Version, m.Leader, m.Learner, m.Revision, m.Size, m.Alarms = s.Version, s.Leader, s.Learner, s.Revision, s.Size, s.Alarms
	err = c.Healthy(ctx)
	m.Healthy = err == nil
	return err
}

// checkMembers compares the members too: ones that hold different data can all call themselves healthy.
func checkMembers(_ context.Context, v *view, f Findings) {
	f.About(f.Here).Failed(v.etcdErr, Rerun(v.self.Host.Role))
	for i, m := range v.members {
		theirs := Advice("ask whoever runs that etcd")
		f, look, replace := f, theirs, theirs
		var damage *state.Damage
		if declared := v.self.Cluster.EtcdMembers(); declared != nil {
			f, look = f.About(declared[i].Address), v.lookThere(declared[i].Address)
			report := v.reportOfMember(declared[i].ID)
			damage, replace = report.Disk.Damage, v.replaceData(report)
		}
		switch {
		case damage != nil:
			f.Problem(replace, "etcd: %s is out of service: %s", m.label(), damage.Reason)
		case m.differs:
			f.Problem(replace, "etcd: %s and the majority hold different data", m.label())
		case !m.Healthy:
			f.Problem(look, "etcd: %s is not healthy: %s", m.label(), m.Error)
		// etcd 3.2 can't hash up to a revision.
		case v.comparesData() && m.Hash == "" && !strings.HasPrefix(m.Version, "3.2."):
			f.Warn(Advice("run `bootstrap status` again"), "etcd: the data of %s could not be compared", m.label())
		}
		if len(m.Alarms) > 0 && m.Healthy {
			way := Advice("see docs/recovery.md; the agents clear a NOSPACE alarm once the keys fit the quota")
			if slices.ContainsFunc(v.reports, func(a peers.Answer[peers.Report]) bool { return a.Reply.UnderUsersUnit() }) {
				way = Advice("while your own unit runs a member, the agents leave a NOSPACE alarm to you: use `etcdctl compact`, `defrag` and `alarm disarm`")
			}
			f.Problem(way, "etcd: %s has an alarm: %s", m.label(), strings.Join(m.Alarms, ", "))
		}
		earlier := v.members[:i]
		if j := slices.IndexFunc(earlier, func(o Member) bool { return o.ID != "" && m.ID != "" && o.ClusterID != m.ClusterID }); j >= 0 {
			f.Problem(Advice("reset the member that differs from the majority and run its command again; see docs/recovery.md"),
				"etcd: %s is in cluster %s, and %s in %s", m.label(), m.ClusterID, earlier[j].label(), earlier[j].ClusterID)
		} else if j := slices.IndexFunc(earlier, func(o Member) bool {
			return o.Hash != "" && m.Hash != "" && o.Compacted == m.Compacted && o.Hash != m.Hash
		}); j >= 0 && !m.agrees && !m.differs {
			f.Problem(Advice("start any member that is off, so that a majority can tell which is right; otherwise restore a snapshot"),
				"etcd: %s and %s hold different data", m.label(), earlier[j].label())
		}
	}
}

// reportOfMember is empty where that member's agent has not answered.
func (v *view) reportOfMember(id int) peers.Report {
	for _, a := range v.reports {
		if a.Peer.Role == state.MemberRole(v.self.Cluster) && a.Peer.ID == id {
			return a.Reply
		}
	}
	return peers.Report{}
}

// replaceData is the fix for a member whose data is damaged.
func (v *view) replaceData(report peers.Report) Fix {
	way := Rerun(state.MemberRole(v.self.Cluster))
	switch {
	case report.Unmigrated != "":
		return Advice("stop that member, move its `member` folder aside, and run `bootstrap adopt` there")
	case report.EtcdOnly:
		way.Command = "bootstrap adopt"
	}
	way.Text = "move its data aside and copy the other members'"
	return way
}

// checkLinks finds what no member's health shows until the leader changes.
func checkLinks(ctx context.Context, v *view, f Findings) {
	for _, link := range cluster.BrokenLinks(ctx, v.self) {
		way := v.unblock([]string{link.From.Address}, link.To.Address, int(spec.Port(link.To.PeerURL())))
		way.Text = cluster.LinkHint + "; if the iptables rules of " + link.To.Address + " drop it, then until the next boot"
		f.About(link.To.Address).Problem(way, "etcd: %s", link)
	}
}
