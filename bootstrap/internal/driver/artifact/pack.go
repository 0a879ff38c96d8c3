package artifact

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"
	"path/filepath"
	"sync"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/images/archive"
	"example.com/bootstrap/images/bundle"
	"example.com/bootstrap/images/fetch"
)

// PackOptions says what goes into a bundle and where it is to be had.
type PackOptions struct {
	Cluster *spec.Cluster
	Arch    string
	// NetworkManifest is nil if the cluster has none. NetworkImages are the images that it runs.
	NetworkManifest []byte
	NetworkImages   []string

	// An image is taken from the first of Archives, Engine, SelfRoot and Client that has it.
	Archives []string
	// Engine, if set, exports an image of a local engine, or returns archive.ErrNoImage.
	Engine Exporter
	// SelfRoot holds the running bootstrap image's files, if it runs from one.
	SelfRoot string
	// Client is nil where the network is not to be used.
	Client *fetch.Client

	// Binaries is a directory with kubeadm, kubelet and kubectl. Empty means a download.
	Binaries string
	Runtime  Runtime

	// ScratchDir takes unpacked archives and downloads.
	ScratchDir string
	Logf       func(string, ...any)
}

// Exporter returns an archive that holds the image ref.
type Exporter func(ctx context.Context, ref, arch string) (io.ReadCloser, error)

// Pack is a bundle's content, found and laid out, with its sources open.
type Pack struct {
	*bundle.Plan
	opts     PackOptions
	archives []*bundle.Reader
	open     []io.Closer
}

// Gather finds everything that the bundle holds, and reports all that can't be had at once. Layers
// stay in their registries and archives until Save, and so ctx must last until then.
func Gather(ctx context.Context, opts PackOptions) (_ *Pack, err error) {
	p := &Pack{opts: opts}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	for _, path := range opts.Archives {
		r, err := bundle.Open(ctx, path, opts.ScratchDir, path)
		if err != nil {
			return nil, err
		}
		p.archives, p.open = append(p.archives, r), append(p.open, r)
	}
	content := bundle.Content{Architecture: opts.Arch, Kubernetes: opts.Cluster.Kubernetes.Version.String()}
	if content.Images, err = p.images(ctx); err != nil {
		return nil, err
	}
	if content.Files, err = p.files(ctx, content.Images[0].Image); err != nil {
		return nil, err
	}
	p.Plan, err = content.Plan()
	return p, err
}

// Close releases the sources, all of which were only read or have no name.
func (p *Pack) Close() {
	for _, c := range p.open {
		_ = c.Close()
	}
}

func (p *Pack) scratch() (*os.File, error) {
	f, err := archive.Scratch(p.opts.ScratchDir)
	if err == nil {
		p.open = append(p.open, f)
	}
	return f, err
}

// Save writes the bundle to path, which is untouched unless all goes well, and returns its SHA-256
// in hex. It tells progress how many bytes are written so far.
func (p *Pack) Save(ctx context.Context, path string, progress func(done int64)) (string, error) {
	out := &summing{sum: sha256.New(), report: progress}
	var cause error
	err := atomicfile.FillUncached(path, 0o644, func(w io.Writer) error {
		out.file = w
		cause = p.Write(ctx, out)
		return cause
	})
	switch {
	case errors.Is(cause, archive.ErrCorrupt):
		return "", fault.WithHint(cause, "the source is damaged: save or copy it again")
	case cause != nil && !out.failed:
		return "", cause
	case err != nil:
		return "", fault.WithHint(err, "the bundle takes %d MB in %s", p.Size()/1e6+1, filepath.Dir(path))
	}
	return hex.EncodeToString(out.sum.Sum(nil)), nil
}

// summing writes to a file, and meanwhile hashes the same bytes on another core.
type summing struct {
	file   io.Writer
	failed bool
	sum    hash.Hash
	done   int64
	report func(int64)
}

func (s *summing) Write(p []byte) (int, error) {
	var hashing sync.WaitGroup
	hashing.Go(func() { s.sum.Write(p) })
	n, err := s.file.Write(p)
	hashing.Wait()
	s.done, s.failed = s.done+int64(n), err != nil
	s.report(s.done)
	return n, err
}
