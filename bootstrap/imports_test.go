package bootstrap

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// TestImportsRunOneWay holds the layers apart: commands, then workflows, then the leaves, which know
// none of those above them.
func TestImportsRunOneWay(t *testing.T) {
	const module = "example.com/bootstrap/"
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	deps := map[string][]string{}
	for line := range strings.Lines(strings.NewReplacer(module+"bootstrap/internal/", "", module, "/").Replace(string(out))) {
		words := strings.Fields(line)
		deps[words[0]] = words[1:]
	}
	forbid := func(from string, to ...string) {
		if len(deps[from]) == 0 {
			t.Errorf("there is no package %s", from)
		}
		for _, dep := range deps[from] {
			if slices.Contains(to, dep) {
				t.Errorf("%s depends on %s", from, dep)
			}
		}
	}
	workflows := []string{"/bootstrap", "role", "member", "daemon", "health", "retire", "hostfiles", "workload", "peers", "adopt", "migrate", "backup", "restore", "rollout", "task", "renewal"}
	for _, leaf := range []string{"spec", "plan", "host", "pki", "etcd", "kubeadm", "kube", "engine", "agent", "proxy", "overlay", "legacy", "census", "formation", "state", "/images", "/manifests"} {
		forbid(leaf, workflows...)
	}
	forbid("etcd", "kubeadm")
	forbid("kubeadm", "etcd")
	forbid("formation", "etcd", "agent", "engine", "plan")
	forbid("/e2e/lab", "/bootstrap", "spec")
	forbid("/cmd/bootstrap", "/e2e/lab")
}
