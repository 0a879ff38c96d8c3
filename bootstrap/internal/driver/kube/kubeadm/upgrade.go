package kubeadm

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"go.yaml.in/yaml/v3"

	"example.com/bootstrap/bootstrap/internal/spec"
)

// Manifests returns the arguments that write a running master's static pods anew.
func Manifests(c *spec.Cluster, config string) []string { return initWith(c, config, "control-plane") }

// Rootless reports whether the control plane runs as other users than root. A dry run of Manifests leaves that out.
func Rootless(c *spec.Cluster) bool { return readInit(c).rootless == true }

// DryRunDirs matches the folders that kubeadm makes for dry runs of init.
const DryRunDirs = Dir + "/tmp/kubeadm-init-dryrun*"

// MasterKubelet returns the arguments that write a master's KubeletFiles into a new one of DryRunDirs.
func MasterKubelet(c *spec.Cluster, config string) []string {
	return append(initWith(c, config, "kubelet-start"), "--dry-run")
}

// WorkerKubelet returns the arguments that give a worker the kubelet settings that the cluster has stored.
func WorkerKubelet(c *spec.Cluster) []string {
	args := []string{"upgrade", "node", "--skip-phases", "preflight"}
	if dir := WorkerPatches(c); dir != "" {
		args = append(args, "--patches", dir)
	}
	return args
}

// KubeletHealth returns where the kubelet says that it is up, or "" if the user has moved that.
func KubeletHealth(c *spec.Cluster) string {
	if doc := c.Document("KubeletConfiguration"); child(doc, "healthzPort") != nil || child(doc, "healthzBindAddress") != nil {
		return ""
	}
	return "127.0.0.1:10248"
}

// ServingNames are all the names that kubeadm puts in a master's apiserver.crt.
func ServingNames(c *spec.Cluster, node Node) []string {
	endpoint, _ := c.Endpoint()
	names := append(SANs(c), node.Name, node.Addresses[0].String(), endpoint, c.ServiceSubnets()[0].Masked().Addr().Next().String(),
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc."+c.Kubernetes.DNSDomain)
	if own := child(child(c.Document("ClusterConfiguration"), "apiServer"), "certSANs"); own != nil {
		for _, name := range own.Content {
			names = append(names, name.Value)
		}
	}
	return names
}

// SameKubelet reports whether two files of InitConfig give the same kubelet the same settings.
func SameKubelet(a, b []byte) bool {
	x, errX := kubeletPart(a)
	y, errY := kubeletPart(b)
	return errX == nil && errY == nil && bytes.Equal(x, y)
}

func kubeletPart(config []byte) ([]byte, error) {
	var parts []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(config)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return yaml.Marshal(parts)
		} else if err != nil {
			return nil, err
		}
		switch kind := child(doc.Content[0], "kind"); {
		case kind == nil:
		case kind.Value == "ClusterConfiguration":
			parts = append(parts, only(doc.Content[0], "kubernetesVersion", "imageRepository", "featureGates"))
		case slices.Contains([]string{"InitConfiguration", "KubeletConfiguration"}, kind.Value):
			parts = append(parts, doc.Content[0])
		}
	}
}
