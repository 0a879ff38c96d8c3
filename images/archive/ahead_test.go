package archive_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"example.com/bootstrap/images/archive"
	at "example.com/bootstrap/images/archive/archivetest"
)

func TestALargeBlobIsCopiedWholeOrFails(t *testing.T) {
	data := make([]byte, 9<<20+17)
	_, err := rand.NewChaCha8([32]byte{}).Read(data)
	at.Check(t, err)
	blob := archive.Bytes(data)
	var got bytes.Buffer
	at.Check(t, errors.Join(blob.Verify(t.Context()), blob.Checked().CopyTo(t.Context(), &got)))
	if !bytes.Equal(got.Bytes(), data) {
		t.Error("the copy differs")
	}

	r, closed := io.Pipe()
	at.Check(t, r.Close())
	if err := blob.CopyTo(t.Context(), closed); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a failing writer gave %v", err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := blob.CopyTo(ended, io.Discard); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled copy gave %v", err)
	}

	data[5<<20] ^= 1
	got.Reset()
	if err := blob.Checked().CopyTo(t.Context(), &got); !errors.Is(err, archive.ErrCorrupt) || got.Len() == len(data) {
		t.Errorf("damaged content gave %d bytes and %v", got.Len(), err)
	}
	at.Refused(t, blob.Verify(t.Context()), "corrupt")
}
