//go:build e2e && full

package e2e

import (
	"testing"
	"time"
)

// TestRestoreAdopted restores hand-built clusters that still run under the user's unit, over plain http.
func TestRestoreAdopted(t *testing.T) {
	for _, version := range []string{"3.2.21", "3.4.13", "3.5.37"} {
		t.Run(version, func(t *testing.T) {
			s := etcdHosts(t, 2, version)
			one, two := s.host("master1"), s.host("master2")
			s.buildPlain()
			s.adoptAll(one)
			w := s.writeWith(s.etcdClient(s.clientURLs("http"), nil), 50*time.Millisecond)
			kept := w.soFar()
			saved := s.saveSnapshot(one)
			later, err := w.client.Put(s.ctx, "/later", "yes")
			s.ok(err)
			s.finish(s.launch(two, "snapshot", "restore", saved.Name, "--yes"))
			s.logOutage("snapshot restore", w, nil)
			s.holdsAll(kept, w.client)
			now, err := w.client.Get(s.ctx, "/later")
			if s.ok(err); len(now.Kvs) > 0 || now.Header.Revision < later.Header.Revision+1e9 {
				s.Fatalf("after the restore: %v", now)
			}
			s.healthy(one, 2, 0)

			// The data that was moved aside undoes the restore.
			aside := s.sh(one, "ls /var/lib/etcd/default.etcd/aside-*/member/snap/db")
			s.fails(one, "bootstrap snapshot restore --yes "+aside, "--skip-hash-check")
			s.finish(s.launch(one, "snapshot", "restore", aside, "--skip-hash-check", "--yes"))
			if s.valueOf(w.client, "/later") != "yes" {
				s.Fatal("the data from before the restore is not back")
			}
			s.healthy(two, 2, 0)
		})
	}
}
