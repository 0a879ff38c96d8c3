// Package artifact gets a host its images, binaries and network manifest: from a bundle, from the
// running bootstrap image, or from the network. A host that has a bundle never uses the network.
// It also gathers what a cluster needs into a new bundle.
package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/engine"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/images"
	"example.com/bootstrap/images/archive"
	"example.com/bootstrap/images/bundle"
	"example.com/bootstrap/images/fetch"
)

// Options says what a host may draw on.
type Options struct {
	Cluster *spec.Cluster
	// Bundle is a path or a URL. Empty means the cluster file's, or else the kept one, if any.
	Bundle string
	// KeepDir holds the kept bundle, downloads under way and the records of installed binaries.
	KeepDir string
	// SelfRoot is where the running bootstrap image's files can be read, if it runs from one.
	SelfRoot    string
	Credentials map[string]pki.Credential
	Logf        func(string, ...any)
}

// Supply is a host's source of images and files. It is safe for concurrent use.
type Supply struct {
	opts   Options
	arch   string
	client *fetch.Client
	// bundle is nil on a host that uses the network.
	bundle *bundle.Reader
	// other is set during a trial, on a host that has kept a bundle for the version that bundle lacks.
	other  *bundle.Reader
	origin origin
	self   func() (archive.Image, error)

	mu sync.Mutex
	// kept says that bundle is in KeepDir, and summed that it has matched origin's checksum.
	kept, summed bool
	// download is the path of a fetched bundle that is not kept yet.
	download string
}

// Open finds the host's bundle, if it has one, and reads only its manifest. It changes nothing,
// except that it fetches a bundle given by URL into KeepDir.
func Open(ctx context.Context, opts Options) (*Supply, error) {
	if opts.Logf == nil {
		opts.Logf = func(string, ...any) {}
	}
	s := &Supply{opts: opts, arch: runtime.GOARCH, client: Client(opts.Cluster, opts.Credentials, opts.Logf)}
	s.self = sync.OnceValues(func() (archive.Image, error) { return Self(opts.SelfRoot, opts.Cluster.Image, s.arch) })
	if err := s.openBundle(ctx); err != nil {
		return nil, err
	}
	s.openOther(ctx)
	return s, nil
}

// Self returns the bootstrap image, made of the files under root, under the given name.
func Self(root, name, arch string) (archive.Image, error) {
	image, err := images.Bootstrap(root, arch)
	if err != nil {
		return archive.Image{}, fmt.Errorf("read the running bootstrap image: %w", err)
	}
	return archive.FromV1(name, image)
}

func (s *Supply) bundles() []*bundle.Reader {
	return slices.DeleteFunc([]*bundle.Reader{s.bundle, s.other}, func(b *bundle.Reader) bool { return b == nil })
}

// Close releases the bundles.
func (s *Supply) Close() (err error) {
	for _, b := range s.bundles() {
		err = errors.Join(err, b.Close())
	}
	return err
}

// Bundle returns the host's bundle, or nil on a host that uses the network.
func (s *Supply) Bundle() *bundle.Reader { return s.bundle }

// Check refuses a bundle that is for another version or architecture, or that lacks one of these
// images and binaries or holds it damaged. The names of the runtime's binaries may be among them.
// It reads no other content, and without a bundle it does nothing.
func (s *Supply) Check(ctx context.Context, refs, binaries []string) error {
	if s.bundle == nil {
		return nil
	}
	if err := s.fits(); err != nil {
		return err
	}
	var held []string
	var faults []error
	for _, ref := range refs {
		b, _, err := s.bundled(ctx, ref)
		switch {
		case err == nil && b == s.bundle:
			held = append(held, ref)
		case err == nil:
			// The other bundle's content is checked as it is read.
		case !errors.Is(err, archive.ErrNoImage):
			faults = append(faults, err)
		case !s.isSelf(ref):
			faults = append(faults, s.lacks(err))
		}
	}
	var files []bundle.File
	for _, name := range binaries {
		if b, f := s.file(name); b == s.bundle {
			files = append(files, f)
		} else if b == nil && s.hostsOwn(ctx, name) == "" {
			faults = append(faults, s.lacksBinary(name))
		}
	}
	if err := errors.Join(faults...); err != nil {
		return err
	}
	// The file's checksum takes one core, which leaves the others to the blobs. A wrong one explains any other fault.
	summed := make(chan error, 1)
	go func() { summed <- s.checkSum(ctx) }()
	err := s.bundle.Check(ctx, s.arch, held, append(files, s.bundle.Files(bundle.Network)...))
	return cmp.Or(<-summed, err)
}

// fits refuses a bundle that was made for another architecture or Kubernetes version.
func (s *Supply) fits() error {
	m, want := s.bundle.Manifest, s.opts.Cluster.Kubernetes.Version
	switch {
	case m == nil:
		return nil
	case m.Architecture != s.arch:
		return fault.New(fmt.Sprintf("%s is for %s, and this host is %s", s.bundle.Name, m.Architecture, s.arch),
			"make one with `bootstrap bundle create --arch "+s.arch+"`")
	case want != spec.Version{} && m.Kubernetes != want.String() && m.Kubernetes != s.opts.Cluster.Kubernetes.Committed().String():
		err := s.lacks(fmt.Errorf("%s is for Kubernetes %s, and the cluster is at %s", s.bundle.Name, m.Kubernetes, want))
		// Away from the cluster, a file that names no version would give the same bundle again.
		return fault.WithHint(err, "with kubernetes.version set to %s, %s", want, fault.Hint(err))
	}
	return nil
}

// lacks adds the way out to something that the bundle can't give.
func (s *Supply) lacks(err error) error {
	const remake = "make a bundle from this cluster file with `bootstrap bundle create`"
	if k := s.opts.Cluster.Kubernetes; k.OnTrial() {
		return fault.WithHint(err, "an upgrade is on trial: a worker needs the bundle for Kubernetes %s; a master needs that one as %s, and the one for %s with --bundle",
			k.TrialOf, s.keptPath(), k.Version)
	}
	if s.origin.Source == "" {
		return fault.WithHint(err, "%s and give it to `bootstrap bundle load`; or delete %s, and this host uses the network", remake, s.keptPath())
	}
	return fault.WithHint(err, remake)
}

func (s *Supply) lacksBinary(name string) error {
	return s.lacks(fmt.Errorf("neither %s nor this host has %s %s", s.bundle.Name, name, s.opts.Cluster.Kubernetes.Committed()))
}

func (s *Supply) isSelf(ref string) bool {
	return s.opts.SelfRoot != "" && sameImage(ref, s.opts.Cluster.Image)
}

// Image imports ref into store, which pins it, from wherever it is to be had.
func (s *Supply) Image(ctx context.Context, store engine.Images, ref string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	image, err := s.find(ctx, ref)
	if err != nil {
		return err
	}
	if quick, ok := store.(engine.Unpacker); ok {
		if err := quick.Unpack(ctx, image); err == nil {
			return nil
		} else if !errors.Is(err, errors.ErrUnsupported) {
			return fmt.Errorf("import %s: %w", ref, err)
		}
	}
	r, w := io.Pipe()
	failed := make(chan error, 1)
	go func() {
		defer close(failed)
		err := archive.Write(ctx, w, image)
		if err != nil && ctx.Err() == nil {
			failed <- err
		}
		_ = w.CloseWithError(err)
	}()
	err = store.Import(ctx, r)
	cancel()
	_ = r.Close()
	// A store words a failure of its input poorly, so the source's own account comes first.
	if cause := <-failed; cause != nil {
		return cause
	}
	if err != nil {
		return fmt.Errorf("import %s: %w", ref, err)
	}
	return nil
}

// bundled finds an image, and the bundle that holds it.
func (s *Supply) bundled(ctx context.Context, ref string) (b *bundle.Reader, image archive.Image, err error) {
	for _, b = range s.bundles() {
		if image, err = b.Image(ctx, ref, s.arch); !errors.Is(err, archive.ErrNoImage) {
			break
		}
	}
	return b, image, err
}

func (s *Supply) find(ctx context.Context, ref string) (archive.Image, error) {
	if s.bundle != nil {
		_, image, err := s.bundled(ctx, ref)
		if !errors.Is(err, archive.ErrNoImage) {
			return image, err
		}
		if !s.isSelf(ref) {
			return archive.Image{}, s.lacks(err)
		}
	}
	if s.isSelf(ref) {
		return s.self()
	}
	if IsLocalOnly(ref) {
		return archive.Image{}, errNeverPulled(ref)
	}
	s.opts.Logf("pulling %s", ref)
	return s.client.Image(ctx, ref, s.arch)
}

// ExtraImages lists the network manifest's images and the user's that the bundle holds. A plain
// archive doesn't say what its images are for, so all but the cluster's own count.
func (s *Supply) ExtraImages() []string {
	if s.bundle == nil {
		return nil
	}
	c, r := s.opts.Cluster, Release(s.opts.Cluster)
	own := []string{c.Image, EtcdImage(c), r.APIServer(), r.ControllerManager(), r.Scheduler(), r.Proxy(), r.CoreDNS(), r.Pause()}
	var refs []string
	for _, image := range s.bundle.Images() {
		isOwn := slices.ContainsFunc(own, func(ref string) bool { return sameImage(ref, image.Name) })
		if image.Purpose == bundle.Network || image.Purpose == bundle.Extra && (s.bundle.Manifest != nil || !isOwn) {
			refs = append(refs, image.Name)
		}
	}
	return refs
}

// NetworkManifest returns the manifest that the cluster file names, or nil if it names none. The
// bundle's copy comes first, since that is the one whose images it holds.
func (s *Supply) NetworkManifest(ctx context.Context) ([]byte, error) {
	source := s.opts.Cluster.Network.Manifest
	if source == "" {
		return nil, nil
	}
	if s.bundle == nil {
		return ReadManifest(ctx, s.client, source)
	}
	files := s.bundle.Files(bundle.Network)
	if len(files) == 0 {
		return ReadManifest(ctx, nil, source)
	}
	content, err := s.bundle.Content(files[0])
	if err != nil {
		return nil, err
	}
	data, err := content.ReadAll(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the network manifest from %s: %w", s.bundle.Name, err)
	}
	return data, nil
}
