package parts

import (
	"archive/tar"
	"context"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"example.com/bootstrap/images"
)

// TestImage is a static busybox for test pods: sh, httpd, wget, nslookup, sleep and the like.
const TestImage = "lab.test/busybox:1"

// recipeVersion is an input of every image. Raise it when a recipe in this file changes.
const recipeVersion = "2"

// recipe describes an image.
type recipe struct {
	// part names the cache entry, and ref the image.
	part, ref string
	// inputs are cached paths, which hold their own inputs' key.
	inputs []string
	layers []func() (v1.Layer, error)
	config v1.Config
}

// archive returns the image as a file that Docker, containerd and `bundle create --from` read.
func (s *Store) archive(ctx context.Context, r recipe) (string, error) {
	dir, err := s.cached(ctx, "image-"+r.part, append([]string{recipeVersion, r.ref}, r.inputs...), func(dir string) error {
		r.config.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
		image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
		image, err := mutate.ConfigFile(image, &v1.ConfigFile{
			OS: "linux", Architecture: s.Arch, Config: r.config, RootFS: v1.RootFS{Type: "layers"},
		})
		if err != nil {
			return err
		}
		for _, build := range r.layers {
			layer, err := build()
			if err != nil {
				return err
			}
			if image, err = mutate.AppendLayers(image, layer); err != nil {
				return err
			}
		}
		return writeArchive(dir, r.ref, image)
	})
	return filepath.Join(dir, archiveName), err
}

const archiveName = "image.tar"

func writeArchive(dir, ref string, image v1.Image) error {
	return create(filepath.Join(dir, archiveName), 0o644, func(w io.Writer) error {
		return images.WriteArchive(w, map[string]v1.Image{ref: image})
	})
}

// programLayer puts programs from dir in the image's directory dest.
func programLayer(dir, dest string, names ...string) func() (v1.Layer, error) {
	return func() (v1.Layer, error) {
		files := make([]images.File, len(names))
		for i, name := range names {
			files[i] = images.File{Path: dest + "/" + name, Source: filepath.Join(dir, name), Mode: 0o755}
		}
		return images.Layer(files)
	}
}

// pickedLayer takes files from the hosts' root file system. Edit may be nil.
func pickedLayer(rootfs string, edit func(tree), patterns ...string) func() (v1.Layer, error) {
	return func() (v1.Layer, error) {
		file, err := os.Open(rootfs)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		all, err := index(file)
		if err != nil {
			return nil, err
		}
		picked, err := all.pick(patterns...)
		if err != nil {
			return nil, err
		}
		if edit != nil {
			edit(picked)
		}
		return picked.layer()
	}
}

// baseLayer is the C library, which conda-forge's programs link. All images share it.
func baseLayer(rootfs string) func() (v1.Layer, error) {
	const lib = "/usr/lib/*-linux-gnu/"
	return pickedLayer(rootfs, nil, "/tmp", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/lib",
		lib+"libc.so.6", lib+"libresolv.so.2", lib+"libpthread.so.0", lib+"libdl.so.2")
}

// TestImageArchive returns an archive of TestImage.
func (s *Store) TestImageArchive(ctx context.Context) (string, error) {
	rootfs, err := s.RootFS(ctx)
	if err != nil {
		return "", err
	}
	applets := func(t tree) {
		for _, name := range []string{
			"sh", "httpd", "wget", "nslookup", "nc", "ping", "ip", "sleep", "hostname", "cat", "echo", "ls",
			"mkdir", "grep", "env", "true", "false", "timeout",
		} {
			t.add("/usr/bin/"+name, tar.Header{Typeflag: tar.TypeSymlink, Linkname: "busybox", Mode: 0o777}, nil)
		}
	}
	return s.archive(ctx, recipe{
		part: "busybox", ref: TestImage, inputs: []string{rootfs}, config: v1.Config{Cmd: []string{"sh"}},
		layers: []func() (v1.Layer, error){pickedLayer(rootfs, applets, "/usr/bin/busybox", "/bin", "/tmp", "/etc/passwd")},
	})
}

// EtcdImageArchive returns an archive of a built etcd image named ref.
func (s *Store) EtcdImageArchive(ctx context.Context, version, ref string) (string, error) {
	rootfs, err := s.RootFS(ctx)
	if err != nil {
		return "", err
	}
	bin, err := s.etcd(ctx, version, "linux")
	if err != nil {
		return "", err
	}
	return s.archive(ctx, recipe{
		part: "etcd", ref: ref, inputs: []string{rootfs, bin}, config: v1.Config{Cmd: []string{"/usr/local/bin/etcd"}},
		layers: []func() (v1.Layer, error){baseLayer(rootfs), programLayer(bin, "/usr/local/bin", "etcd", "etcdctl")},
	})
}

// kubernetesArchives returns built images under all the names that kubeadm uses, but for etcd's.
func (s *Store) kubernetesArchives(ctx context.Context, release images.Release) ([]string, error) {
	rootfs, err := s.RootFS(ctx)
	if err != nil {
		return nil, err
	}
	bin, err := s.Kubernetes(ctx, release.Kubernetes)
	if err != nil {
		return nil, err
	}
	pause, err := s.Own(ctx, "pause")
	if err != nil {
		return nil, err
	}
	dns, err := s.CoreDNS(ctx, release.CoreDNSTag())
	if err != nil {
		return nil, err
	}
	component := func(name, ref string, more ...func() (v1.Layer, error)) recipe {
		return recipe{
			part: name, ref: ref, inputs: []string{rootfs, bin}, config: v1.Config{Cmd: []string{"/usr/local/bin/" + name}},
			layers: append([]func() (v1.Layer, error){baseLayer(rootfs), programLayer(bin, "/usr/local/bin", name)}, more...),
		}
	}
	var archives []string
	for _, r := range []recipe{
		component("kube-apiserver", release.APIServer()),
		component("kube-controller-manager", release.ControllerManager()),
		component("kube-scheduler", release.Scheduler()),
		component("kube-proxy", release.Proxy(), pickedLayer(rootfs, nil, proxyTools...)),
		{
			part: "pause", ref: release.Pause(), inputs: []string{pause},
			layers: []func() (v1.Layer, error){programLayer(pause, "", "pause")},
			config: v1.Config{Entrypoint: []string{"/pause"}, User: "65535:65535"},
		},
		{
			part: "coredns", ref: release.CoreDNS(), inputs: []string{dns},
			layers: []func() (v1.Layer, error){coreDNSLayer(dns)},
			config: v1.Config{Entrypoint: []string{"/coredns"}, User: "65532:65532", WorkingDir: "/"},
		},
	} {
		archive, err := s.archive(ctx, r)
		if err != nil {
			return nil, err
		}
		archives = append(archives, archive)
	}
	return archives, nil
}

// proxyTools are what kube-proxy runs, in any of its modes.
var proxyTools = []string{
	"/usr/sbin/iptables", "/usr/sbin/iptables-save", "/usr/sbin/iptables-restore",
	"/usr/sbin/ip6tables", "/usr/sbin/ip6tables-save", "/usr/sbin/ip6tables-restore",
	"/usr/lib/*-linux-gnu/xtables/*", "/usr/sbin/nft", "/usr/sbin/ipset", "/usr/sbin/conntrack", "/etc/protocols",
}

// coreDNSLayer marks the program with CAP_NET_BIND_SERVICE, so that it binds port 53 without root.
func coreDNSLayer(dir string) func() (v1.Layer, error) {
	// A vfs_cap_data of revision 2, effective, with bit 10 permitted.
	capability := [20]byte{0: 1, 3: 2, 5: 4}
	return func() (v1.Layer, error) {
		program, err := os.ReadFile(filepath.Join(dir, "coredns"))
		if err != nil {
			return nil, err
		}
		t := tree{}
		t.add("/coredns", tar.Header{
			Typeflag: tar.TypeReg, Mode: 0o755,
			PAXRecords: map[string]string{"SCHILY.xattr.security.capability": string(capability[:])},
		}, program)
		return t.layer()
	}
}
