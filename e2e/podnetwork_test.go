//go:build e2e && full

package e2e

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"example.com/bootstrap/e2e/lab"
	"example.com/bootstrap/images"
)

// TestCalico has the real API server take Calico's own manifest, from a bundle. The images under
// Calico's names are a busybox, so its pods can't start, and the command must say why.
func TestCalico(t *testing.T) {
	manifest, err := filepath.Abs("../../shared/data/calico-v3.31.7.yaml")
	if _, absent := os.Stat(manifest); err != nil || errors.Is(absent, fs.ErrNotExist) {
		t.Skip("Calico's own manifest is not beside the repository")
	}
	s := bare(t, lab.Topology{Hosts: lab.Hosts("master1")})
	const mirror, pool = "mirror.lab.test/k8s", "10.77.0.0/16"
	wanted := []string{mirror + "/calico/cni:v3.31.7", mirror + "/calico/kube-controllers:v3.31.7", mirror + "/calico/node:v3.31.7"}
	c := s.lab.Cluster()
	c.Kubernetes.PodSubnet = pool
	file := bytes.Replace(c.File(), []byte("kubernetes:\n"),
		[]byte("network: {plugin: calico, manifest: '"+manifest+"'}\nkubernetes:\n  imageRepository: "+mirror+"\n"), 1)
	s.files, err = s.lab.Init(s.ctx, file)
	s.ok(err)
	s.bundle, err = s.lab.Bundle(s.ctx, file, s.busyboxNamed(wanted...))
	s.ok(err)
	h := s.host("master1")
	s.ok(h.Install(s.ctx, s.files))

	run := s.start(h)
	s.await(run, "/opt/cni/bin/calico-ipam")
	s.contains(run.Progress(), "waiting for node master1: pod calico-node-", "container upgrade-ipam")
	s.ok(run.Signal(s.ctx, "TERM"))
	s.refused(run, 1, "interrupted", "pod calico-node-")

	s.contains(s.kubectl("get", "daemonset", "-n", "kube-system", "calico-node", "-o", `jsonpath={range .spec.template.spec.containers[0].env[*]}{.name}={.value};{end}`),
		"CALICO_IPV4POOL_CIDR="+pool+";", "IP_AUTODETECTION_METHOD=kubernetes-internal-ip;")
	if got := s.kubectl("get", "node", "master1", "-o", `jsonpath={.status.addresses[?(@.type=="InternalIP")].address}`); got != h.Address() {
		s.Fatalf("Calico would use %s", got)
	}
	used := strings.Fields(s.kubectl("get", "-n", "kube-system", "daemonset/calico-node", "deployment/calico-kube-controllers", "-o", "jsonpath={..image}"))
	if slices.Sort(used); !slices.Equal(slices.Compact(used), wanted) {
		s.Fatalf("Calico runs %v", used)
	}
	s.contains(s.sh(h, "ctr -n k8s.io images ls -q"), wanted...)
	// kubectl finds every object of the manifest, and each was applied server-side.
	text, err := os.ReadFile(manifest)
	s.ok(err)
	managers, err := s.lab.KubectlInput(s.ctx, string(text), "get", "-f", "-", "--show-managed-fields", "-o",
		`jsonpath={range .items[*]}{.metadata.managedFields[?(@.operation=="Apply")].manager};{end}`)
	s.ok(err)
	var want string
	for line := range strings.Lines(string(text)) {
		// A ServiceAccount that is only a name has no field to manage.
		if line == "kind: ServiceAccount\n" {
			want += ";"
		} else if strings.HasPrefix(line, "kind: ") {
			want += "bootstrap;"
		}
	}
	s.equal("the objects' managers", managers, want)
}

// busyboxNamed returns an archive that holds the lab's test image under each of the names.
func (s *scenario) busyboxNamed(names ...string) string {
	s.Helper()
	source, err := s.lab.Parts.TestImageArchive(s.ctx)
	s.ok(err)
	image, err := tarball.ImageFromPath(source, nil)
	s.ok(err)
	named := map[string]v1.Image{}
	for _, name := range names {
		named[name] = image
	}
	var archive bytes.Buffer
	s.ok(images.WriteArchive(&archive, named))
	path := filepath.Join(s.TempDir(), "named.tar")
	s.ok(os.WriteFile(path, archive.Bytes(), 0o644))
	return path
}

// TestNoPodNetwork leaves the network to the user: the command succeeds on a node that is not Ready.
func TestNoPodNetwork(t *testing.T) {
	s := bare(t, lab.Topology{Hosts: lab.Hosts("master1")})
	s.use(append([]byte("network: {plugin: none}\n"), s.lab.ClusterFile()...))
	h := s.host("master1")
	s.converge(h)
	if got := s.kubectl("get", "daemonsets", "--all-namespaces", "-o", "name"); got != "daemonset.apps/kube-proxy" {
		s.Fatalf("the DaemonSets are %s", got)
	}
	const ready = `jsonpath={.status.conditions[?(@.type=="Ready")].message}`
	s.contains(s.kubectl("get", "node", "master1", "-o", ready), "NetworkPluginNotReady")
	s.refused(s.start(h), 0, "Nothing to change")

	s.ok(h.WriteFile(s.ctx, "/etc/cni/net.d/10-own.conflist", []byte(`{"cniVersion": "1.0.0", "name": "own", "plugins": [{"type": "loopback"}]}`), 0o644))
	s.kubectl("wait", "--for=condition=Ready", "--timeout=5m", "node/master1")
}
