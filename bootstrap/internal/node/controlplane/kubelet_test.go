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
	"testing"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// The flags that kubeadm writes, up to 1.34 and since.
const (
	oldFlags = `KUBELET_KUBEADM_ARGS="--node-ip=192.0.2.1 --pod-infra-container-image=registry.k8s.io/pause:3.10.1"` + "\n"
	newFlags = `KUBELET_KUBEADM_ARGS="--node-ip=192.0.2.1"` + "\n"
)

// config has a feature gate that only this minor release knows, as if the user kept up with each.
func config(minor int) string {
	return fmt.Sprintf("kind: KubeletConfiguration\nfeatureGates: {Only%d: true}\n", minor)
}

// upgrade is one node's way from one minor release to another.
type upgrade struct {
	master   bool
	from, to int
	// refused makes the new kubelet refuse even its own settings, as it does a removed flag in /etc/default/kubelet.
	refused bool
}

// fakeNode has real files, and stands in for kubeadm, systemd and the kubelet. The binary holds its minor release.
type fakeNode struct {
	upgrade
	t    *testing.T
	root state.Root
	// running is the minor release of the kubelet that runs, or 0 while it keeps crashing.
	running int
	// boundary is called before each step and within kubeadm. It may fail, or panic with killed.
	boundary func() error
	proof    []plan.Func
}

type killed struct{}

func newFakeNode(t *testing.T, u upgrade) *fakeNode {
	n := &fakeNode{upgrade: u, t: t, root: state.Root(t.TempDir()), running: u.from}
	flags := newFlags
	if u.from < 35 {
		flags = oldFlags
	}
	for path, text := range map[string]string{KubeletBinary: fmt.Sprint(u.from), kubeadm.KubeletFlags: flags, kubeadm.KubeletConfig: config(u.from)} {
		if err := atomicfile.Write(n.root.Path(path), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return n
}

func (n *fakeNode) read(path string) string {
	data, _ := os.ReadFile(n.root.Path(path)) // The kubelet refuses what is then empty.
	return string(data)
}

// start is the kubelet's unit: ExecStartPre, and then a kubelet that refuses what the real one does.
func (n *fakeNode) start(ctx context.Context) error {
	n.running = 0
	if err := RecoverKubelet(ctx, n.root); err != nil {
		return err
	}
	var minor int
	_, err := fmt.Sscan(n.read(KubeletBinary), &minor)
	switch flags := n.read(kubeadm.KubeletFlags); {
	case err != nil, n.refused && minor == n.to:
	case !strings.Contains(flags, "--node-ip=192.0.2.1") || !strings.HasSuffix(flags, "\"\n"):
	case minor >= 35 && strings.Contains(flags, "--pod-infra-container-image"):
	case n.read(kubeadm.KubeletConfig) != config(minor):
	default:
		n.running = minor
	}
	return nil
}

// kubeadm empties each file before it fills it, as the real one does. On a worker it leaves the flags.
func (n *fakeNode) kubeadm(_ context.Context, args []string) error {
	dir, files := n.root.Path(kubeadm.KubeletDir), []string{kubeadm.KubeletInstance, kubeadm.KubeletConfig}
	if n.master {
		files = append(files, kubeadm.KubeletFlags)
		if pattern := n.root.Path(kubeadm.DryRunDirs); !slices.Contains(args, "--dry-run") {
			n.t.Fatal("kubeadm would stop the kubelet")
		} else if err := os.MkdirAll(filepath.Dir(pattern), 0o700); err != nil {
			return err
		} else if dir, err = os.MkdirTemp(filepath.Split(pattern)); err != nil {
			return err
		}
	}
	texts := map[string]string{kubeadm.KubeletInstance: "instance", kubeadm.KubeletConfig: config(n.to), kubeadm.KubeletFlags: newFlags}
	for _, file := range files {
		for _, text := range []string{"", texts[file]} {
			if err := errors.Join(os.WriteFile(filepath.Join(dir, filepath.Base(file)), []byte(text), 0o644), n.boundary()); err != nil {
				return err
			}
		}
	}
	return nil
}

// run carries out the upgrade, with a failure and a kill at the boundaries of these numbers. It returns how many it met.
func (n *fakeNode) run(failAt, killAt int) (boundaries int, err error) {
	n.boundary = func() error {
		switch boundaries++; boundaries {
		case killAt:
			panic(killed{})
		case failAt:
			return errors.New("the step failed")
		}
		return nil
	}
	defer func() {
		if cause := recover(); cause == (killed{}) {
			err = errors.New("killed")
		} else if cause != nil {
			panic(cause)
		}
	}()
	change := kubeletChange{
		root: n.root, version: spec.Version{Major: 1, Minor: n.to}, restart: n.start, proof: n.proof,
		fetch: func(_ context.Context, dest string) error {
			if n.read(KubeletBinary) == fmt.Sprint(n.to) {
				return nil
			}
			return os.WriteFile(dest, fmt.Append(nil, n.to), 0o755)
		},
		configure: func(ctx context.Context) error {
			if n.master {
				return writeKubeletFiles(ctx, state.Self{Root: n.root, Cluster: new(spec.Cluster)}, n.kubeadm, nextConfig, kubeadm.KubeletFiles()...)
			}
			return n.kubeadm(ctx, nil)
		},
		await: func(context.Context) error {
			if n.running == 0 {
				return errors.New("the kubelet does not stay up")
			}
			return nil
		},
	}
	err = change.locked(n.t.Context(), change.steps().Interleave(func(context.Context) error { return n.boundary() }).Run)
	return boundaries, err
}

// cut checks one way to end the upgrade early, and reports how many boundaries that way has.
func cut(t *testing.T, u upgrade, failAt, killAt int, restarts bool) int {
	t.Helper()
	n := newFakeNode(t, u)
	boundaries, err := n.run(failAt, killAt)
	how := fmt.Sprintf("failed at %d and killed at %d (%v)", failAt, killAt, err)
	if (err == nil) != (!u.refused && (failAt == 0 || failAt > boundaries) && (killAt == 0 || killAt > boundaries)) {
		t.Fatalf("%s: wrong result after %d boundaries", how, boundaries)
	}
	// systemd starts a kubelet that has crashed. A reboot starts any.
	if restarts || n.running == 0 {
		if err := n.start(t.Context()); err != nil || n.running == 0 {
			t.Fatalf("%s: kubelet %s does not start (%v) with\n%s%s", how, n.read(KubeletBinary), err, n.read(kubeadm.KubeletFlags), n.read(kubeadm.KubeletConfig))
		}
	}
	n.refused = false
	if _, err := n.run(0, 0); err != nil {
		t.Fatalf("%s, and run again: %v", how, err)
	}
	if err := n.start(t.Context()); err != nil || n.running != u.to {
		t.Fatalf("%s, and run again: 1.%d runs (%v)", how, n.running, err)
	}
	for _, path := range []string{PreviousFile, previousBinary, nextBinary} {
		if _, err := os.Lstat(n.root.Path(path)); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%s, and run again: %s is left", how, path)
		}
	}
	return boundaries
}

func TestAnUpgradeCutAtAnyStepLeavesAKubelet(t *testing.T) {
	for name, u := range map[string]upgrade{
		"master":                 {master: true, from: 34, to: 35},
		"worker":                 {from: 34, to: 35},
		"worker that skips 1.35": {from: 34, to: 37},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			whole := cut(t, u, 0, 0, true)
			for at := 1; at <= whole; at++ {
				cut(t, u, at, 0, true)
				cut(t, u, 0, at, true)
				cut(t, u, 0, at, false)
			}
			// The undo can be cut too.
			u.refused = true
			for at, withUndo := whole-1, cut(t, u, 0, 0, true); at <= withUndo; at++ {
				cut(t, u, at, 0, true)
				cut(t, u, 0, at, true)
			}
		})
	}
}

func TestAFailedUpgradeRestartsThePreviousKubeletItself(t *testing.T) {
	n := newFakeNode(t, upgrade{from: 34, to: 35, refused: true})
	_, err := n.run(0, 0)
	if err == nil || !strings.Contains(err.Error(), "does not stay up") || n.running != 34 {
		t.Fatalf("1.%d runs after: %v", n.running, err)
	}
	if n.read(kubeadm.KubeletFlags) != oldFlags || exists(n.root, kubeadm.KubeletInstance) {
		t.Fatal("the files are not as they were")
	}
}

func TestAKubeletOfAnotherReleaseIsToldFromAPatch(t *testing.T) {
	for what, c := range map[string]struct {
		installed, previous string
		other               bool
	}{
		"a minor upgrade":            {installed: "v1.36.8", other: true},
		"a patch upgrade":            {installed: "v1.37.0"},
		"an upgrade that was killed": {installed: "v1.37.3", previous: "v1.36.8", other: true},
		"no kubelet":                 {},
	} {
		root := state.Root(t.TempDir())
		files := map[string]string{KubeletBinary: c.installed, previousBinary: c.previous, PreviousFile: c.previous}
		for path, version := range files {
			if version == "" {
				continue
			}
			if err := atomicfile.Write(root.Path(path), []byte("#!/bin/sh\necho Kubernetes "+version+"\n"), 0o755); err != nil {
				t.Fatal(err)
			}
		}
		if other := (kubeletChange{root: root, version: spec.Version{Major: 1, Minor: 37, Patch: 3}}).isOtherRelease(t.Context()); other != c.other {
			t.Errorf("%s: got %v", what, other)
		}
	}
}
