package controlplane

import (
	"bytes"
	"context"
	"errors"
	"os"
	"time"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/node/workload"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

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

// restore puts the files back, as many as it can.
func (s saved) restore(context.Context) (err error) {
	for path, data := range s {
		err = errors.Join(err, atomicfile.Write(path, data, 0o600))
	}
	return err
}

// sync is for kubeadm's files, since it syncs nothing. A file is synced the same way as a folder.
func (s saved) sync() (err error) {
	for path := range s {
		err = errors.Join(err, atomicfile.SyncDir(path))
	}
	return err
}

func manifest(name string) string { return kubeadm.ManifestDir + "/" + name + ".yaml" }

func manifests() (paths []string) {
	for _, name := range kubeadm.ControlPlane() {
		paths = append(paths, manifest(name))
	}
	return paths
}

// podsChange writes the static pods anew, and waits for those that differ.
type podsChange struct {
	self    state.Self
	kubeadm Kubeadm
	// resumed says that an earlier run may have written a manifest and not waited, so a pod that is older than its
	// manifest is restarted too.
	resumed bool
	// old holds the manifests from before the change, and written when each component's was written.
	old     saved
	written map[string]time.Time

	// The rest belongs to one way, forward or back. It began with the manifests in before, and leads to those in next.
	begun        time.Time
	before, next saved
	// cgroups holds those of the pods that ran then, by component.
	cgroups map[string]string
}

func newPodsChange(self state.Self, run Kubeadm, resumed bool) *podsChange {
	c := &podsChange{self: self, kubeadm: run, resumed: resumed, old: save(self.Root, manifests()...), written: map[string]time.Time{}, cgroups: map[string]string{}}
	for _, name := range kubeadm.ControlPlane() {
		c.written[name] = Changed(self.Root, manifest(name))
	}
	return c
}

func (c *podsChange) run(ctx context.Context) error { return c.try(ctx, c.note, c.generate, c.replace) }

// runWith replaces the kubelet too. A kubelet of another minor release computes other UIDs for the static pods, and
// starts them again beside the running ones. So the old pods stop first, and only the new kubelet starts the new ones.
func (c *podsChange) runWith(ctx context.Context, kubelet kubeletChange) error {
	var (
		stopped bool
		errPods error
	)
	kubelet.lastly = []plan.Func{c.note, c.generate, c.writeAndStop, func(context.Context) error { stopped = true; return nil }}
	// If the pods go back, the kubelet must go back first: it may not be newer than the API server.
	kubelet.proof = []plan.Func{func(ctx context.Context) error {
		errPods = plan.InOrder(ctx, c.awaitAll, c.probes)
		return errPods
	}}
	errKubelet := kubelet.run(ctx)
	switch {
	case errKubelet == nil || c.begun.IsZero():
		return errKubelet
	case !stopped || errPods != nil:
		return c.try(ctx, func(context.Context) error { return errKubelet })
	}
	// The previous kubelet runs again, and the pods go on to the new release all the same.
	return errors.Join(errKubelet, c.try(ctx, c.awaitAll))
}

func (c *podsChange) awaitAll(ctx context.Context) error { return await(ctx, c.self, c.restarted()) }

// restarted gives the time of writeAndStop for each component. One whose phase the user skips may have no manifest.
func (c *podsChange) restarted() map[string]time.Time {
	since := map[string]time.Time{}
	for _, name := range kubeadm.ControlPlane() {
		if exists(c.self.Root, manifest(name)) {
			since[name] = c.begun
		}
	}
	return since
}

// try puts the old manifests back if one of the steps fails.
func (c *podsChange) try(ctx context.Context, steps ...plan.Func) error {
	back := func(context.Context) error { c.next = c.old; return nil }
	return workload.Restart{Name: "the control plane", Try: append(steps, c.probes), Undo: []plan.Func{c.note, back, c.replace}}.Run(ctx)
}

func (c *podsChange) note(ctx context.Context) error {
	for _, name := range kubeadm.ControlPlane() {
		c.cgroups[name] = podCgroup(ctx, c.self, name)
	}
	c.before, c.begun = save(c.self.Root, manifests()...), time.Now()
	return nil
}

// generate has kubeadm make the next manifests, out of the kubelet's sight if it can.
func (c *podsChange) generate(ctx context.Context) (err error) {
	if args := kubeadm.Manifests(c.self.Cluster, nextConfig); kubeadm.Rootless(c.self.Cluster) {
		err = c.kubeadm(ctx, args)
		c.next = save(c.self.Root, manifests()...)
	} else {
		c.next, err = dryRun(ctx, c.self.Root, c.kubeadm, append(args, "--dry-run"), manifests()...)
	}
	for path, text := range c.next {
		c.next[path] = withSigner(c.self, text)
	}
	return err
}

// writeAndStop ends the containers from before note, and does not wait for new ones.
func (c *podsChange) writeAndStop(ctx context.Context) error {
	err := errors.Join(c.next.restore(ctx), WriteSigner(c.self))
	for _, name := range kubeadm.ControlPlane() {
		if err == nil {
			err = Restart(ctx, c.self.Root, name, c.begun)
		}
	}
	return err
}

// replace writes the manifests that differ, and waits for their pods.
func (c *podsChange) replace(ctx context.Context) (err error) {
	root, since := c.self.Root, map[string]time.Time{APIServer: {}}
	var swaps []swap
	for _, name := range kubeadm.ControlPlane() {
		path := root.Path(manifest(name))
		if text, has := c.next[path]; has && !bytes.Equal(c.before[path], text) {
			s := swap{path, text, c.cgroups[name]}
			since[name], swaps, err = c.begun, append(swaps, s), errors.Join(err, s.begin())
			continue
		}
		// kubeadm may have written a manifest that has not changed, which would make its pod look old.
		err = errors.Join(err, unlessAbsent(os.Chtimes(path, time.Time{}, c.written[name])))
		if c.resumed && c.before[path] != nil {
			since[name] = c.written[name]
			err = errors.Join(err, Restart(ctx, root, name, since[name]))
		}
	}
	if err = errors.Join(err, WriteSigner(c.self), save(root, manifests()...).sync()); err == nil {
		err = Restart(ctx, root, APIServer, since[APIServer])
	}
	if err := errors.Join(err, finishSwaps(ctx, swaps)); err != nil {
		return err
	}
	return await(ctx, c.self, since)
}

func (c *podsChange) probes(ctx context.Context) error {
	if path := c.self.Root.Path(manifest(APIServer)); !c.resumed && bytes.Equal(c.old[path], c.next[path]) {
		return nil
	}
	return checkProbes(ctx, c.self)
}
