package bundle

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"
	"time"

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
