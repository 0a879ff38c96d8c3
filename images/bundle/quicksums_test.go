package bundle

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"

	"example.com/bootstrap/images/archive"
	at "example.com/bootstrap/images/archive/archivetest"
)

func opened(t *testing.T, path string) *Reader {
	r, err := Open(t.Context(), path, "", "the bundle")
	at.Check(t, err)
	t.Cleanup(func() { at.Check(t, r.Close()) })
	return r
}

func checkAll(t *testing.T, r *Reader) error {
	return r.Check(t.Context(), "amd64", []string{pause, etcd, "bootstrap"}, r.Files(Node))
}

func TestEveryBlobHasAQuickSum(t *testing.T) {
	entries := at.Entries(t, written(t, sample(t)))
	var want strings.Builder
	for pair := range slices.Chunk(entries, 2) {
		if strings.HasPrefix(pair[0], "blobs/") {
			fmt.Fprintf(&want, "%016x  %s\n", xxhash.Sum64String(pair[1]), pair[0])
		}
	}
	if last := entries[len(entries)-2:]; last[0] != "blobs.xxh64" || last[1] != want.String() {
		t.Errorf("the last entry is %q, want the list\n%s", last, &want)
	}
}

func TestDigestsJudgeWhatFailsItsQuickSum(t *testing.T) {
	for name, change := range map[string]func(list string) string{
		"as written": func(list string) string { return list },
		"empty":      func(string) string { return "" },
		"wrong":      func(list string) string { return strings.ReplaceAll(list, "\n", "\nf") },
		"no list":    func(string) string { return "\x00  \n  ..\n" },
	} {
		t.Run(name, func(t *testing.T) {
			entries := at.Entries(t, written(t, sample(t)))
			entries[len(entries)-1] = change(entries[len(entries)-1])
			data := at.Tar(t, entries...)
			at.Check(t, checkAll(t, opened(t, at.File(t, data))))
			at.Refused(t, checkAll(t, opened(t, at.File(t, at.Damage(t, data, "etcd program")))), etcd, "layer 2", "hashes to")
			at.Refused(t, checkAll(t, opened(t, at.File(t, at.Damage(t, data, "kubeadm program")))), "kubeadm: corrupt")
		})
	}
}

func TestOnlyVerifyComputesTheDigestOfWhatMatchesItsQuickSum(t *testing.T) {
	c := sample(t)
	c.Files[0].Digest = archive.Bytes([]byte("other content")).Digest
	r := opened(t, at.File(t, written(t, c)))
	at.Check(t, checkAll(t, r))
	at.Refused(t, r.Verify(t.Context(), "amd64"), "kubeadm: corrupt")
}

func TestAFileThatIsWrittenAfterItsCheckIsRefused(t *testing.T) {
	released, err := os.ReadFile(golden)
	at.Check(t, err)
	for _, data := range [][]byte{written(t, sample(t)), released} {
		path := at.File(t, data)
		// A file's time may be too coarse to tell two writes of one test apart.
		at.Check(t, os.Chtimes(path, time.Time{}, time.Unix(1, 0)))
		r := opened(t, path)
		at.Check(t, checkAll(t, r))
		kubeadm, err := r.Content(r.Files(Node)[0])
		at.Check(t, err)

		at.Check(t, os.Link(path, path+".kept"))
		at.Check(t, kubeadm.CopyTo(t.Context(), io.Discard))

		begun, err := kubeadm.Open(t.Context())
		at.Check(t, err)
		at.Check(t, os.WriteFile(path, at.Damage(t, data, "kubeadm program"), 0o644))
		if got, err := io.ReadAll(begun); len(got) > 0 || !errors.Is(err, archive.ErrCorrupt) {
			t.Errorf("a read that had begun gave %q, %v", got, err)
		}
		var got bytes.Buffer
		if err := kubeadm.CopyTo(t.Context(), &got); got.Len() > 0 || !errors.Is(err, archive.ErrCorrupt) {
			t.Errorf("a later read gave %q, %v", &got, err)
		}
		at.Refused(t, checkAll(t, r), "kubeadm: corrupt")
	}
}
