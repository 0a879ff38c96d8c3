package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

// nextConfig is kubeadm's file while it is being applied. It then takes the place of hostfiles.InitConfig,
// which therefore always says what the master runs. On a worker it is empty, and only marks work to do.
const nextConfig = state.KubeadmDir + "/init.next.yaml"

// Kubeadm runs kubeadm.
type Kubeadm func(ctx context.Context, args []string) error

// WriteConfig is hostfiles.Kubeadm with the configuration at another path.
func WriteConfig(self state.Self, node kubeadm.Node, path string) error {
	return hostfiles.Source(func(self state.Self) ([]hostfiles.File, error) {
		files, err := hostfiles.Kubeadm(node)(self)
		for i := range files {
			if files[i].Path == hostfiles.InitConfig {
				files[i].Path = path
			}
		}
		return files, err
	}).Write(self)
}

// Doubt marks the node as one to reconfigure, whatever its files say.
func Doubt(root state.Root) error { return atomicfile.Write(root.Path(nextConfig), nil, 0o600) }

// Doubted reports whether the node is marked, by Doubt or by a reconfiguration that has not succeeded.
func Doubted(root state.Root) bool { return exists(root, nextConfig) }

func exists(root state.Root, path string) bool {
	_, err := os.Lstat(root.Path(path))
	return !errors.Is(err, fs.ErrNotExist)
}

// Current reports whether a master was last configured as the spec describes. One that we never configured is left alone.
func Current(self state.Self, node kubeadm.Node) (bool, error) {
	if !exists(self.Root, hostfiles.InitConfig) {
		return true, nil
	}
	// `kubeadm join` writes the manifest from what Kubernetes has stored, which may be an earlier release's.
	if pod := readPod(self.Root, APIServer); pod != nil && !Inherited(self) && slices.ContainsFunc(pod.Spec.Containers[0].Command, func(word string) bool {
		flag, value, _ := strings.Cut(word, "=")
		return flag == "--authorization-mode" || flag == "--authorization-config" && value != kubeadm.AuthorizationFile(self.Cluster)
	}) {
		return false, nil
	}
	return hostfiles.Kubeadm(node).Current(self)
}

// Reconfigure gives a running master the certificate, static pods and kubelet that a new one would get,
// and restarts only what has changed. What does not come back gets its old files again.
// The kubelet never comes before the pods' manifests, since it may be older than the API server but not newer.
func Reconfigure(ctx context.Context, self state.Self, node kubeadm.Node, run Kubeadm, fetch Fetch) error {
	root := self.Root
	doubted := Doubted(root)
	if err := WriteConfig(self, node, nextConfig); err != nil {
		return err
	}
	if err := coverNames(self, node); err != nil {
		return err
	}
	pods := newPodsChange(self, run, doubted)
	kubelet := newKubeletChange(self, fetch, func(ctx context.Context) error {
		return writeKubeletFiles(ctx, self, run, nextConfig, kubeadm.KubeletFiles()...)
	})
	// A file that can't be read differs.
	was, _ := os.ReadFile(root.Path(hostfiles.InitConfig))
	is, _ := os.ReadFile(root.Path(nextConfig))
	steps := []plan.Func{pods.run, kubelet.run}
	switch {
	// A trial leaves the kubelet to its commit, which replaces the binary and so writes the settings too.
	case !doubted && (self.Cluster.Kubernetes.OnTrial() || kubeadm.SameKubelet(was, is)):
		steps = []plan.Func{pods.run}
	case awaitKubelet(ctx, self) != nil:
		// No pod starts without a kubelet.
		steps = []plan.Func{kubelet.run, pods.run}
	case kubelet.isOtherRelease(ctx):
		steps = []plan.Func{func(ctx context.Context) error { return pods.runWith(ctx, kubelet) }}
	}
	if err := plan.InOrder(ctx, steps...); err != nil {
		return err
	}
	return os.Rename(root.Path(nextConfig), root.Path(hostfiles.InitConfig))
}

// ReconfigureWorker gives a worker that is Doubted the cluster's kubelet, with the settings that Kubernetes has stored
// and those of its pool.
func ReconfigureWorker(ctx context.Context, self state.Self, run Kubeadm, fetch Fetch) error {
	c, err := ForKubeadm(self)
	if err != nil {
		return err
	}
	if err := newKubeletChange(self, fetch, func(ctx context.Context) error { return run(ctx, kubeadm.WorkerKubelet(c)) }).run(ctx); err != nil {
		return err
	}
	return os.Remove(self.Root.Path(nextConfig))
}

// writeKubeletFiles takes some of the kubelet's files from a dry run of kubeadm. A real run stops the kubelet
// first, and leaves it stopped if it is killed.
func writeKubeletFiles(ctx context.Context, self state.Self, run Kubeadm, config string, paths ...string) error {
	files, err := dryRun(ctx, self.Root, run, kubeadm.MasterKubelet(self.Cluster, config), paths...)
	for _, path := range paths {
		// kubeadm does not write all of them in every release.
		if data, written := files[self.Root.Path(path)]; written && err == nil {
			err = atomicfile.Write(self.Root.Path(path), data, 0o644)
		}
	}
	return err
}

// dryRun returns what a dry run of kubeadm would write at these paths. It writes none whose phase the user skips.
func dryRun(ctx context.Context, root state.Root, run Kubeadm, args []string, paths ...string) (saved, error) {
	pattern := root.Path(kubeadm.DryRunDirs)
	earlier, errEarlier := filepath.Glob(pattern)
	errRun := run(ctx, args)
	dirs, errDirs := filepath.Glob(pattern)
	dirs = slices.DeleteFunc(dirs, func(dir string) bool { return slices.Contains(earlier, dir) })
	if err := errors.Join(errEarlier, errRun, errDirs); err != nil {
		return nil, err
	} else if len(dirs) != 1 {
		return nil, fmt.Errorf("kubeadm made %d folders named %s, and one was expected", len(dirs), kubeadm.DryRunDirs)
	}
	files := saved{}
	for _, path := range paths {
		if data, err := os.ReadFile(filepath.Join(dirs[0], filepath.Base(path))); err == nil {
			files[root.Path(path)] = data
		} else if unlessAbsent(err) != nil {
			return nil, err
		}
	}
	return files, os.RemoveAll(dirs[0])
}

// coverNames does what kubeadm never does to a certificate that exists. The server reads it unasked.
func coverNames(self state.Self, node kubeadm.Node) error {
	file, want := Leaf{Path: ServingCert}, pki.Leaf{CommonName: APIServer, Hosts: kubeadm.ServingNames(self.Cluster, node), Server: true}
	// One that can't be read is replaced.
	pair, _ := file.Read(self.Root)
	if cert, err := pki.Certificate(pair.Cert); err == nil && pki.Like(cert).SameHosts(want) {
		return nil
	}
	pair, err := file.CA(self.Secrets).Issue(want, self.Cluster.PKI, time.Now())
	if err != nil {
		return err
	}
	return file.Write(self.Root, pair)
}
