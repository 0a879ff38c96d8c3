package recovery

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/internal/cluster/restore"
	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot"
	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot/snapshottest"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// firstMaster is the first of three masters that are all in inc.
func firstMaster(t *testing.T, inc *state.Incarnation) state.Self {
	c, _, err := spec.Parse("cluster.yaml", []byte("masters: [{id: 1, address: 192.0.2.1}, {id: 2, address: 192.0.2.2}, {id: 3, address: 192.0.2.3}]"))
	secrets := new(pki.Secrets)
	must(secrets.Fill("test", must(c, err).PKI, time.Now()))
	self := state.Self{Root: state.Root(t.TempDir()), Host: state.Host{Role: spec.Master, ID: 1, Incarnation: inc, Joined: inc != nil}}
	return must(self.With(must(state.NewConfig(1, c, secrets))))
}

func TestAHostFollowsOnlyASuccessor(t *testing.T) {
	own := &state.Incarnation{ID: "aa"}
	self := firstMaster(t, own)
	f := NewFollower(self.Root, slog.New(slog.DiscardHandler))
	file := snapshottest.Of(t, "a", "b")
	restored := func(id string, lineage ...string) *state.Incarnation {
		return &state.Incarnation{ID: id, Lineage: lineage, Founders: []state.Founder{{ID: 1, PeerURL: "https://192.0.2.1:2380"}}, Restore: &state.Restore{Digest: must(snapshot.Digest(file))}}
	}
	stage := func(inc *state.Incarnation) {
		must(0, os.MkdirAll(filepath.Dir(restore.OfferPath(self.Root, inc.ID)), 0o700))
		must(0, os.Symlink(file, restore.OfferPath(self.Root, inc.ID)))
		must(0, Stage(t.Context(), self, restore.Order{Incarnation: inc, From: peers.All(self.Cluster)[0]}))
	}
	follows := func(want string) {
		t.Helper()
		if got := must(self.Root.Following()).Name(); got != want {
			t.Fatalf("it follows %q, want %q", got, want)
		}
	}
	for _, inc := range []*state.Incarnation{nil, {ID: "bb"}, restored("bb", "ff"), restored("../bb", "aa")} {
		must(0, f.Learn(self, inc))
		follows("")
	}
	first, second := restored("bb", "aa"), restored("cc", "aa")
	stage(first)
	stage(second)
	if err := f.Commit(self, first); !strings.Contains(fmt.Sprint(err), "another restore") {
		t.Fatalf("the restore that lost the race: %v", err)
	}
	must(0, f.Commit(self, second))
	must(0, f.Learn(self, first))
	follows("cc")
	if stage(restored("dd", "aa", "cc")); !isStaged(self, "cc") {
		t.Fatal("a later staging deleted the data that the host is committed to")
	}
	must(0, f.Learn(self, restored("dd", "aa", "cc")))
	follows("dd")
}

func TestAMemberStagesItsOwnCopyOnlyIfThatIsWhole(t *testing.T) {
	self, file := firstMaster(t, nil), snapshottest.Of(t, "key", "the true value")
	whole, own := must(os.ReadFile(file)), self.Root.Path(self.Cluster.Backup.Dir+"/copy.db")
	inc := &state.Incarnation{ID: "bb", Founders: []state.Founder{{ID: 1, PeerURL: "https://192.0.2.1:2380"}}, Restore: &state.Restore{Digest: must(snapshot.Digest(file))}}
	stage := func() error {
		return Stage(t.Context(), self, restore.Order{Incarnation: inc, From: peers.All(self.Cluster)[0]})
	}
	must(0, atomicfile.Write(own, whole, 0o600))
	if err := stage(); err != nil || !isStaged(self, inc.ID) {
		t.Fatalf("with nothing but its own copy: %v", err)
	}
	must(0, atomicfile.Write(own, bytes.ReplaceAll(whole, []byte("true"), []byte("torn")), 0o600))
	if err := stage(); err == nil || isStaged(self, inc.ID) {
		t.Fatal("it staged a damaged copy")
	}
	must(0, atomicfile.Write(restore.OfferPath(self.Root, inc.ID), whole, 0o600))
	must(0, stage())
	if !bytes.Contains(must(os.ReadFile(snapshot.Database(stagedDir(self, inc.ID)))), []byte("the true value")) {
		t.Error("it did not take the command's snapshot instead")
	}
}
