package controlplane

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/node/workload"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Kubelet is the kubelet's unit.
const Kubelet = "kubelet.service"

// kubeletBound is how long a kubelet may take to start.
const kubeletBound = 90 * time.Second

// Fetch puts the cluster's version of the kubelet at dest, unless that version is the installed one.
type Fetch func(ctx context.Context, dest string) error

// kubeletChange replaces the kubelet's binary, flags and configuration together. A kubelet may refuse the
// flags and feature gates of another release, and a node without one can't be reached. So the previous
// three are kept until the new kubelet is up, and are put back after a failure or, by RecoverKubelet, a kill.
type kubeletChange struct {
	root    state.Root
	version spec.Version
	fetch   Fetch
	// configure writes kubeadm.KubeletFiles anew. It must not stop the kubelet.
	configure      func(context.Context) error
	restart, await func(context.Context) error
	// lastly runs between the writing of the new files and the restart. The new kubelet stays only if proof succeeds too.
	lastly, proof []plan.Func
}

func newKubeletChange(self state.Self, fetch Fetch, configure plan.Func) kubeletChange {
	return kubeletChange{
		root: self.Root, version: self.Cluster.Kubernetes.Committed(), fetch: fetch, configure: configure,
		restart: func(ctx context.Context) error { return host.New().Restart(ctx, Kubelet) },
		await:   func(ctx context.Context) error { return awaitKubelet(ctx, self) },
	}
}

func (c kubeletChange) run(ctx context.Context) error { return c.locked(ctx, c.steps().Run) }

// isOtherRelease reports whether the installed kubelet is of another minor release than the one that replaces it.
func (c kubeletChange) isOtherRelease(ctx context.Context) bool {
	binary := KubeletBinary
	if exists(c.root, PreviousFile) {
		// An unfinished change may have installed a binary that has not run yet.
		binary = previousBinary
	}
	out, err := exec.CommandContext(ctx, c.root.Path(binary), "--version").Output()
	return err == nil && !strings.Contains(string(out), " v"+c.version.Release()+".")
}

// locked holds the lock by which RecoverKubelet knows that a change is alive.
func (c kubeletChange) locked(ctx context.Context, do plan.Func) error {
	var unlock func()
	if err := plan.WaitFor(ctx, "the lock on the kubelet's files", kubeletBound, func(context.Context) (err error) {
		unlock, err = host.Lock(c.root.Path(kubeletLock))
		return err
	}); err != nil {
		return err
	}
	defer unlock()
	return do(ctx)
}

func (c kubeletChange) steps() workload.Restart {
	previous := previousKubelet{c.root}
	return workload.Restart{
		Name:    "the kubelet",
		Prepare: append(previous.restoration(), c.fetchBinary, previous.save),
		Try:     slices.Concat([]plan.Func{c.configure, c.dropRemovedFlags, c.installBinary, c.sync}, c.lastly, []plan.Func{c.restart, c.await}, c.proof),
		Commit:  []plan.Func{previous.forget},
		// The copy stays until a change succeeds, since a kubeadm that was cut off may still be writing.
		Undo: append(previous.restoration(), c.restart, c.await),
		// An interrupted command must leave a kubelet too.
		Grace: kubeletBound,
	}
}

func (c kubeletChange) fetchBinary(ctx context.Context) error {
	if err := os.RemoveAll(c.root.Path(nextBinary)); err != nil {
		return err
	}
	return c.fetch(ctx, c.root.Path(nextBinary))
}

func (c kubeletChange) dropRemovedFlags(ctx context.Context) error {
	path := c.root.Path(kubeadm.KubeletFlags)
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	kept, dropped := kubeadm.WithoutRemovedFlags(string(text), c.version)
	if len(dropped) == 0 {
		return nil
	}
	plan.Warnf(ctx, "the kubelet %s no longer has %s, so that is left out of %s", c.version, strings.Join(dropped, ", "), kubeadm.KubeletFlags)
	return atomicfile.Write(path, []byte(kept), 0o644)
}

func (c kubeletChange) installBinary(context.Context) error {
	return unlessAbsent(os.Rename(c.root.Path(nextBinary), c.root.Path(KubeletBinary)))
}

// sync is for kubeadm's files too, since it syncs nothing.
func (c kubeletChange) sync(context.Context) error {
	return errors.Join(save(c.root, kubeadm.KubeletFiles()...).sync(),
		atomicfile.SyncDir(c.root.Path(kubeadm.KubeletDir)), atomicfile.SyncDir(c.root.Path(state.BinDir)))
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func awaitKubelet(ctx context.Context, self state.Self) error {
	ctx, cancel := plan.Within(ctx, kubeletBound)
	defer cancel()
	return AwaitKubelet(ctx, self)
}

// A kubelet opens its port before it has finished starting, so it counts as up only once it has lasted.
const (
	lastsFor = 2 * time.Second
	// lastsAfterCrash holds for one that systemd has had to restart.
	lastsAfterCrash = 10 * time.Second
)

// AwaitKubelet returns once the kubelet is up, and gives up on one that keeps crashing.
func AwaitKubelet(ctx context.Context, self state.Self) error {
	machine, starts := host.New(), map[string]bool{}
	return plan.Wait(ctx, "the kubelet", func(ctx context.Context) error {
		unit, err := machine.Unit(ctx, Kubelet)
		if err != nil {
			return err
		}
		if starts[unit.Invocation] = true; len(starts) > maxCrashes {
			return plan.Permanent(errors.New("the kubelet does not stay up:\n" + fault.Indent(machine.Journal(ctx, Kubelet, 8))))
		}
		address := kubeadm.KubeletHealth(self.Cluster)
		// The age is negative after the clock was set back.
		switch age := time.Since(unit.Started); {
		case !unit.Active:
			return errors.New("it is not running")
		case age >= 0 && (age < lastsFor || unit.Restarts > 0 && age < lastsAfterCrash):
			return errors.New("it has only just started")
		case address == "":
			return nil
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
