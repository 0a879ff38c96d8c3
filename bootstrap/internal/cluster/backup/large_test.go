//go:build e2e && linux

package backup

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/e2e/lab/parts"
	"example.com/bootstrap/images"
)

// memoryBound is a sixteenth of the largest database.
const memoryBound = 128 << 20

// BenchmarkLargeDatabase shows how time and memory grow with a database. It takes each from a real etcd to a real
// store, and back into an etcd, all on loopback. The largest needs 12 GiB of disk.
func BenchmarkLargeDatabase(b *testing.B) {
	for _, mib := range []int64{64, 512, 2048} {
		b.Run(fmt.Sprint(mib, "MiB"), func(b *testing.B) { throughStore(b, mib<<20) })
	}
}

func throughStore(b *testing.B, size int64) {
	ctx, cancel := context.WithTimeout(b.Context(), 30*time.Minute)
	defer cancel()
	programs, dir := must(parts.Open(b.Logf)), b.TempDir()
	clientURL, peerURL := "http://"+freePort(), "http://"+freePort()
	startEtcd := func(dataDir string) (stop func()) {
		return start(b, nil, must(programs.Etcd(ctx, images.DefaultEtcd))+"/etcd", "--name=m", "--data-dir="+dataDir, "--quota-backend-bytes=4294967296", "--unsafe-no-fsync",
			"--listen-client-urls="+clientURL, "--advertise-client-urls="+clientURL, "--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=m="+peerURL)
	}
	must(0, os.MkdirAll(dir+"/store/backups", 0o700))
	endpoint := startMinio(b, dir+"/store")
	stop := startEtcd(dir + "/first")

	self, recoveryKey := master(b)
	must(0, hostfiles.Source(hostfiles.Certificates).Write(self))
	self.Cluster.Masters[0].Member.ClientURL = clientURL
	self.Cluster.Backup.S3, self.Secrets.S3 = &spec.S3{Endpoint: endpoint, Bucket: "backups", Region: "us-east-1"}, pki.AccessKey{ID: minioUser, Secret: minioPassword}
	client := must(etcd.Dial(nil, clientURL))
	defer client.Close()
	must(0, plan.Wait(ctx, "etcd", client.Healthy))
	keys := fillUp(ctx, client, size)

	var saved *Saved
	measure(b, "save", func() { saved = must(Save(ctx, self)) })
	stop()
	must(0, os.RemoveAll(dir+"/first"))
	measure(b, "restore", func() {
		key, work := must(ParseRecoveryKey([]byte(recoveryKey))), b.TempDir()
		opened := must(must(must(StoreOf(self)).Catalog(ctx, key)).Open(ctx, self, Latest, key, work))
		must(Examine(ctx, opened, work, nil))
		must(0, snapshot.Restore(ctx, opened.Path, dir+"/second", snapshot.Target{Name: "m", PeerURL: peerURL, InitialCluster: "m=" + peerURL, Token: "t", Revision: 1e9}))
	})
	startEtcd(dir + "/second")
	must(0, plan.Wait(ctx, "the restored etcd", client.Healthy))
	if found := must(client.Get(ctx, "/large/", clientv3.WithPrefix(), clientv3.WithCountOnly())).Count; found != keys || saved.Size < size {
		b.Fatalf("%d keys of %d came back, from %d bytes", found, keys, saved.Size)
	}
	b.ReportMetric(float64(keys), "keys")
	b.ReportMetric(0, "ns/op")
}

func freePort() string {
	l := must(new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0"))
	defer l.Close()
	return l.Addr().String()
}

func start(b testing.TB, env []string, program string, args ...string) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Dir = append([]string{}, env...), filepath.Dir(program)
	must(0, cmd.Start())
	stop = func() { cancel(); _ = cmd.Wait() }
	b.Cleanup(stop)
	return stop
}

// fillUp writes values of a Pod's size, half of each random.
func fillUp(ctx context.Context, client *etcd.Client, size int64) (keys int64) {
	for value := make([]byte, 7000); must(client.Describe(ctx)).Size < size; {
		var puts []clientv3.Op
		for range 128 {
			must(rand.Read(value[:len(value)/2]))
			puts, keys = append(puts, clientv3.OpPut(fmt.Sprint("/large/", keys), string(value))), keys+1
		}
		must(client.Txn(ctx).Then(puts...).Commit())
	}
	return keys
}

// measure reports the time of work, and the most memory that the process held which no file backs.
func measure(b *testing.B, name string, work func()) {
	debug.FreeOSMemory()
	began, done, peak := time.Now(), make(chan struct{}), make(chan int64)
	go func() {
		var most int64
		for tick := time.Tick(20 * time.Millisecond); ; {
			var kib int64
			_, line, _ := strings.Cut(string(must(os.ReadFile("/proc/self/status"))), "RssAnon:")
			must(fmt.Sscan(line, &kib))
			most = max(most, kib<<10)
			select {
			case <-done:
				peak <- most
				return
			case <-tick:
			}
		}
	}()
	work()
	close(done)
	most := <-peak
	b.ReportMetric(time.Since(began).Seconds(), name+"-s")
	b.ReportMetric(float64(most>>20), name+"-MiB")
	if most > memoryBound {
		b.Errorf("%s held %d MiB", name, most>>20)
	}
}
