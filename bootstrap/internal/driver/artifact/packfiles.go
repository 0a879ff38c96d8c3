package artifact

import (
	"bytes"
	"cmp"
	"context"
	"debug/elf"
	"debug/macho"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/images/archive"
	"example.com/bootstrap/images/bundle"
)

// Runtime says whether and from where a bundle gets containerd and runc.
type Runtime struct {
	// Dir holds the binaries that artifact.RuntimeBinaries names.
	Dir string
	// Download takes the projects' own releases instead, in these versions, from Site.
	Download         bool
	Containerd, Runc string
	// Site is GitHub's address unless set.
	Site string
}

// machines is keyed by the architectures that Kubernetes releases for.
var machines = map[string]elf.Machine{
	"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64, "ppc64le": elf.EM_PPC64, "s390x": elf.EM_S390,
}

// CheckArch refuses an architecture for which there is no Kubernetes.
func CheckArch(arch string) error {
	if _, ok := machines[arch]; !ok {
		return fault.New(fmt.Sprintf("Kubernetes has no release for the architecture %q", arch), "use amd64, arm64, ppc64le or s390x")
	}
	return nil
}

func (p *Pack) files(ctx context.Context, own archive.Image) ([]bundle.FileContent, error) {
	var files []bundle.FileContent
	add := func(name string, purpose bundle.Purpose, get func() (*os.File, error)) error {
		f, err := get()
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if err := p.checkMachine(name, f); err != nil {
			return err
		}
		blob, err := archive.FileBlob(ctx, f)
		files = append(files, bundle.FileContent{Name: name, Purpose: purpose, Blob: blob})
		return err
	}
	err := add("bootstrap", bundle.Bootstrap, func() (*os.File, error) {
		return p.spool(ctx, func(use func(io.Reader) error) error { return own.Extract(ctx, []string{"bootstrap"}, use) })
	})
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"kubeadm", "kubelet", "kubectl"} {
		if content, err := p.earlierBinary(name); err != nil {
			return nil, err
		} else if content.Open != nil {
			files = append(files, bundle.FileContent{Name: name, Purpose: bundle.Node, Blob: content})
		} else if err := add(name, bundle.Node, func() (*os.File, error) { return p.kubernetesBinary(ctx, name) }); err != nil {
			return nil, err
		}
	}
	if p.opts.Runtime.Dir != "" || p.opts.Runtime.Download {
		get := p.runtimeSource(ctx)
		for _, name := range RuntimeBinaries() {
			if err := add(name, bundle.Runtime, func() (*os.File, error) { return get(name) }); err != nil {
				return nil, err
			}
		}
	}
	if p.opts.NetworkManifest != nil {
		files = append(files, bundle.FileContent{Name: "network.yaml", Purpose: bundle.Network, Blob: archive.Bytes(p.opts.NetworkManifest)})
	}
	return files, nil
}

// spool copies what extract hands over to a scratch file.
func (p *Pack) spool(ctx context.Context, extract func(use func(io.Reader) error) error) (*os.File, error) {
	f, err := p.scratch()
	if err != nil {
		return nil, err
	}
	return f, extract(func(r io.Reader) error {
		_, err := archive.Copy(ctx, f, r)
		return err
	})
}

func (p *Pack) openIn(dir, name, hint string) (*os.File, error) {
	f, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return nil, fault.WithHint(err, "%s", hint)
	}
	p.open = append(p.open, f)
	return f, nil
}

func (p *Pack) kubernetesBinary(ctx context.Context, name string) (*os.File, error) {
	version := p.opts.Cluster.Kubernetes.Version
	if p.opts.Binaries != "" {
		f, err := p.openIn(p.opts.Binaries, name, "--binaries names a directory that holds kubeadm, kubelet and kubectl")
		if err != nil {
			return nil, err
		}
		// A binary for another machine can't be run and asked, but its version is in it as text.
		found, err := contains(archive.Cancellable(ctx, f), []byte(version.Tag()))
		if err == nil && !found {
			err = fault.New(fmt.Sprintf("%s is not of Kubernetes %s", f.Name(), version),
				"give that version's binaries, or change kubernetes.version in the cluster file")
		}
		return f, err
	}
	if p.opts.Client == nil {
		return nil, fault.New("it can't be downloaded with --offline", "give --binaries, a directory that holds kubeadm, kubelet and kubectl")
	}
	f, err := p.scratch()
	if err != nil {
		return nil, err
	}
	p.opts.Logf("downloading %s %s", name, version)
	return f, DownloadBinary(ctx, p.opts.Client, p.opts.Cluster, name, p.opts.Arch, f)
}

// earlierBinary takes name from the first of the archives that is a bundle of the same version and
// architecture. It returns the zero Blob if there is none, or if the options name a directory.
func (p *Pack) earlierBinary(name string) (archive.Blob, error) {
	if p.opts.Binaries != "" {
		return archive.Blob{}, nil
	}
	for _, source := range p.archives {
		for _, f := range source.Files(bundle.Node) {
			if m := source.Manifest; f.Name == name && m.Architecture == p.opts.Arch && m.Kubernetes == p.opts.Cluster.Kubernetes.Version.String() {
				return source.Content(f)
			}
		}
	}
	return archive.Blob{}, nil
}

func contains(r io.Reader, text []byte) (bool, error) {
	buf := make([]byte, len(text)+1<<20)
	for kept := 0; ; kept = copy(buf, buf[len(buf)-len(text):]) {
		n, err := io.ReadFull(r, buf[kept:])
		switch {
		case bytes.Contains(buf[:kept+n], text):
			return true, nil
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return false, nil
		case err != nil:
			return false, err
		}
	}
}

// checkMachine refuses a binary that is evidently for another machine than the bundle.
func (p *Pack) checkMachine(name string, f *os.File) error {
	hint := "give the one for linux/" + p.opts.Arch + ", or change --arch"
	if binary, err := elf.NewFile(f); err == nil && binary.Machine != machines[p.opts.Arch] {
		return fault.New(fmt.Sprintf("%s is built for %s, not for %s", name, strings.TrimPrefix(binary.Machine.String(), "EM_"), p.opts.Arch), hint)
	}
	if _, err := macho.NewFile(f); err == nil {
		return fault.New(name+" is built for macOS", hint)
	}
	return nil
}

// runtimeSource returns the function that gets each of the runtime's binaries.
func (p *Pack) runtimeSource(ctx context.Context) func(name string) (*os.File, error) {
	r := p.opts.Runtime
	site := cmp.Or(r.Site, "https://github.com")
	var release archive.Blob
	return func(name string) (*os.File, error) {
		if r.Dir != "" {
			return p.openIn(r.Dir, name, "--runtime names a directory that holds "+strings.Join(RuntimeBinaries(), ", "))
		}
		if name == "runc" {
			folder := site + "/opencontainers/runc/releases/download/v" + strings.TrimPrefix(r.Runc, "v")
			return p.download(ctx, folder, "runc."+p.opts.Arch, "runc.sha256sum")
		}
		if release.Open == nil {
			// The static build runs whatever the host's C library is.
			version := strings.TrimPrefix(r.Containerd, "v")
			file := fmt.Sprintf("containerd-static-%s-linux-%s.tar.gz", version, p.opts.Arch)
			f, err := p.download(ctx, site+"/containerd/containerd/releases/download/v"+version, file, file+".sha256sum")
			if err != nil {
				return nil, err
			}
			if release, err = archive.FileBlob(ctx, f); err != nil {
				return nil, err
			}
		}
		return p.spool(ctx, func(use func(io.Reader) error) error { return archive.ExtractTar(ctx, release, "bin/"+name, use) })
	}
}

func (p *Pack) download(ctx context.Context, folder, file, checksums string) (*os.File, error) {
	if p.opts.Client == nil {
		return nil, fault.New("it can't be downloaded with --offline", "give the runtime's binaries with --runtime")
	}
	p.opts.Logf("downloading %s", file)
	sum, err := p.opts.Client.Checksum(ctx, folder+"/"+checksums, file)
	if err != nil {
		return nil, fault.WithHint(err, "check the network, --containerd-version and --runc-version; or give the binaries with --runtime")
	}
	f, err := p.scratch()
	if err != nil {
		return nil, err
	}
	return f, p.opts.Client.Download(ctx, folder+"/"+file, sum, f)
}
