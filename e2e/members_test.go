//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"example.com/bootstrap/e2e/lab"
)

// etcdOnly starts dedicated etcd hosts, of a cluster whose one master never comes.
func etcdOnly(t *testing.T, hosts []lab.HostSpec) *scenario {
	t.Helper()
	s := bare(t, lab.Topology{Hosts: append(hosts, lab.HostSpec{Name: "master1", Kind: lab.Containerd})})
	s.use(s.lab.ClusterFile())
	s.ok(lab.Prepare(s.ctx, s.lab.Hosts(lab.Etcd), s.files))
	return s
}

// members waits until h sees every member healthy, and checks that they are one cluster with the same data.
func (s *scenario) members(h *lab.Host) (st status) {
	s.Helper()
	s.eventually("healthy members", func() (err error) {
		st, err = s.status(h)
		for _, p := range st.Problems {
			if !strings.HasPrefix(p.Message, "master-1") {
				err = fmt.Errorf("%s", p.Message)
			}
		}
		return err
	})
	for _, m := range st.Members {
		if m.Hash == "" || m.Hash != st.Members[0].Hash || m.ClusterID != st.Members[0].ClusterID {
			s.Fatalf("the members differ: %+v", st.Members)
		}
	}
	return st
}

const noData = "test ! -e /var/lib/bootstrap/etcd/member"

// TestMembers takes three etcd hosts through a troubled first boot and the loss of their disks.
func TestMembers(t *testing.T) {
	s := etcdOnly(t, lab.Hosts("etcd1", "etcd2", "etcd3"))
	one, two, three := s.host("etcd1"), s.host("etcd2"), s.host("etcd3")

	s.step("DifferentFilesAreRefused", func(s *scenario) {
		strangers, err := s.lab.Init(s.ctx, s.files.Cluster)
		s.ok(err)
		s.ok(two.WriteFile(s.ctx, lab.ClusterPath, bytes.Replace(s.files.Cluster, []byte("name: lab"), []byte("name: other"), 1), 0o644))
		s.ok(three.WriteFile(s.ctx, lab.SecretsPath, strangers.Secrets, 0o600))
		first, second, third := s.start(one), s.start(two), s.start(three)
		s.refused(third, 1, "has other secrets", "the agents' CA")
		s.refused(first, 1, "etcd-2 at "+two.Address()+" has another cluster file", "name: lab here, other there")
		s.refused(second, 1, "name: other here, lab there")
		for _, h := range s.lab.Hosts(lab.Etcd) {
			s.sh(h, noData+"; rm "+lab.ClusterPath+" "+lab.SecretsPath)
		}
		s.ok(lab.Prepare(s.ctx, s.lab.Hosts(lab.Etcd), s.files))
	})
	s.step("PartitionAtFirstBoot", func(s *scenario) {
		s.ok(three.Partition(s.ctx))
		runs := []*lab.Process{s.start(three), s.start(two), s.start(one)}
		s.await(runs[2], "no answer from etcd-3")
		s.await(runs[0], "no answer from etcd-1")
		s.step("SecondRunSaysSo", func(s *scenario) { s.refused(s.start(one), 1, "another", "pid") })
		for _, h := range s.lab.Hosts(lab.Etcd) {
			s.sh(h, noData)
		}
		s.ok(three.Heal(s.ctx))
		s.finish(runs...)
		s.members(one)
		s.fails(one, `grep -c '"secrets.*tokenKey' /var/lib/bootstrap/config.json`, "0")
	})
	s.step("DataLostUnderARunningEngine", func(s *scenario) {
		before, w := s.members(one), s.write(one)
		s.sh(three, "docker stop bootstrap-etcd; rm -r /var/lib/bootstrap/etcd/member; docker start bootstrap-etcd")
		s.eventually("etcd to refuse", func() error {
			_, err := three.Sh(s.ctx, `[[ $(docker logs bootstrap-etcd 2>&1) == *"has lost this member's data"* ]]`)
			return err
		})
		s.sh(three, noData)
		s.fails(three, "bootstrap doctor", "holds no data", "has lost this member's data")
		s.refused(s.start(three), 0, "as a learner")
		s.lostNothing(w)
		s.replaced(before, s.members(one), 2)
	})
	s.step("ResetKeepsTheQuorumAndTheData", func(s *scenario) {
		before, w := s.members(one), s.write(two)
		s.ok(three.PowerOff(s.ctx))
		s.progresses(w)
		s.refused(s.launch(one, "reset", "--yes"), 1, "removing etcd-1 would leave 1 of 2 voters running", "start etcd-3")
		s.ok(three.PowerOn(s.ctx))
		s.members(one)
		s.finish(s.launch(one, "reset", "--yes"))
		s.sh(one, noData+"; ls /var/lib/bootstrap/etcd/aside-*/member/snap/db")
		s.step("ForeignDataIsLeftAlone", func(s *scenario) {
			s.sh(one, "cd /var/lib/bootstrap/etcd; cp -a aside-*/member .")
			s.refused(s.start(one), 1, "holds the data of another cluster", "etcd cluster "+before.Members[0].ClusterID)
			s.sh(one, "cd /var/lib/bootstrap/etcd; diff -r aside-*/member member; rm -r member")
		})
		s.finish(s.start(one))
		s.lostNothing(w)
		s.replaced(before, s.members(two), 0)
	})
	s.step("TwoWipedWhileTheThirdIsOff", func(s *scenario) {
		before, w := s.members(three), s.write(three)
		w.stop()
		s.holdsAll(w, w.client)
		s.members(three)
		s.ok(three.PowerOff(s.ctx))
		s.ok(lab.Each(s.ctx, []*lab.Host{one, two}, (*lab.Host).Wipe))
		s.ok(lab.Prepare(s.ctx, []*lab.Host{one, two}, s.files))
		runs := []*lab.Process{s.start(one), s.start(two)}
		for _, p := range runs {
			s.await(p, "waiting for etcd: no answer from etcd-3")
			s.await(p, "If this host was rebuilt, start them instead")
		}
		s.ok(three.PowerOn(s.ctx))
		const restore = "bootstrap snapshot restore --from-member 3 --yes"
		for _, p := range runs {
			s.await(p, "too few members still have their data for a quorum; etcd-3 has it")
			s.await(p, restore)
		}
		s.sh(one, noData)
		s.sh(two, noData)
		s.fails(three, "bootstrap status -o json", "etcd has no quorum", restore, before.Incarnation)
		s.ok(runs[0].Signal(s.ctx, "TERM"))
		s.refused(runs[0], 1, "interrupted while waiting for etcd")

		s.sh(three, restore)
		s.finish(runs[1], s.start(one))
		if after := s.members(one); after.Incarnation == before.Incarnation {
			s.Fatalf("the cluster is still incarnation %s", after.Incarnation)
		}
		s.sh(three, "ls /var/lib/bootstrap/etcd/aside-*/member/snap/db")
		s.holdsAll(w, w.client)
	})
	s.step("RebuiltWithAFileThatListsNoOtherMember", func(s *scenario) {
		before, alone, files := s.members(two), s.lab.Cluster(), s.files
		alone.Etcd.Hosts = alone.Etcd.Hosts[:1]
		files.Cluster = alone.File()
		s.ok(one.Wipe(s.ctx))
		s.ok(lab.Prepare(s.ctx, []*lab.Host{one}, files))
		s.refused(s.start(one), 0, "its stored configuration is used", "removed its old member ID", "promoted")
		s.replaced(before, s.members(two), 0)
	})
}
