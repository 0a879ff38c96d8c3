package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"go.yaml.in/yaml/v3"

	"example.com/bootstrap/e2e/lab/internal/tool"
	"example.com/bootstrap/e2e/lab/parts"
)

// TestImage is in the bundle of every ClusterFile. It is a busybox; run it with imagePullPolicy Never.
const TestImage = parts.TestImage

// KubeadmDocuments end the cluster file of a lab of containers. They let a node run in a container that may lack
// CAP_SYS_RESOURCE and that shares its cgroup version, disk, swap and connection table with the real machine.
const KubeadmDocuments = `---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates:
  KubeletInUserNamespace: true
failCgroupV1: false
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard:
  nodefs.available: "0%"
  nodefs.inodesFree: "0%"
  imagefs.available: "0%"
  imagefs.inodesFree: "0%"
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
conntrack:
  maxPerCore: 0
`

// Where Install puts a host's files.
const (
	ClusterPath = "/etc/bootstrap/cluster.yaml"
	SecretsPath = "/etc/bootstrap/secrets.yaml"
	TokenPath   = "/etc/bootstrap/worker.token"
)

// Cluster is the part of the cluster file that scenarios vary. A scenario edits it and calls File.
type Cluster struct {
	APIVersion string   `yaml:"apiVersion"`
	Name       string   `yaml:"name"`
	Masters    []Member `yaml:"masters"`
	Etcd       struct {
		Hosts     []Member          `yaml:"hosts,omitempty"`
		Version   string            `yaml:"version,omitempty"`
		Run       string            `yaml:"run,omitempty"`
		DataDir   string            `yaml:"dataDir,omitempty"`
		ExtraArgs map[string]string `yaml:"extraArgs,omitempty"`
	} `yaml:"etcd,omitempty"`
	Kubernetes struct {
		Version       string `yaml:"version"`
		Endpoint      string `yaml:"endpoint,omitempty"`
		VIP           string `yaml:"vip,omitempty"`
		Profile       string `yaml:"profile,omitempty"`
		PodSubnet     string `yaml:"podSubnet,omitempty"`
		ServiceSubnet string `yaml:"serviceSubnet,omitempty"`
	} `yaml:"kubernetes"`
	Bundle struct {
		ExtraImages []string `yaml:"extraImages"`
	} `yaml:"bundle"`

	// virtual is true if the masters are virtual machines.
	virtual bool
}

// Member is a declared master or etcd host.
type Member struct {
	ID      int    `yaml:"id"`
	Address string `yaml:"address"`
}

// Cluster declares the lab's present masters and etcd hosts, with its versions and ranges of its family.
func (l *Lab) Cluster() Cluster {
	t := l.Topology()
	c := Cluster{APIVersion: "bootstrap/v1", Name: "lab"}
	for _, h := range l.Hosts(Master) {
		c.Masters = append(c.Masters, Member{h.ID(), h.Address()})
		c.virtual = h.Virtual
	}
	for _, h := range l.Hosts(Etcd) {
		c.Etcd.Hosts = append(c.Etcd.Hosts, Member{h.ID(), h.Address()})
	}
	c.Etcd.Version, c.Kubernetes.Version = t.Etcd, t.Kubernetes
	const pods, services = "fd00:244::/56", "fd00:96::/112"
	switch t.Family {
	case IPv6:
		c.Kubernetes.PodSubnet, c.Kubernetes.ServiceSubnet = pods, services
	case DualStack:
		c.Kubernetes.PodSubnet, c.Kubernetes.ServiceSubnet = "10.244.0.0/16,"+pods, "10.96.0.0/12,"+services
	}
	c.Bundle.ExtraImages = []string{TestImage}
	return c
}

// File returns the cluster file, with KubeadmDocuments unless it is for virtual machines.
func (c Cluster) File() []byte {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(c), encoder.Close()); err != nil {
		panic(err) // The type holds only strings and numbers.
	}
	if c.virtual {
		return text.Bytes()
	}
	return append(text.Bytes(), KubeadmDocuments...)
}

// ClusterFile is Cluster().File().
func (l *Lab) ClusterFile() []byte { return l.Cluster().File() }

// Files are a cluster file and what `bootstrap init` made for it.
type Files struct {
	Cluster, Secrets, WorkerToken, RecoveryKey []byte
}

// Init runs `bootstrap init` on this machine. Each call makes new secrets.
func (l *Lab) Init(ctx context.Context, clusterFile []byte) (Files, error) {
	dir, err := os.MkdirTemp(l.path(), "init")
	if err != nil {
		return Files{}, err
	}
	if err := l.initIn(ctx, dir, clusterFile); err != nil {
		return Files{}, err
	}
	return readFiles(dir)
}

func (l *Lab) initIn(ctx context.Context, dir string, clusterFile []byte, flags ...string) error {
	product, err := l.Product(ctx)
	if err != nil {
		return err
	}
	file := filepath.Join(dir, "cluster.yaml")
	if err := os.WriteFile(file, clusterFile, 0o644); err != nil {
		return err
	}
	return tool.Run(exec.CommandContext(ctx, product.Native, append([]string{"init", "-f", file, "--dir", dir}, flags...)...))
}

func readFiles(dir string) (Files, error) {
	var errs []error
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(dir, name))
		errs = append(errs, err)
		return data
	}
	files := Files{read("cluster.yaml"), read("secrets.yaml"), read("worker.token"), read("recovery.key")}
	return files, errors.Join(errs...)
}

// Product builds the checkout at its first call, and returns that build from then on.
func (l *Lab) Product(ctx context.Context) (parts.Product, error) {
	defer l.exclusive("product")()
	if l.product.Archive == "" {
		product, err := l.buildProduct(ctx)
		if err != nil {
			return product, err
		}
		// A second name keeps this build from being pruned while the lab runs.
		kept := l.path("share", "product-"+parts.Key(product.Archive))
		if err := os.MkdirAll(kept, 0o755); err != nil {
			return product, err
		}
		for name, file := range map[string]*string{"native": &product.Native, "bootstrap": &product.Linux, "image.tar": &product.Archive} {
			to := filepath.Join(kept, name)
			if err := parts.Link(*file, to); err != nil && !errors.Is(err, fs.ErrExist) {
				return product, err
			}
			*file = to
		}
		l.product = product
	}
	return l.product, nil
}

// Bundle makes the bundle for a cluster file and returns its path in every host, for --bundle.
// The archives hold any images besides the cluster's own and TestImage.
func (l *Lab) Bundle(ctx context.Context, clusterFile []byte, archives ...string) (string, error) {
	product, err := l.Product(ctx)
	if err != nil {
		return "", err
	}
	bundle, err := l.Parts.Bundle(ctx, product, clusterFile, archives...)
	if err != nil {
		return "", err
	}
	return l.Share(bundle, fmt.Sprintf("bundle-%s.tar", parts.Key(bundle)))
}

// Install gives a worker its token, and any other host the cluster file and the secrets. It leaves a
// file that is there already.
func (h *Host) Install(ctx context.Context, files Files) error {
	write := func(path string, data []byte, mode fs.FileMode) error {
		if _, err := h.ReadFile(ctx, path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return h.WriteFile(ctx, path, data, mode)
	}
	if h.Role() == Worker {
		return write(TokenPath, files.WorkerToken, 0o600)
	}
	return errors.Join(write(ClusterPath, files.Cluster, 0o644), write(SecretsPath, files.Secrets, 0o600))
}

// RoleArgs returns the command that brings the host to its role, after Install.
func (h *Host) RoleArgs(bundle string) []string {
	if h.Role() == Worker {
		return []string{"worker", "--token-file", TokenPath, "--bundle", bundle}
	}
	return []string{string(h.Role()), "--id", strconv.Itoa(h.ID()), "--bundle", bundle}
}

// Prepare gives hosts the image and their files.
func Prepare(ctx context.Context, hosts []*Host, files Files) error {
	return Each(ctx, hosts, func(h *Host, ctx context.Context) error {
		if _, err := h.prepare(ctx, h.NaturalForm()); err != nil {
			return err
		}
		return h.Install(ctx, files)
	})
}

// Converge prepares hosts, runs their role commands at the same moment, and waits for all. The
// first to fail ends the others, which might otherwise wait for it.
func Converge(ctx context.Context, hosts []*Host, files Files, bundle string) error {
	if err := Prepare(ctx, hosts, files); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err := Each(ctx, hosts, func(h *Host, ctx context.Context) error {
		result, err := h.Bootstrap(ctx, h.RoleArgs(bundle)...)
		if err == nil && result.Code != 0 {
			err = fmt.Errorf("%s: bootstrap %s: %w", h.Name, h.Role(), result.Err())
		}
		if err != nil {
			cancel(err)
		}
		return err
	})
	if err != nil {
		return context.Cause(ctx)
	}
	return nil
}
