package snapshot

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/pkg/v3/traceutil"

	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot/snapshottest"
)

// etcd32 is a database that etcd 3.2.21 saved, without its hash. It has a branch, a value that spans pages, a lease,
// deletions, a compaction and a list of free pages.
func etcd32() []byte {
	whole := must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(must(os.ReadFile("testdata/etcd-3.2.21.db.gz")))))))
	return whole[:len(whole)-sha256.Size]
}

// rewriteHeaders changes both, and gives them their checksums.
func rewriteHeaders(data []byte, change func(*header)) {
	h := must(lastCommit(bytes.NewReader(data)))
	pageSize := int(h.PageSize)
	change(&h)
	for _, at := range []int{0, pageSize} {
		encoded := must(binary.Append(nil, native, h))
		sum := fnv.New64a()
		must(sum.Write(encoded[pageHeader : len(encoded)-8]))
		native.PutUint64(encoded[len(encoded)-8:], sum.Sum64())
		copy(data[at+pageHeader:], encoded[pageHeader:])
	}
}

// openEveryWay gives a database to all that reads one, and returns what Verify and Restore said. A member hashes
// whatever its disk gives it, so the snapshot has a good hash.
func openEveryWay(t *testing.T, data []byte) (verified, restored error) {
	dir, sum := t.TempDir(), sha256.Sum256(data)
	must(0, os.MkdirAll(filepath.Dir(Database(dir)), 0o700))
	must(0, os.WriteFile(Database(dir), data, 0o600))
	must(0, os.WriteFile(dir+"/snapshot.db", slices.Concat(data, sum[:]), 0o600))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _ = Revision(Database(dir))
	_, _ = ClientURLs(dir)
	_ = Changes(t.Context(), Database(dir), 0, func(Change, []byte) {})
	_, verified = Inspect(t.Context(), dir+"/snapshot.db", ignore)
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 8<<20+20*uint64(len(data)) {
		t.Errorf("%d bytes took %d of memory", len(data), after.TotalAlloc-before.TotalAlloc)
	}
	const peer = "https://192.0.2.1:2380"
	return verified, Restore(t.Context(), dir+"/snapshot.db", dir+"/restored", Target{Name: "m", PeerURL: peer, InitialCluster: "m=" + peer, Token: "t", Revision: 1 << 30})
}

func TestEachKindOfDamageIsNamed(t *testing.T) {
	good := etcd32()
	h := must(lastCommit(bytes.NewReader(good)))
	d := &database{header: h, file: bytes.NewReader(good), claimed: make([]byte, h.Pages)}
	branch := must(d.page(native.Uint64(must(d.buckets())["key"]), nil))
	at := func(id uint64) int { return int(id) * int(h.PageSize) }
	root, branchAt, leaf := at(h.Root), at(branch.id()), at(branch.child(0))
	lastChild := branchAt + pageHeader + (branch.count()-1)*element + 8
	put := func(at int, value any) func([]byte) []byte {
		return func(data []byte) []byte { must(binary.Encode(data[at:], native, value)); return data }
	}
	headers := func(change func(*header)) func([]byte) []byte {
		return func(data []byte) []byte { rewriteHeaders(data, change); return data }
	}
	replace := func(old, with string) func([]byte) []byte {
		return func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(old), []byte(with)) }
	}
	if verified, restored := openEveryWay(t, good); verified != nil || restored != nil || branch.kind() != branchPage || h.Freelist == noFreelist {
		t.Fatalf("the sound database: %v, %v", verified, restored)
	}
	for name, c := range map[string]struct {
		damage func([]byte) []byte
		says   string
	}{
		"a branch that points to itself":   {put(lastChild, branch.id()), "used twice"},
		"a branch that points to the root": {put(lastChild, h.Root), "used twice"},
		"a child past the end":             {put(lastChild, uint64(1<<50)), "outside"},
		"a child that is a header":         {put(lastChild, uint64(1)), "outside"},
		"a child of another's keys":        {put(lastChild, branch.child(0)), "out of order"},
		"a page with another's id":         {put(leaf, uint64(1<<40)), "calls itself"},
		"a page of no kind":                {put(leaf+8, uint16(0)), "table of page"},
		"a wild count":                     {put(leaf+10, uint16(0xFFFF)), "table of page"},
		"a branch without children":        {put(branchAt+10, uint16(0)), "does not fit"},
		"a wild overflow":                  {put(leaf+12, uint32(0xFFFFFFFF)), "outside"},
		"a wild offset":                    {put(leaf+pageHeader+4, uint32(1<<31)), "table of page"},
		"a wild key length":                {put(leaf+pageHeader+8, uint32(1<<31)), "table of page"},
		"a wild value length":              {put(leaf+pageHeader+12, uint32(1<<31)), "table of page"},
		"a record that is a bucket":        {put(leaf+pageHeader, uint32(1)), "wrong kind"},
		"a bucket that is a record":        {put(root+pageHeader, uint32(0)), "wrong kind"},
		"a wild count of free pages":       {put(at(h.Freelist)+10, [7]uint16{0xFFFF, 0, 0, 0, 0, 0, 0x7FFF}), "free pages"},
		"a used page that is free":         {put(at(h.Freelist)+pageHeader, branch.id()), "used twice"},
		"a flipped header":                 {put(int(h.PageSize)+pageHeader+16, uint64(3)), "header"},
		"a wild number of pages":           {headers(func(h *header) { h.Pages = 1 << 39 }), "cut off"},
		"a wild root":                      {headers(func(h *header) { h.Root = 1 << 62 }), "outside"},
		"a cut":                            {func(data []byte) []byte { return data[:len(data)/2/sector*sector] }, "cut off"},
		"a bucket that a restore needs":    {replace("members_removed", "members_removex"), "no bucket"},
		"a version that is none":           {replace("3.2.0", "3.x.0"), "cluster version"},
	} {
		verified, restored := openEveryWay(t, c.damage(slices.Clone(good)))
		if !strings.Contains(fmt.Sprint(verified), c.says) || !strings.Contains(fmt.Sprint(restored), c.says) {
			t.Errorf("%s: %v, and %v; want %q", name, verified, restored, c.says)
		}
	}
}

func TestAPipeIsNoSnapshot(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	must(0, syscall.Mkfifo(pipe, 0o600))
	if _, err := Inspect(t.Context(), pipe, ignore); !errors.Is(err, errNoDatabase) {
		t.Error(err)
	}
}

// The reader is stricter than bbolt, so it has to be shown all that bbolt really writes.
func TestNoSoundDatabaseIsRefused(t *testing.T) {
	d, random, live := snapshottest.Open(t, filepath.Join(t.TempDir(), "db")), rand.New(rand.NewPCG(5, 6)), map[string]bool{}
	for round := range 40 {
		var pairs []string
		for range random.IntN(1500) {
			key, size := fmt.Sprint(random.IntN(2000)), []int{0, 0, 0, 1, 40, 300, 4000 + random.IntN(100), 9000}[random.IntN(8)]
			if pairs, live[key] = append(pairs, key, strings.Repeat("x", size)), true; size == 0 {
				delete(live, key)
			}
		}
		d.Put(pairs...)
		if done, err := d.KV.Compact(traceutil.TODO(), d.KV.Rev()-int64(random.IntN(500))); err == nil {
			<-done
		}
		if round%10 == 9 {
			must(0, d.Backend.Defrag())
		}
		d.KV.Commit()
		if found, err := scan(t.Context(), d.Path, ignore); err != nil || found.Keys != len(live) || found.Revision != d.KV.Rev() {
			t.Fatalf("round %d: %+v, %v; want %d keys at %d", round, found, err, len(live), d.KV.Rev())
		}
	}
}

// FuzzDatabase writes bytes over a real database at two places. Whatever passes as sound must pass bbolt's own
// check, and restore.
func FuzzDatabase(f *testing.F) {
	listed := etcd32()
	unlisted := slices.Clone(listed)
	rewriteHeaders(unlisted, func(h *header) { h.Freelist = noFreelist })
	const pageSize = 4096
	for page := range len(listed) / pageSize {
		f.Add(page%2 == 0, uint8(page), uint16(pageHeader+8), []byte{byte(page)}, uint8(0), uint16(0), []byte{}, uint16(0))
	}
	f.Fuzz(func(t *testing.T, freelist bool, page1 uint8, at1 uint16, bytes1 []byte, page2 uint8, at2 uint16, bytes2 []byte, cut uint16) {
		data := slices.Clone(map[bool][]byte{true: listed, false: unlisted}[freelist])
		copy(data[(int(page1)*pageSize+int(at1)%pageSize)%len(data):], bytes1)
		copy(data[(int(page2)*pageSize+int(at2)%pageSize)%len(data):], bytes2)
		data = data[:len(data)-int(cut)%len(data)]
		verified, restored := openEveryWay(t, data)
		if verified != nil {
			return
		} else if restored != nil {
			t.Fatalf("it passes, and does not restore: %v", restored)
		}
		path := filepath.Join(t.TempDir(), "db")
		must(0, os.WriteFile(path, data, 0o600))
		db := must(bolt.Open(path, 0o400, &bolt.Options{ReadOnly: true}))
		defer db.Close()
		must(0, db.View(func(tx *bolt.Tx) error {
			for flaw := range tx.Check() {
				t.Errorf("it passes, and bbolt says: %v", flaw)
			}
			return nil
		}))
	})
}
