package parts

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/semver"

	"example.com/bootstrap/e2e/lab/internal/tool"
)

const kubernetesModule = "k8s.io/kubernetes"

// firstFromSource is the first Kubernetes that conda-forge has no package of.
const firstFromSource = "v1.35"

// Kubernetes returns a directory with kubeadm, kubelet, kubectl, kube-proxy and the control plane's
// programs, for Linux. Versions before 1.35 need micromamba.
func (s *Store) Kubernetes(ctx context.Context, version string) (string, error) {
	programs := []string{"kubeadm", "kubelet", "kubectl", "kube-proxy", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}
	if semver.Compare("v"+version, firstFromSource) < 0 {
		return s.conda(ctx, "kubernetes", version, []string{"kubernetes-server", "kubernetes-client", "kubernetes-node"}, programs)
	}
	return s.cached(ctx, "kubernetes-"+version, append([]string{s.Arch}, programs...), func(dir string) error {
		if _, err := s.writeKubernetesModule(ctx, dir, version); err != nil {
			return err
		}
		args := slices.Concat(buildArgs(kubernetesStamp(version), dir+"/"), upstreamFlags())
		for _, name := range programs {
			args = append(args, kubernetesModule+"/cmd/"+name)
		}
		return tool.Run(s.goCommand(ctx, dir, "linux", args...))
	})
}

// writeKubernetesModule makes dir a module in which the packages of that Kubernetes build, with
// upstreamFlags, against the libraries that it was released with. It returns where its source is.
//
// Kubernetes' own go.mod finds its staging modules, such as k8s.io/api, by replace lines, and those
// count only in the main module. Here each points at the release that was cut from the same commit.
func (s *Store) writeKubernetesModule(ctx context.Context, dir, version string) (source string, err error) {
	ours := fmt.Appendf(nil, "module lab.test/kubernetes\n\nrequire %s v%s\n", kubernetesModule, version)
	if err := os.WriteFile(filepath.Join(dir, "go.mod"), ours, 0o644); err != nil {
		return "", err
	}
	out, err := tool.Output(s.goCommand(ctx, os.TempDir(), "linux", "mod", "download", "-json", kubernetesModule+"@v"+version))
	if err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	var download struct{ Dir, GoMod string }
	if err := json.Unmarshal([]byte(out), &download); err != nil {
		return "", err
	}
	text, err := os.ReadFile(download.GoMod)
	if err != nil {
		return "", err
	}
	theirs, err := modfile.Parse(download.GoMod, text, nil)
	if err != nil {
		return "", err
	}
	edit := []string{"mod", "edit", "-go", theirs.Go.Version}
	for _, setting := range theirs.Godebug {
		edit = append(edit, "-godebug", setting.Key+"="+setting.Value)
	}
	for _, r := range theirs.Replace {
		edit = append(edit, "-replace", fmt.Sprintf("%s=%[1]s@v0.%s", r.Old.Path, strings.TrimPrefix(version, "1.")))
	}
	return download.Dir, tool.Run(s.goCommand(ctx, dir, "linux", edit...))
}

// kubernetesStamp returns the linker flags that make a program report its version.
func kubernetesStamp(version string) (ldflags string) {
	major, minor, _ := strings.Cut(strings.TrimPrefix(semver.MajorMinor("v"+version), "v"), ".")
	for _, pkg := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		ldflags += fmt.Sprintf(" -X %[1]s.gitVersion=v%[2]s -X %[1]s.gitMajor=%[3]s -X %[1]s.gitMinor=%[4]s", pkg, version, major, minor)
	}
	return ldflags
}
