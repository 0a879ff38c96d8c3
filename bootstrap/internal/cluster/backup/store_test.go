package backup

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot"
	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot/snapshottest"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// withBucket gives self a store that keeps its objects in the folder that it returns. The lab has a real one.
func withBucket(t *testing.T, self state.Self) string {
	dir := t.TempDir()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := filepath.Join(dir, strings.TrimPrefix(r.URL.Path, "/b")); {
		case path == dir:
			listing := "<ListBucketResult><Name>b</Name>"
			for _, f := range must(os.ReadDir(dir)) {
				listing += fmt.Sprintf("<Contents><Key>%s</Key><Size>%d</Size></Contents>", f.Name(), must(f.Info()).Size())
			}
			must(io.WriteString(w, listing+"</ListBucketResult>"))
		case r.Method == http.MethodPut:
			must(0, os.WriteFile(path, must(io.ReadAll(r.Body)), 0o600))
		case r.Method == http.MethodDelete:
			must(0, os.Remove(path))
		default:
			http.ServeFile(w, r, path)
		}
	}))
	t.Cleanup(server.Close)
	self.Cluster.Backup.S3, self.Secrets.S3 = &spec.S3{Endpoint: server.URL, Bucket: "b", Region: "r"}, pki.AccessKey{ID: "id", Secret: "secret"}
	return dir
}

// backUp puts a backup at that revision in the folder.
func backUp(t testing.TB, self state.Self, revision int, taken time.Time) Entry {
	var pairs []string
	for n := 1; n < revision; n++ {
		pairs = append(pairs, "/registry/count", fmt.Sprint(n))
	}
	file := snapshottest.Of(t, pairs...)
	e, _ := parse(nameOf(self, Scheduled, int64(revision), taken), "", must(os.Stat(file)).Size())
	must(0, os.MkdirAll(folder(self), 0o700))
	must(0, describe(self, e, file, must(snapshot.Digest(file))))
	must(0, place(self, e, file))
	return e
}

func upload(t *testing.T, self state.Self, revision int, taken time.Time) Entry {
	saved := must(distribute(t.Context(), self, backUp(t, self, revision, taken)))
	must(0, saved.unpruned)
	return saved.Entry
}

func revisionsIn(t *testing.T, self state.Self) (revisions []int64) {
	for _, e := range must(must(StoreOf(self)).Entries(t.Context())) {
		revisions = append(revisions, e.Revision)
	}
	return revisions
}

// verify does what the command does, and returns the revision or the error.
func verify(t *testing.T, self state.Self, word string, key RecoveryKey) string {
	work := t.TempDir()
	catalog, err := ListWithKey(t.Context(), self, key)
	if err == nil && key != nil {
		catalog, err = catalog.InBucket(t.Context(), word)
	}
	var (
		opened   Opened
		contents Contents
	)
	if err == nil {
		opened, err = catalog.Open(t.Context(), self, word, key, work)
	}
	if err == nil {
		contents, err = Examine(t.Context(), opened, work, nil)
	}
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("revision %d from %s", contents.Revision, opened.Place)
}

func wantText(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%s: %s; want %q", what, got, want)
	}
}

func TestTheBucketGoesByContent(t *testing.T) {
	self, text := master(t)
	bucket, key, now := withBucket(t, self), must(ParseRecoveryKey([]byte(text))), time.Now()
	self.Cluster.Backup.Keep = 2
	object := func(name string) string { return filepath.Join(bucket, name+archiveSuffix) }
	backUp(t, self, 2, now)
	wantText(t, "an empty bucket", verify(t, self, Latest, key), "the S3 bucket has no backup")

	upload(t, self, 3, now.AddDate(5, 0, 0))
	old := upload(t, self, 4, now)
	wantText(t, "a future date", verify(t, self, Latest, key), "revision 4 from s3://b")
	backUp(t, self, 5, now)
	wantText(t, "a newer one in the folder", verify(t, self, Latest, key), "revision 4 from s3://b")

	renamed := nameOf(self, Scheduled, 99, now)
	must(0, os.Link(object(old.Name), object(renamed)))
	wantText(t, "a renamed object", verify(t, self, renamed, key), "it was renamed: it holds the backup "+old.Name)
	wantText(t, "latest beside it", verify(t, self, Latest, nil), "revision 5 from master-1")
	newest := upload(t, self, 6, now)
	if got := revisionsIn(t, self); !slices.Equal(got, []int64{99, 6, 4}) {
		t.Errorf("after pruning it holds %v", got)
	}

	drill := must(state.Self{Root: state.Root(t.TempDir()), Host: self.Host}.With(self.Config))
	drill.Host.Incarnation = &state.Incarnation{ID: "drill", Lineage: []string{"abc"}, Restore: &state.Restore{}}
	drill.Cluster.Masters[0].Address, drill.Cluster.Backup, drill.Secrets.S3 = "198.51.100.1", self.Cluster.Backup, self.Secrets.S3
	for revision := 20; revision < 23; revision++ {
		upload(t, drill, revision, now)
	}
	if got := revisionsIn(t, self); !slices.Equal(got, []int64{99, 22, 21, 6, 4}) {
		t.Errorf("after a drill it holds %v", got)
	}
	wantText(t, "production, after a drill", verify(t, self, Latest, key), "revision 6 from s3://b")
	wantText(t, "the drill", verify(t, drill, Latest, key), "revision 22 from s3://b")

	// The folder's copy is whole, and must not stand in.
	for _, size := range []int64{must(os.Stat(object(newest.Name))).Size() - 1, 20} {
		must(0, os.Truncate(object(newest.Name), size))
		wantText(t, "an object that is cut off", verify(t, self, Latest, key), "cut off or damaged")
	}
}

func TestARestoreTakesAnotherCopyOfADamagedBackup(t *testing.T) {
	self, text := master(t)
	bucket, key := withBucket(t, self), must(ParseRecoveryKey([]byte(text)))
	e := upload(t, self, 3, time.Now())
	must(0, os.Truncate(filepath.Join(bucket, e.Name+archiveSuffix), 2000))
	if o := must(must(ListWithKey(t.Context(), self, key)).Open(t.Context(), self, Latest, key, t.TempDir())); o.Place != "master-1" {
		t.Errorf("%+v", o)
	}
}

// The objects in testdata were written by that release's own code: two backups of an incarnation, and one of the
// incarnation that it was restored from.
func TestBackupsOfTheFirstRelease(t *testing.T) {
	stored := os.DirFS("testdata/3aefd0c")
	key, objects := must(ParseRecoveryKey(must(fs.ReadFile(stored, "recovery.key")))), must(fs.Glob(stored, "*.age"))
	m := must(unpack(bytes.NewReader(must(fs.ReadFile(stored, objects[2]))), key, ""))
	self := state.Self{Root: state.Root(t.TempDir()), Host: state.Host{Role: spec.Master, ID: 1, Incarnation: m.Incarnation}}
	self = must(self.With(state.Config{Generation: 1, Cluster: m.Cluster, Secrets: string(must(m.OpenSecrets(key)))}))
	// An object holds the folder's two files as they were.
	must(0, os.MkdirAll(folder(self), 0o700))
	for _, object := range objects {
		expanded := must(zstd.NewReader(must(age.Decrypt(bytes.NewReader(must(fs.ReadFile(stored, object))), key...))))
		archive := tar.NewReader(expanded)
		for range 2 {
			name := must(archive.Next()).Name
			must(0, os.WriteFile(filepath.Join(folder(self), name), must(io.ReadAll(archive)), 0o600))
		}
		expanded.Close()
	}
	if c := must(List(t.Context(), self)); len(c.Copies) != 3 || len(wanted(self, c.Copies)) != 3 {
		t.Errorf("it lists %+v", c)
	}
	wantText(t, "the folder", verify(t, self, Latest, nil), "revision 9 from master-1")
	wantText(t, "the folder, by name", verify(t, self, "20261201", nil), "revision 3 from master-1")

	bucket := withBucket(t, self)
	must(0, os.CopyFS(bucket, stored))
	renamed := strings.Replace(objects[1], "_6_", "_60_", 1)
	must(0, os.Link(filepath.Join(bucket, objects[1]), filepath.Join(bucket, renamed)))
	for _, suffix := range []string{snapshotSuffix, manifestSuffix} {
		path := filepath.Join(folder(self), strings.TrimSuffix(objects[1], archiveSuffix)+suffix)
		must(0, os.Link(path, strings.Replace(path, "_scheduled_6_", "_scheduled_70_", 1)))
	}
	wantText(t, "the bucket", verify(t, self, Latest, key), "revision 9 from s3://b")
	wantText(t, "a renamed object", verify(t, self, "_60_", key), "it was renamed")
	wantText(t, "renamed files", verify(t, self, "_70_", nil), "it was renamed")

	opened := must(must(must(StoreOf(self)).Catalog(t.Context(), key)).Open(t.Context(), state.Self{}, Latest, key, t.TempDir()))
	const peer = "https://192.0.2.1:2380"
	data := filepath.Join(t.TempDir(), "data")
	must(0, snapshot.Restore(t.Context(), opened.Path, data, snapshot.Target{Name: "m", PeerURL: peer, InitialCluster: "m=" + peer, Token: "t", Revision: 100}))
	if restored := snapshottest.Open(t, snapshot.Database(data)); opened.Name+archiveSuffix != objects[2] || restored.KV.Rev() != 100 {
		t.Errorf("without a cluster, latest is %s, and restores to revision %d", opened.Name, restored.KV.Rev())
	}

	// They make way for this release's, which their names can't push out.
	self.Cluster.Backup.Keep = 2
	upload(t, self, 10, time.Now())
	upload(t, self, 11, time.Now())
	if got := revisionsIn(t, self); !slices.Equal(got, []int64{11, 10, 3}) {
		t.Errorf("after pruning the bucket holds %v", got)
	}
}

func TestOnlyAFailedUploadIsRetriedWithTheSameSnapshot(t *testing.T) {
	self, _ := master(t)
	withBucket(t, self)
	self.Secrets.S3 = pki.AccessKey{}
	e := backUp(t, self, 2, time.Now())
	_, err := distribute(t.Context(), self, e)
	if again := unsent(self, Record{Failure: failureOf(self, err)}); again == nil || again.Name != e.Name {
		t.Errorf("after %v it offers %v", err, again)
	}
	if again := unsent(self, Record{Failure: failureOf(self, errDiffers)}); again != nil {
		t.Errorf("%s would hide that the members disagree", again.Name)
	}
}
