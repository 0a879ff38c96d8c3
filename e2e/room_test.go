//go:build e2e && full

package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"example.com/bootstrap/e2e/lab"
)

const roomQuota = 64 << 20

// TestEtcdUpkeep takes three dedicated members under systemd through a full database and two restores.
func TestEtcdUpkeep(t *testing.T) {
	s := bare(t, lab.Topology{Hosts: append(lab.Hosts("etcd1", "etcd2", "etcd3"), lab.HostSpec{Name: "master1", Kind: lab.NoRuntime})})
	cluster := s.lab.Cluster()
	cluster.Etcd.Run = "systemd"
	s.use(withQuota(cluster.File(), roomQuota))
	s.converge(s.lab.Hosts(lab.Etcd)...)
	s.members(s.host("etcd1"))
	s.check("Metrics", agentServesMetrics)
	s.check("DefragmentsInTurn", defragmentsInTurn)
	s.check("RecoversFromNoSpace", recoversFromNoSpace)
	s.step("EtcdctlSnapshotWithTheCommandKilled", restoreOutlivesItsCommand)
	s.step("PartitionedMembersAreFenced", partitionedMembersAreFenced)
}

func agentServesMetrics(s *scenario) {
	var leaders int64
	for _, h := range s.lab.Hosts(lab.Etcd) {
		m := s.metrics(h)
		ends := time.Until(time.Unix(m[`bootstrap_certificate_end_timestamp_seconds{file="/etc/bootstrap/pki/etcd/member.pem"}`], 0))
		if _, known := m["bootstrap_snapshot_last_good_timestamp_seconds"]; !known || m["bootstrap_etcd_member_healthy"] != 1 ||
			m["bootstrap_etcd_database_size_bytes"] == 0 || m["bootstrap_etcd_quota_bytes"] != roomQuota || ends < 364*24*time.Hour || ends > 366*24*time.Hour {
			s.Fatalf("%s: %v", h.Name, m)
		}
		leaders += m["bootstrap_etcd_member_leader"]
	}
	if leaders != 1 {
		s.Fatalf("%d leaders", leaders)
	}
}

// fill writes up to count values of 512 KiB, and returns the error that stopped it.
func (s *scenario) fill(client *clientv3.Client, key func(int) string, count int) (err error) {
	value := strings.Repeat(rand.Text(), 512<<10/26)
	for i := 0; i < count && err == nil; i++ {
		ctx, cancel := context.WithTimeout(s.ctx, time.Minute)
		_, err = client.Put(ctx, key(i), value)
		cancel()
	}
	return err
}

func (s *scenario) shrunk(below int64) {
	s.Helper()
	s.eventually("every member to shrink", func() error {
		for _, h := range s.lab.Hosts(lab.Etcd) {
			if m := s.metrics(h); m["bootstrap_etcd_member_healthy"] != 1 || m["bootstrap_etcd_database_size_bytes"] > below {
				return fmt.Errorf("%s has %d bytes, %d in use", h.Name, m["bootstrap_etcd_database_size_bytes"], m["bootstrap_etcd_database_used_bytes"])
			}
		}
		return nil
	})
}

func defragmentsInTurn(s *scenario) {
	one := s.host("etcd1")
	w := s.write(one)
	s.ok(s.fill(w.client, func(int) string { return "/churn" }, 70))
	deleted, err := w.client.Delete(s.ctx, "/churn")
	s.ok(err)
	s.eventually("the metrics to show the history", func() error {
		if size := s.metrics(one)["bootstrap_etcd_database_size_bytes"]; size < 30<<20 {
			return fmt.Errorf("the database has only %d bytes", size)
		}
		return nil
	})
	w.longestGap()
	// In a cluster the API servers do this.
	_, err = w.client.Compact(s.ctx, deleted.Header.Revision)
	s.ok(err)
	s.shrunk(8 << 20)
	s.logOutage("defragmenting", w, nil)
	s.lostNothing(w)
	s.members(one)
}

func recoversFromNoSpace(s *scenario) {
	one := s.host("etcd1")
	w := s.write(one)
	s.contains(fmt.Sprint(s.fill(w.client, func(int) string { return "/history" }, 400)), "database space exceeded")
	s.shrunk(roomQuota / 2)
	s.logOutage("NOSPACE by history", w, nil)

	// The first defragmentations may still find some room.
	s.eventually("an agent to say that the keys alone fill the quota", func() (err error) {
		s.contains(fmt.Sprint(s.fill(w.client, func(int) string { return "/live/" + rand.Text() }, 400)), "database space exceeded")
		for _, h := range s.lab.Hosts(lab.Etcd) {
			if _, err = h.Sh(s.ctx, `{ docker logs bootstrap-agent || cat /var/lib/bootstrap/logs/*; } 2>&1 | grep "etcd is full"`); err == nil {
				break
			}
		}
		return err
	})
	s.fails(one, "bootstrap status", "NOSPACE", "once the keys fit")
	s.saveSnapshot(one)
	_, err := w.client.Delete(s.ctx, "/live/", clientv3.WithPrefix())
	s.ok(err)
	s.shrunk(roomQuota / 2)
	s.lostNothing(w)
	s.members(one)
}

// valueOf reads a key, which is "" where it does not exist.
func (s *scenario) valueOf(client *clientv3.Client, key string) (value string) {
	s.Helper()
	s.eventually("a read of "+key, func() error {
		ctx, cancel := context.WithTimeout(s.ctx, 5*time.Second)
		defer cancel()
		answer, err := client.Get(ctx, key)
		if err == nil && len(answer.Kvs) > 0 {
			value = string(answer.Kvs[0].Value)
		}
		return err
	})
	return value
}

func restoreOutlivesItsCommand(s *scenario) {
	two := s.host("etcd2")
	before, w := s.members(two), s.write(two)
	kept := w.soFar()
	s.sh(two, `eval "$(bootstrap etcdctl-env)"; export ETCDCTL_ENDPOINTS=https://127.0.0.1:2379
etcdctl get health; etcdctl snapshot save /var/tmp/plain.db; etcdctl put /later yes`)
	last, err := w.client.Get(s.ctx, "/later")
	s.ok(err)
	run := s.launch(two, "snapshot", "restore", "/var/tmp/plain.db", "--yes")
	s.eventually("a member to commit", func() error {
		_, err := s.host("etcd1").Sh(s.ctx, "timeout 60 sh -c 'until test -e /var/lib/bootstrap/restore.json; do sleep 0.02; done'")
		return err
	})

	s.ok(s.host("etcd1").PowerOff(s.ctx))
	s.ok(run.Signal(s.ctx, "KILL"))
	s.ok(s.host("etcd1").PowerOn(s.ctx))
	if after := s.members(two); after.Incarnation == before.Incarnation || after.Members[0].ClusterID == before.Members[0].ClusterID {
		s.Fatalf("nothing was restored: %+v", after)
	}
	s.progresses(w)
	w.stop()
	s.holdsAll(kept, w.client)
	if s.valueOf(w.client, "/later") != "" {
		s.Fatal("a write from after the snapshot is there")
	}
	if event := <-w.client.Watch(s.ctx, "/later", clientv3.WithRev(last.Header.Revision+1)); event.CompactRevision <= last.Header.Revision {
		s.Fatalf("a watch from before the restore goes on: %+v", event)
	}
	for _, h := range s.lab.Hosts(lab.Etcd) {
		s.sh(h, "cd /var/lib/bootstrap/etcd; ls aside-*/member/snap/db; ! ls -d staged-*")
		s.refused(s.start(h), 0, "Nothing to change")
	}
}

func partitionedMembersAreFenced(s *scenario) {
	one, two, three := s.host("etcd1"), s.host("etcd2"), s.host("etcd3")
	endpoints, config := s.etcdAccess(three)
	w := s.writeWith(s.etcdClient(endpoints[2:], config), 50*time.Millisecond)
	s.refused(s.launch(three, "snapshot", "restore", "--from-member", "3", "--yes"), 1, "etcd has a quorum")
	s.ok(three.Partition(s.ctx, one, two))
	kept := w.soFar()
	s.refused(s.launch(three, "snapshot", "restore", "--from-member", "3", "--yes"), 1, "no answer from etcd-1", "--abandon 1 --abandon 2")
	s.finish(s.launch(three, "snapshot", "restore", "--from-member", "3", "--abandon", "1,2", "--yes"))
	s.progresses(w)
	s.holdsAll(kept, w.client)
	w.stop()
	// The two others have a quorum of their own, and know of nothing.
	s.sh(one, `eval "$(bootstrap etcdctl-env)"; ETCDCTL_ENDPOINTS=https://127.0.0.1:2379 etcdctl put /split yes`)
	w = s.writeWith(s.etcdClient(endpoints[2:], config), 50*time.Millisecond)
	s.ok(three.Heal(s.ctx))
	s.members(three)
	s.lostNothing(w)
	if s.valueOf(s.etcdClient(endpoints[:1], config), "/split") != "" {
		s.Fatal("etcd-1 still has its own data")
	}
	s.sh(one, "grep -q /split /var/lib/bootstrap/etcd/aside-*/member/snap/db")
}
