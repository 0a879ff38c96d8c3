//go:build e2e && linux

package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/e2e/lab/parts"
	"example.com/bootstrap/images"
)

// overwrite changes text in a running member's database, as a bad disk would.
func overwrite(t *testing.T, dataDir, old, with string) {
	path := snapshot.Database(dataDir)
	data, f := must(os.ReadFile(path)), must(os.OpenFile(path, os.O_WRONLY, 0))
	defer f.Close()
	if !bytes.Contains(data, []byte(old)) {
		t.Fatalf("%s lacks %q", path, old)
	}
	for at := bytes.Index(data, []byte(old)); at >= 0; at = bytes.Index(data, []byte(old)) {
		copy(data[at:], with)
		must(f.WriteAt([]byte(with), int64(at)))
	}
}

// TestBackupsHoldTheMajoritysData runs three real members on loopback, in the oldest release that can be adopted and the default.
func TestBackupsHoldTheMajoritysData(t *testing.T) {
	for _, version := range []string{"3.2.21", images.DefaultEtcd} {
		t.Run(version, func(t *testing.T) {
			holdsTheMajoritysData(t, must(must(parts.Open(t.Logf)).Etcd(t.Context(), version))+"/etcd")
		})
	}
}

func holdsTheMajoritysData(t *testing.T, program string) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	var urls, peerURLs, cluster, dirs []string
	for i := range 3 {
		urls, peerURLs, dirs = append(urls, "http://"+freePort()), append(peerURLs, "http://"+freePort()), append(dirs, t.TempDir())
		cluster = append(cluster, fmt.Sprintf("m%d=%s", i, peerURLs[i]))
	}
	var stops []func()
	for i := range 3 {
		stops = append(stops, start(t, nil, program, fmt.Sprint("--name=m", i), "--data-dir="+dirs[i], "--listen-client-urls="+urls[i], "--advertise-client-urls="+urls[i],
			"--listen-peer-urls="+peerURLs[i], "--initial-advertise-peer-urls="+peerURLs[i], "--initial-cluster="+strings.Join(cluster, ",")))
	}
	self, _ := master(t)
	must(0, hostfiles.Source(hostfiles.Certificates).Write(self))
	// The others are found in the member list.
	self.Cluster.Masters[0].Member.ClientURL = urls[0]
	client := must(etcd.Dial(nil, urls[0]))
	defer client.Close()
	var v voters
	must(0, plan.Wait(ctx, "every member", func(ctx context.Context) (err error) {
		if v, err = findVoters(ctx, self); err == nil && len(v.endpoints) < 3 {
			err = fmt.Errorf("only %v answer", v.endpoints)
		}
		return err
	}))
	file := filepath.Join(t.TempDir(), "snapshot.db")
	// saved returns the probe's value in the backup, or why there is none.
	saved := func() (value string) {
		e, err := take(ctx, self, Manual, downloadAgreed)
		if err != nil {
			return err.Error()
		}
		must(snapshot.Inspect(ctx, Path(self, e), func(kv *mvccpb.KeyValue) {
			if string(kv.Key) == "/probe" {
				value = string(kv.Value)
			}
		}))
		return value
	}
	if value := saved(); value != "" {
		t.Fatalf("an empty etcd: %s", value)
	}
	must(client.Put(ctx, "/probe", "the true value"))
	// These take several pages to compare.
	for n := range 26 {
		must(client.Put(ctx, fmt.Sprint("/large/", n), strings.Repeat("x", 300<<10)))
	}
	last := must(client.Delete(ctx, "/large/3")).Header.Revision
	must(client.Compact(ctx, last, clientv3.WithCompactPhysical()))
	wantText(t, "compacted up to its last revision", saved(), "the true value")

	keys := newKeyDigest()
	must(0, client.SaveSnapshot(ctx, file))
	info := must(snapshot.Inspect(ctx, file, keys.add))
	if pages := len(keys.bounds()) - 1; pages <= readers {
		t.Errorf("it is compared in only %d pages", pages)
	}
	var whole etcd.Buffer
	if sum := must(keys.sumOf(ctx, client, &etcdserverpb.RangeRequest{Key: []byte(edge), RangeEnd: []byte(edge), Limit: 3}, &whole)); sum != keys.sum {
		t.Error("a range with more keys than one read takes has another sum")
	}
	must(client.Put(ctx, "/large/4", "later"))
	last = must(client.Delete(ctx, "/large/5")).Header.Revision
	if err := v.confirm(ctx, keys, info.Revision); err != nil {
		t.Errorf("after later writes: %v", err)
	}
	if err := v.confirm(ctx, keys, last); !errors.Is(err, errDiffers) {
		t.Errorf("at another revision: %v", err)
	}
	must(client.Compact(ctx, last, clientv3.WithCompactPhysical()))
	if err := v.confirm(ctx, keys, info.Revision); !errors.Is(err, rpctypes.ErrCompacted) {
		t.Errorf("after a compaction: %v", err)
	}
	// A compaction overtakes the first snapshot, and only that.
	tries, overtaken := 0, v
	overtaken.endpoints = urls
	if _, err := overtaken.download(ctx, file, func(ctx context.Context, c *etcd.Client, file string) error {
		if err := c.SaveSnapshot(ctx, file); err != nil {
			return err
		}
		if tries++; tries == 1 {
			must(client.Compact(ctx, must(client.Put(ctx, "/large/4", "again")).Header.Revision, clientv3.WithCompactPhysical()))
		}
		return nil
	}); err != nil || tries != 2 {
		t.Errorf("overtaken by a compaction: %v, after %d snapshots", err, tries)
	}

	// The member that is asked first is the damaged one.
	overwrite(t, dirs[0], "the true value", "the 1st damage")
	wantText(t, "the damaged member serves", string(must(client.Get(ctx, "/probe")).Kvs[0].Value), "the 1st damage")
	wantText(t, "one damaged member", saved(), "the true value")
	before := names(must(inFolder(self)))
	overwrite(t, dirs[1], "the true value", "the 2nd damage")
	wantText(t, "two damaged members", saved(), "that a majority of the members agree on")
	overwrite(t, dirs[1], "the 2nd damage", "the true value")
	stops[2]()
	must(0, plan.Wait(ctx, "a quorum of two", func(ctx context.Context) error { _, err := findVoters(ctx, self); return err }))
	wantText(t, "one damaged, and one off", saved(), "that a majority of the members agree on")
	if after := names(must(inFolder(self))); after != before {
		t.Errorf("failures changed the folder from %s to %s", before, after)
	}
	overwrite(t, dirs[0], "the 1st damage", "the true value")
	wantText(t, "one off", saved(), "the true value")
}
