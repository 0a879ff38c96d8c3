package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"path/filepath"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"example.com/bootstrap/e2e/lab"
)

const (
	snapshotRow  = "Save and verify a 2 GiB database"
	databaseSize = 2 << 30
	// stockSnapshot and stockTrial are where the script writes.
	stockSnapshot, stockTrial = "/var/tmp/snapshot.db", "/var/tmp/trial"
)

// snapshots has both sides save the data of the same member, and restore it to a temporary directory.
func (b *bench) snapshots(ctx context.Context) error {
	p := &product{}
	// A cluster file needs a master. This one never comes.
	l, err := b.boot(ctx, p, "etcd1", "master1")
	if err != nil {
		return err
	}
	h, cluster := l.Host("etcd1"), l.Cluster()
	cluster.Etcd.ExtraArgs = map[string]string{"quota-backend-bytes": fmt.Sprint(2 * databaseSize)}
	if p.files, err = l.Init(ctx, cluster.File()); err != nil {
		return err
	}
	if err := p.workers(ctx, &trial{lab: l}, h); err != nil {
		return err
	}
	if err := shareEtcdutl(ctx, l); err != nil {
		return err
	}
	if err := fill(ctx, l, h, p); err != nil {
		return fmt.Errorf("fill etcd: %w", err)
	}
	return b.inTurns(2*b.longPairs, func(s side, _ int) error {
		written := []string{stockSnapshot, stockTrial}
		t, err := b.clock(ctx, l, func(context.Context, *trial) error { return nil }, func(ctx context.Context, t *trial) error {
			if s.name() != ours {
				return saveAndRestore(ctx, t, h, p)
			}
			return t.step(h.Name, "snapshot save", func() error {
				path, err := saveSnapshot(ctx, h)
				written = []string{path}
				return err
			})
		})
		if err := b.record(snapshotRow, s.name(), t, err); err != nil {
			return err
		}
		_, err = h.Run(ctx, append([]string{"rm", "-r"}, written...)...)
		return err
	})
}

func saveAndRestore(ctx context.Context, t *trial, h *lab.Host, p *product) error {
	m := &manual{env: []string{"FILES=" + lab.ShareDir}}
	ca, cert, key := p.etcdFiles()
	if _, err := m.call(ctx, t, h, "", "save", ca, cert, key, stockSnapshot); err != nil {
		return err
	}
	_, err := m.call(ctx, t, h, "", "trial_restore", stockSnapshot, stockTrial)
	return err
}

// saveSnapshot returns the path of a new backup.
func saveSnapshot(ctx context.Context, h *lab.Host) (string, error) {
	out, err := h.Run(ctx, "bootstrap", "snapshot", "save", "-o", "json")
	if err != nil {
		return "", err
	}
	var saved struct{ Path string }
	err = json.Unmarshal([]byte(out), &saved)
	return saved.Path, err
}

func shareEtcdutl(ctx context.Context, l *lab.Lab) error {
	dir, err := l.Parts.Etcdutl(ctx)
	if err == nil {
		_, err = l.Share(filepath.Join(dir, "etcdutl"), "etcdutl")
	}
	return err
}

// fill writes objects until the member's database has databaseSize.
func fill(ctx context.Context, l *lab.Lab, h *lab.Host, s side) error {
	config, err := etcdTLS(ctx, h, s)
	if err != nil {
		return err
	}
	endpoint := "https://" + net.JoinHostPort(h.Address(), "2379")
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{endpoint}, TLS: config, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return l.DialContext(ctx, "tcp", address) })},
	})
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, trialBound)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for writer := range byte(4) {
		group.Go(func() error {
			for source := rand.NewChaCha8([32]byte{writer}); ; {
				if status, err := client.Status(ctx, endpoint); err != nil || status.DbSize >= databaseSize {
					return err
				}
				if _, err := client.Txn(ctx).Then(objects(source)...).Commit(); err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

// objects returns about 1 MB of writes. The values' sizes are spread around 3 kB, as those of Pods, ConfigMaps
// and Secrets are, and half of each is random.
func objects(source *rand.ChaCha8) (puts []clientv3.Op) {
	const text = `"f:metadata":{"f:labels":{".":{},"f:app":{}}},"f:spec":{"f:containers":{}}`
	random := rand.New(source)
	for total := 0; total < 1e6 && len(puts) < 128; {
		size := min(int(3000*math.Exp(random.NormFloat64())), 256<<10)
		value := make([]byte, size/2)
		_, _ = source.Read(value) // It never fails.
		key := fmt.Sprintf("/registry/pods/namespace-%d/pod-%x", random.IntN(500), random.Uint64())
		puts, total = append(puts, clientv3.OpPut(key, string(value)+strings.Repeat(text, size/2/len(text)))), total+size
	}
	return puts
}
