package snapshot

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot/snapshottest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ignore(*mvccpb.KeyValue) {}

func TestVerifySeesWhatEtcdWouldServe(t *testing.T) {
	path, scratch := snapshottest.Of(t, "a", "old", "b", "gone", "a", "new", "b", "", "c", "kept"), t.TempDir()
	seen := map[string]string{}
	info := must(Verify(t.Context(), path, scratch, func(kv *mvccpb.KeyValue) { seen[string(kv.Key)] += string(kv.Value) }))
	if !maps.Equal(seen, map[string]string{"a": "new", "c": "kept"}) || info.Keys != 2 || info.Revision != 6 || info.Digest != must(Digest(path)) {
		t.Errorf("%v, %+v", seen, info)
	}
	if left := must(os.ReadDir(scratch)); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestEveryCutAndFlipIsRefused(t *testing.T) {
	whole := must(os.ReadFile(snapshottest.Of(t, "a", strings.Repeat("x", 20000))))
	random, path := rand.New(rand.NewPCG(1, 2)), filepath.Join(t.TempDir(), "bad.db")
	bad := [][]byte{nil, []byte("masters: []\n"), whole[:len(whole)-sha256.Size], whole[:8192], whole[:8192+sha256.Size], append(slices.Clone(whole), '\n')}
	for range 50 {
		flipped := slices.Clone(whole)
		flipped[random.IntN(len(whole))] ^= 1 << random.IntN(8)
		bad = append(bad, flipped, whole[:random.IntN(len(whole))])
	}
	for i, data := range bad {
		must(0, os.WriteFile(path, data, 0o600))
		// The hash's error comes before that of any other check.
		if _, err := InspectAnd(t.Context(), path, ignore, func(Info) error { return errors.New("it differs") }); !errors.Is(err, etcd.ErrDamagedSnapshot) && !errors.Is(err, ErrNoHash) && !errors.Is(err, errNoDatabase) {
			t.Errorf("case %d, of %d bytes: %v", i, len(data), err)
		}
	}
}

// A member hashes whatever its disk gives it.
func TestDamageUnderAGoodHashIsRefused(t *testing.T) {
	var pairs []string
	for i := range 300 {
		pairs = append(pairs, fmt.Sprint("key", i), strings.Repeat("x", 200))
	}
	good := snapshottest.Of(t, pairs...)
	whole, path, refused := must(os.ReadFile(good)), filepath.Join(t.TempDir(), "bad.db"), 0
	want := must(Inspect(t.Context(), good, ignore))
	for at := 2 * os.Getpagesize(); at < len(whole)-sha256.Size; at += os.Getpagesize() {
		data := slices.Clone(whole[:len(whole)-sha256.Size])
		clear(data[at:][:os.Getpagesize()])
		sum := sha256.Sum256(data)
		must(0, os.WriteFile(path, append(data, sum[:]...), 0o600))
		// A page that is free may hold anything.
		if info, err := Inspect(t.Context(), path, ignore); err != nil {
			refused++
		} else if info.Keys != want.Keys {
			t.Errorf("without the page at %d, it passes with %d keys of %d", at, info.Keys, want.Keys)
		}
	}
	if refused < 10 {
		t.Errorf("only %d were refused", refused)
	}
}

func TestRestoreStartsAtTheRevisionAndCompactsAllBefore(t *testing.T) {
	for name, path := range map[string]string{"keys": snapshottest.Of(t, "a", "1", "b", "2"), "empty": snapshottest.Of(t)} {
		const peer, revision = "https://192.0.2.1:2380", 1_000_000_007
		dir := filepath.Join(t.TempDir(), "data")
		must(0, Restore(t.Context(), path, dir, Target{Name: "m", PeerURL: peer, InitialCluster: "m=" + peer + ",n=https://192.0.2.2:2380", Token: "t", Revision: revision}))
		if members := must(ClientURLs(dir)); len(members) != 2 || !must(etcd.HasData(dir)) {
			t.Errorf("%s: the members are %v", name, members)
		}
		restored := snapshottest.Open(t, Database(dir))
		if restored.KV.Rev() != revision || restored.KV.FirstRev() != revision {
			t.Errorf("%s: it has the revisions %d to %d", name, restored.KV.FirstRev(), restored.KV.Rev())
		}
	}
}

func TestADatabaseIsReadWhileEtcdHasItOpen(t *testing.T) {
	d, random := snapshottest.Open(t, filepath.Join(t.TempDir(), "db")), rand.New(rand.NewPCG(3, 4))
	// The keys outgrow a bucket that is inline, then a single page, then one level of branches.
	for _, count := range []int{1, 5, 50, 3000} {
		var pairs []string
		for i := range count {
			pairs = append(pairs, fmt.Sprint(count, "/", i), strings.Repeat("x", 1+random.IntN(3*count)))
		}
		d.Put(pairs...)
		copied := filepath.Join(t.TempDir(), "copy.db")
		must(0, Copy(t.Context(), d.Path, copied))
		if got, info := must(Revision(d.Path)), must(Inspect(t.Context(), copied, ignore)); got != d.KV.Rev() || info.Revision != got || int64(info.Keys) != got-1 {
			t.Errorf("etcd is at %d, its file at %d, and its copy is %+v", d.KV.Rev(), got, info)
		}
	}
	if err := view(d.Path, func(*database) error { d.Put("a", "b"); return nil }); !errors.Is(err, ErrChanged) {
		t.Errorf("a write in between: %v", err)
	}
	cut := filepath.Join(t.TempDir(), "cut")
	must(0, os.WriteFile(cut, must(os.ReadFile(d.Path))[:1<<16], 0o600))
	if err := Copy(t.Context(), cut, cut+".db"); err == nil || !strings.Contains(err.Error(), "cut off") {
		t.Errorf("a database that is cut off: %v", err)
	}
}
