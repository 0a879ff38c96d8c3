//go:build e2e

package e2e

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/bootstrap/e2e/lab/parts"
	"example.com/bootstrap/images"
)

// TestVersionTableMatchesKubeadm compares the images that bootstrap names with those that the real kubeadm
// names. It starts no host. The core run builds only the default Kubernetes, so it checks only that.
func TestVersionTableMatchesKubeadm(t *testing.T) {
	for _, row := range images.Minors() {
		if !full && row.Tested != images.DefaultKubernetes() {
			continue
		}
		t.Run(row.Tested, func(t *testing.T) {
			store, err := parts.Open(t.Logf)
			if err != nil {
				t.Fatal(err)
			}
			dir, err := store.Kubernetes(t.Context(), row.Tested)
			if err != nil {
				t.Fatal(err)
			}
			// Given an exact version, kubeadm asks no server.
			cmd := exec.CommandContext(t.Context(), filepath.Join(dir, "kubeadm"), "config", "images", "list", "--kubernetes-version", "v"+row.Tested)
			cmd.Stderr = t.Output()
			out, err := cmd.Output()
			if err != nil {
				t.Fatal(err)
			}
			// etcd is external, and its version is the cluster file's.
			theirs := slices.DeleteFunc(strings.Fields(string(out)), func(image string) bool { return strings.Contains(image, "/etcd:") })
			r := images.Release{Kubernetes: row.Tested}
			ours := []string{r.APIServer(), r.ControllerManager(), r.Scheduler(), r.Proxy(), r.CoreDNS(), r.Pause()}
			slices.Sort(theirs)
			slices.Sort(ours)
			if !slices.Equal(ours, theirs) {
				t.Errorf("the table gives\n%q\nand kubeadm\n%q", ours, theirs)
			}
		})
	}
}
