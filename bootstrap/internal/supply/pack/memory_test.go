//go:build full && linux

package pack

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"example.com/bootstrap/bootstrap/internal/engine"
	"example.com/bootstrap/bootstrap/internal/supply"
	"example.com/bootstrap/images"
	"example.com/bootstrap/internal/archive"
	at "example.com/bootstrap/internal/archive/archivetest"
	"example.com/bootstrap/internal/bundle"
)

// drain is an image store that only counts.
type drain struct {
	engine.Images
	bytes int64
}

func (d *drain) Import(_ context.Context, r io.Reader) (err error) {
	d.bytes, err = io.Copy(io.Discard, r)
	return err
}

// holes writes to a file and leaves out the blocks of zeros, so that the source takes no space.
type holes struct{ *os.File }

func (h holes) Write(p []byte) (int, error) {
	if len(p) > 4096 && !slices.ContainsFunc(p, func(b byte) bool { return b != 0 }) {
		_, err := h.Seek(int64(len(p)), io.SeekCurrent)
		return len(p), err
	}
	return h.File.Write(p)
}

func TestMemoryStaysFlatForFiveGigabytes(t *testing.T) {
	const size, limit = 5e9, 150e6
	ctx, dir := t.Context(), t.TempDir()
	zeros, err := os.Create(filepath.Join(dir, "zeros"))
	at.Check(t, err)
	defer zeros.Close()
	at.Check(t, zeros.Truncate(size))
	big, err := images.Layer([]images.File{{Path: "zeros", Source: zeros.Name(), Mode: 0o644}})
	at.Check(t, err)
	source, err := mutate.AppendLayers(at.V1(t, runtime.GOARCH), big)
	at.Check(t, err)
	image, err := archive.FromV1("m.example/app:1", source)
	at.Check(t, err)
	saved, err := os.Create(filepath.Join(dir, "saved.tar"))
	at.Check(t, err)
	defer saved.Close()
	at.Check(t, archive.Write(ctx, holes{saved}, image))

	o := offline(t, "m.example", runtime.GOARCH)
	o.Archives = append([]string{saved.Name()}, o.Archives...)
	p, err := Gather(ctx, o)
	at.Check(t, err)
	defer p.Close()
	path := filepath.Join(dir, "bundle.tar")
	_, err = p.Save(ctx, path, func(int64) {})
	at.Check(t, err)

	r, err := bundle.Open(ctx, path, dir, path)
	at.Check(t, err)
	defer r.Close()
	at.Check(t, r.Verify(ctx, o.Arch))

	s, err := supply.Open(ctx, supply.Options{Cluster: o.Cluster, Bundle: path, KeepDir: filepath.Join(dir, "keep")})
	at.Check(t, err)
	defer s.Close()
	store := &drain{}
	at.Check(t, s.Check(ctx, []string{image.Name}, nil))
	at.Check(t, s.Image(ctx, store, image.Name))
	at.Check(t, s.Keep(ctx))

	var usage syscall.Rusage
	at.Check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	peak := usage.Maxrss * 1024
	t.Logf("imported %d MB with a peak of %d MB resident", store.bytes/1e6, peak/1e6)
	if store.bytes < size || peak > limit {
		t.Error("that is too little imported, or too much memory")
	}
}
