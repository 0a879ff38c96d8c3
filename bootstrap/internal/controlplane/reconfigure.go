package controlplane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"example.com/bootstrap/bootstrap/internal/host"
	"example.com/bootstrap/bootstrap/internal/hostfiles"
	"example.com/bootstrap/bootstrap/internal/kubeadm"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/bootstrap/internal/workload"
	"example.com/bootstrap/internal/atomicfile"
)

// nextConfig is kubeadm's file while it is being applied. It then takes the place of hostfiles.InitConfig,
// which therefore always says what the master runs.
const nextConfig = state.KubeadmDir + "/init.next.yaml"

// Kubelet is the kubelet's unit.
const Kubelet = "kubelet.service"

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

// Doubt makes Current false until the next Reconfigure.
func Doubt(root state.Root) error { return atomicfile.Write(root.Path(nextConfig), nil, 0o600) }

func exists(root state.Root, path string) bool {
	_, err := os.Lstat(root.Path(path))
	return !errors.Is(err, fs.ErrNotExist)
}

// Current reports whether a master runs what the spec describes. One that we never configured is left alone.
func Current(self state.Self, node kubeadm.Node) (bool, error) {
	if exists(self.Root, nextConfig) || !exists(self.Root, hostfiles.InitConfig) {
		return !exists(self.Root, nextConfig), nil
	}
	return hostfiles.Kubeadm(node).Current(self)
}

// Reconfigure gives a running master the certificate, static pods and kubelet that a new one would get,
// and restarts only what has changed. What does not come back gets its old files again.
func Reconfigure(ctx context.Context, self state.Self, node kubeadm.Node, run Kubeadm) error {
	root := self.Root
	interrupted := exists(root, nextConfig)
	if err := errors.Join(WriteConfig(self, node, nextConfig), coverNames(self, node)); err != nil {
		return err
	}
	if err := rewritePods(ctx, self, run); err != nil {
		return err
	}
	// A file that can't be read differs.
	was, _ := os.ReadFile(root.Path(hostfiles.InitConfig))
	is, _ := os.ReadFile(root.Path(nextConfig))
	if interrupted || !kubeadm.SameKubelet(was, is) {
		if err := RewriteKubelet(ctx, self, func(ctx context.Context) error { return run(ctx, kubeadm.MasterKubelet(self.Cluster, nextConfig)) }); err != nil {
			return err
		}
	}
	return os.Rename(root.Path(nextConfig), root.Path(hostfiles.InitConfig))
}

// coverNames does what kubeadm never does to a certificate that exists. The server reads it unasked.
func coverNames(self state.Self, node kubeadm.Node) error {
	file, want := Leaf{Path: ServingCert}, pki.Leaf{CommonName: APIServer, Hosts: kubeadm.ServingNames(self.Cluster, node), Server: true}
	// One that can't be read is replaced.
	pair, _ := file.Read(self.Root)
	if cert, err := pki.Certificate(pair.Cert); err == nil && pki.Like(cert).SameHosts(want) {
		return nil
	}
	pair, err := self.Secrets.Kubernetes.Issue(want, self.Cluster.PKI, time.Now())
	if err != nil {
		return err
	}
	return file.Write(self.Root, pair)
}

// saved holds files as they were, by path. One that was absent is left out.
type saved map[string][]byte

func save(root state.Root, paths ...string) saved {
	s := saved{}
	for _, path := range paths {
		if data, err := os.ReadFile(root.Path(path)); err == nil {
			s[root.Path(path)] = data
		}
	}
	return s
}

// undo puts the files back, calls restart, and adds the outcome to the failure.
func (s saved) undo(ctx context.Context, failure error, restart func(context.Context) error) error {
	if ctx.Err() != nil {
		return failure
	}
	var err error
	for path, data := range s {
		err = errors.Join(err, atomicfile.Write(path, data, 0o600))
	}
	if err == nil {
		err = restart(ctx)
	}
	if err != nil {
		return fmt.Errorf("%w\nand with its old settings: %w", failure, err)
	}
	return fmt.Errorf("%w\nit runs with its old settings again", failure)
}

// sync is for kubeadm's files, since it syncs nothing. A file is synced the same way as a folder.
func (s saved) sync() (err error) {
	for path := range s {
		err = errors.Join(err, atomicfile.SyncDir(path))
	}
	return err
}

func manifest(name string) string { return kubeadm.ManifestDir + "/" + name + ".yaml" }

func rewritePods(ctx context.Context, self state.Self, run Kubeadm) error {
	var paths []string
	for _, name := range kubeadm.ControlPlane() {
		paths = append(paths, manifest(name))
	}
	old := save(self.Root, paths...)
	// replaced waits for the pods whose manifests differ from before, which were written after begun.
	replaced := func(ctx context.Context, before saved, begun time.Time) (err error) {
		since, now := map[string]time.Time{APIServer: {}}, save(self.Root, paths...)
		for _, name := range kubeadm.ControlPlane() {
			if path := self.Root.Path(manifest(name)); !bytes.Equal(before[path], now[path]) {
				since[name] = begun
			}
		}
		if err := errors.Join(now.sync(), Restart(ctx, self.Root, APIServer, since[APIServer])); err != nil {
			return err
		}
		return await(ctx, self, since)
	}
	begun := time.Now()
	err := run(ctx, kubeadm.Manifests(self.Cluster, nextConfig))
	if err == nil {
		err = replaced(ctx, old, begun)
	}
	if err == nil {
		return nil
	}
	failed, begun := save(self.Root, paths...), time.Now()
	return old.undo(ctx, err, func(ctx context.Context) error { return replaced(ctx, failed, begun) })
}

// RewriteKubelet calls rewrite, which replaces the kubelet's settings and restarts it, and waits for the
// kubelet. If that does not come up it gets the old settings again: a node without one can't be reached.
func RewriteKubelet(ctx context.Context, self state.Self, rewrite func(context.Context) error) error {
	paths := []string{kubeadm.KubeletDir + "/config.yaml", kubeadm.KubeletDir + "/kubeadm-flags.env", kubeadm.KubeletDir + "/instance-config.yaml"}
	old, machine := save(self.Root, paths...), host.New()
	err := rewrite(ctx)
	if err == nil {
		err = errors.Join(save(self.Root, paths...).sync(), awaitKubelet(ctx, self, machine))
	}
	if err == nil {
		return nil
	}
	return old.undo(ctx, err, func(ctx context.Context) error { return machine.Restart(ctx, Kubelet) })
}

func awaitKubelet(ctx context.Context, self state.Self, machine *host.Host) error {
	const bound = 90 * time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, bound, fmt.Errorf("gave up after %s", bound))
	defer cancel()
	starts := map[string]bool{}
	return plan.Wait(ctx, "the kubelet", func(ctx context.Context) error {
		unit, err := machine.Unit(ctx, Kubelet)
		if err != nil {
			return err
		}
		if starts[unit.Invocation] = true; len(starts) > maxCrashes {
			return plan.Permanent(errors.New("the kubelet does not stay up:\n" + workload.Indent(machine.Journal(ctx, Kubelet, 8))))
		}
		address := kubeadm.KubeletHealth(self.Cluster)
		if !unit.Active {
			return errors.New("it is not running")
		} else if address == "" {
			return nil
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
