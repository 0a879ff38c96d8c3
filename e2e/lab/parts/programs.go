package parts

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/mod/semver"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/e2e/lab/internal/tool"
	"example.com/bootstrap/images"
)

// Etcd returns a directory with etcd and etcdctl that run on this machine. Versions before 3.5
// need micromamba.
func (s *Store) Etcd(ctx context.Context, version string) (string, error) {
	return s.etcd(ctx, version, runtime.GOOS)
}

var etcdVersion = regexp.MustCompile(`^3\.(\d+)\.\d+$`)

func (s *Store) etcd(ctx context.Context, version, goos string) (string, error) {
	match := etcdVersion.FindStringSubmatch(version)
	if match == nil {
		return "", fault.New(fmt.Sprintf("%q is not an etcd version", version), "spell it like "+images.DefaultEtcd)
	}
	if minor, err := strconv.Atoi(match[1]); err == nil && minor < 5 {
		return s.conda(ctx, "etcd", version, []string{"etcd"}, []string{"etcd", "etcdctl"})
	}
	const server, client = "go.etcd.io/etcd/server/v3", "go.etcd.io/etcd/etcdctl/v3"
	return s.goTools(ctx, pinned{
		folder: "etcd-3." + match[1], version: version, goos: goos, modules: []string{server, client},
		programs: []program{{"etcd", server}, {"etcdctl", client}},
	})
}

// Etcdutl returns a directory with the etcdutl of the default etcd, for Linux. The lab's etcd image lacks it.
func (s *Store) Etcdutl(ctx context.Context) (string, error) {
	const module = "go.etcd.io/etcd/etcdutl/v3"
	return s.goTools(ctx, pinned{
		folder: "etcdutl", version: images.DefaultEtcd, goos: "linux", modules: []string{module}, programs: []program{{"etcdutl", module}},
	})
}

// oldestCoreDNS is the oldest release that builds with the libraries of e2e/parts/coredns. It stands
// in for those before it.
const oldestCoreDNS = "v1.13.1"

// CoreDNS returns a directory with coredns for Linux, given a tag such as v1.14.6.
func (s *Store) CoreDNS(ctx context.Context, tag string) (string, error) {
	if semver.Compare(tag, oldestCoreDNS) < 0 {
		tag = oldestCoreDNS
	}
	return s.goTools(ctx, pinned{
		folder: "coredns", version: strings.TrimPrefix(tag, "v"), goos: "linux",
		modules: []string{"github.com/coredns/coredns"}, programs: []program{{"coredns", "."}},
	})
}

// ContainerdPrograms names containerd, its shim and its client.
func ContainerdPrograms() []string { return []string{"containerd", "containerd-shim-runc-v2", "ctr"} }

// Containerd returns a directory with ContainerdPrograms of the release that bundles carry, for Linux.
func (s *Store) Containerd(ctx context.Context) (string, error) {
	const module = "github.com/containerd/containerd/v2"
	p := pinned{
		folder: "containerd", version: images.DefaultContainerd, goos: "linux", modules: []string{module},
		tags: "no_btrfs", ldflags: " -X " + module + "/version.Version=v" + images.DefaultContainerd,
	}
	for _, name := range ContainerdPrograms() {
		p.programs = append(p.programs, program{name, module + "/cmd/" + name})
	}
	return s.goTools(ctx, p)
}

// Own returns a directory with the lab's own program of that name under e2e/parts, for Linux.
func (s *Store) Own(ctx context.Context, name string) (string, error) {
	src, err := s.source("e2e", "parts", name)
	if err != nil {
		return "", err
	}
	sum, err := digest(filepath.Join(src, "main.go"))
	if err != nil {
		return "", err
	}
	return s.cached(ctx, name, []string{sum, s.Arch}, func(dir string) error {
		return s.goBuild(ctx, src, "linux", "", filepath.Join(dir, name), ".")
	})
}

// conda takes programs out of conda-forge's packages.
func (s *Store) conda(ctx context.Context, name, version string, packages, programs []string) (string, error) {
	return s.cached(ctx, name+"-"+version, append([]string{s.Arch}, programs...), func(dir string) error {
		if !tool.Have("micromamba") {
			return fault.New("it comes from conda-forge, and micromamba is not installed", "install micromamba")
		}
		prefix := filepath.Join(dir, "prefix")
		args := []string{"create", "--yes", "--quiet", "--no-deps", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}
		for _, p := range packages {
			args = append(args, p+"=="+version)
		}
		if err := tool.Run(exec.CommandContext(ctx, "micromamba", args...)); err != nil {
			return err
		}
		for _, p := range programs {
			if err := Link(filepath.Join(prefix, "bin", p), filepath.Join(dir, p)); err != nil {
				return err
			}
		}
		return os.RemoveAll(prefix)
	})
}

// Minio returns a directory with minio, an S3-compatible server. It needs micromamba.
func (s *Store) Minio(ctx context.Context) (string, error) {
	return s.conda(ctx, "minio", "2025.01.20.14.49.07", []string{"minio-server"}, []string{"minio"})
}

// OIDC returns a directory with oidc, an OpenID Connect provider and its client, for Linux.
func (s *Store) OIDC(ctx context.Context) (string, error) {
	return s.goTools(ctx, pinned{
		folder: "oidc", version: "3.53.0", goos: "linux",
		modules: []string{"github.com/zitadel/oidc/v3"}, programs: []program{{"oidc", "."}},
	})
}
