package parts

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"

	"example.com/bootstrap/e2e/lab/internal/tool"
	"example.com/bootstrap/internal/fault"
)

// Kubernetes returns a directory with kubeadm, kubelet, kubectl, kube-proxy and the control plane's
// programs, for Linux. It needs micromamba.
func (s *Store) Kubernetes(ctx context.Context, version string) (string, error) {
	return s.conda(ctx, "kubernetes", version,
		[]string{"kubernetes-server", "kubernetes-client", "kubernetes-node"},
		[]string{"kubeadm", "kubelet", "kubectl", "kube-proxy", "kube-apiserver", "kube-controller-manager", "kube-scheduler"})
}

// Etcd returns a directory with etcd and etcdctl that run on this machine. Versions before 3.5
// need micromamba.
func (s *Store) Etcd(ctx context.Context, version string) (string, error) {
	return s.etcd(ctx, version, runtime.GOOS)
}

var etcdVersion = regexp.MustCompile(`^3\.(\d+)\.\d+$`)

func (s *Store) etcd(ctx context.Context, version, goos string) (string, error) {
	match := etcdVersion.FindStringSubmatch(version)
	if match == nil {
		return "", fault.New(fmt.Sprintf("%q is not an etcd version", version), "spell it like "+DefaultEtcd)
	}
	if minor, err := strconv.Atoi(match[1]); err == nil && minor < 5 {
		return s.conda(ctx, "etcd", version, []string{"etcd"}, []string{"etcd", "etcdctl"})
	}
	return s.goTools(ctx, "etcd-3."+match[1], version, goos, []program{
		{"etcd", "go.etcd.io/etcd/server/v3"}, {"etcdctl", "go.etcd.io/etcd/etcdctl/v3"},
	})
}

// coreDNSVersion is what every built CoreDNS image holds, whatever tag kubeadm knows it by.
const coreDNSVersion = "1.12.1"

func (s *Store) coreDNS(ctx context.Context) (string, error) {
	return s.goTools(ctx, "coredns", coreDNSVersion, "linux", []program{{"coredns", "github.com/coredns/coredns"}})
}

func (s *Store) pause(ctx context.Context) (string, error) {
	src, err := s.source("e2e", "parts", "pause")
	if err != nil {
		return "", err
	}
	sum, err := digest(filepath.Join(src, "main.go"))
	if err != nil {
		return "", err
	}
	return s.cached(ctx, "pause", []string{sum, s.Arch}, func(dir string) error {
		return s.goBuild(ctx, src, "linux", "", filepath.Join(dir, "pause"), ".")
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

// program is the main package at the root of a Go module.
type program struct{ name, module string }

// goTools builds the tools of a module under e2e/parts. For a version other than the one that the
// module pins, a copy of it is moved to that version.
func (s *Store) goTools(ctx context.Context, module, version, goos string, programs []program) (string, error) {
	src, err := s.source("e2e", "parts", module)
	if err != nil {
		return "", err
	}
	sum, err := digest(filepath.Join(src, "go.mod"))
	if err != nil {
		return "", fault.WithHint(err, "the lab builds only what has a module under e2e/parts")
	}
	return s.cached(ctx, programs[0].name+"-"+version, []string{sum, goos, s.Arch}, func(dir string) error {
		for _, name := range []string{"go.mod", "go.sum"} {
			fill := func(w io.Writer) error { return copyTo(w, filepath.Join(src, name)) }
			if err := create(filepath.Join(dir, name), 0o644, fill); err != nil {
				return err
			}
		}
		get := []string{"get"}
		for _, p := range programs {
			get = append(get, p.module+"@v"+version)
		}
		if err := tool.Run(s.goCommand(ctx, dir, goos, get...)); err != nil {
			return err
		}
		for _, p := range programs {
			if err := s.goBuild(ctx, dir, goos, "", filepath.Join(dir, p.name), p.module); err != nil {
				return err
			}
		}
		return nil
	})
}

// goBuild makes static, stripped programs.
func (s *Store) goBuild(ctx context.Context, dir, goos, ldflags, out string, packages ...string) error {
	args := []string{"build", "-trimpath", "-buildvcs=false", "-ldflags", "-s -w" + ldflags, "-o", out}
	return tool.Run(s.goCommand(ctx, dir, goos, append(args, packages...)...))
}

func (s *Store) goCommand(ctx context.Context, dir, goos string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOOS="+goos, "GOARCH="+s.Arch)
	return cmd
}

// Minio returns a directory with minio, an S3-compatible server. It needs micromamba.
func (s *Store) Minio(ctx context.Context) (string, error) {
	return s.conda(ctx, "minio", "2025.01.20.14.49.07", []string{"minio-server"}, []string{"minio"})
}
