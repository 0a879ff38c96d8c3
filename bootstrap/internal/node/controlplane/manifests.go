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

	// note sets the rest, before each writing of the manifests.
	before saved
	begun  time.Time
	pods   map[string]*oldPod
}

func newPodsChange(self state.Self, run Kubeadm, resumed bool) *podsChange {
	c := &podsChange{self: self, kubeadm: run, resumed: resumed, written: map[string]time.Time{}, pods: map[string]*oldPod{}}
	for _, name := range kubeadm.ControlPlane() {
		c.written[name] = Changed(self.Root, manifest(name))
	}
	c.old = c.manifests()
	return c
}

func (c *podsChange) manifests() saved {
	var paths []string
	for _, name := range kubeadm.ControlPlane() {
		paths = append(paths, manifest(name))
	}
	return save(c.self.Root, paths...)
}

func (c *podsChange) run(ctx context.Context) error { return c.try(ctx, c.note, c.write, c.replaced) }

// runWith replaces the kubelet too. A kubelet of another minor release computes other UIDs for the static pods, and
// starts them again beside the running ones. So the old pods stop first, and only the new kubelet starts the new ones.
func (c *podsChange) runWith(ctx context.Context, kubelet kubeletChange) error {
	var stopped bool
	kubelet.lastly = []plan.Func{c.note, c.write, c.stop, func(context.Context) error { stopped = true; return nil }}
	errKubelet := kubelet.run(ctx)
	if !stopped {
		if c.begun.IsZero() {
			return errKubelet
		}
		return c.try(ctx, func(context.Context) error { return errKubelet })
	}
	// After a failure the previous kubelet runs again, and the pods go on to the new release all the same.
	return errors.Join(errKubelet, c.try(ctx, func(ctx context.Context) error {
		since := map[string]time.Time{}
		for _, name := range kubeadm.ControlPlane() {
			since[name] = c.begun
		}
		return await(ctx, c.self, since)
	}))
}

// try puts the old manifests back if one of the steps fails.
func (c *podsChange) try(ctx context.Context, steps ...plan.Func) error {
	return workload.Restart{Name: "the control plane", Try: append(steps, c.probes), Undo: []plan.Func{c.note, c.old.restore, c.replaced}}.Run(ctx)
}

func (c *podsChange) note(ctx context.Context) error {
	for _, name := range kubeadm.ControlPlane() {
		c.pods[name] = findOldPod(ctx, c.self, name)
	}
	c.before, c.begun = c.manifests(), time.Now()
	return nil
}

func (c *podsChange) write(ctx context.Context) error {
	if err := c.kubeadm(ctx, kubeadm.Manifests(c.self.Cluster, nextConfig)); err != nil {
		return err
	}
	return WriteSigner(c.self)
}

// stop ends the containers from before note.
func (c *podsChange) stop(ctx context.Context) error {
	err := c.manifests().sync()
	for _, name := range kubeadm.ControlPlane() {
		if err == nil {
			err = Restart(ctx, c.self.Root, name, c.begun)
		}
	}
	return err
}

// replaced waits for the pods whose manifests have changed since note.
func (c *podsChange) replaced(ctx context.Context) (err error) {
	root := c.self.Root
	since, now := map[string]time.Time{APIServer: {}}, c.manifests()
	for _, name := range kubeadm.ControlPlane() {
		path := root.Path(manifest(name))
		if !bytes.Equal(c.before[path], now[path]) {
			if since[name] = c.begun; c.pods[name] != nil {
				defer meanwhile(ctx, c.self, 100*time.Millisecond, c.pods[name].makeWay)()
			}
			continue
		}
		// kubeadm writes a manifest that has not changed too, which would make its pod look old.
		err = errors.Join(err, unlessAbsent(os.Chtimes(path, time.Time{}, c.written[name])))
		if c.resumed && now[path] != nil {
			since[name] = c.written[name]
			err = errors.Join(err, Restart(ctx, root, name, since[name]))
		}
	}
	if err := errors.Join(err, now.sync()); err != nil {
		return err
	}
	if err := Restart(ctx, root, APIServer, since[APIServer]); err != nil {
		return err
	}
	return await(ctx, c.self, since)
}

func (c *podsChange) probes(ctx context.Context) error {
	if path := c.self.Root.Path(manifest(APIServer)); !c.resumed && bytes.Equal(c.old[path], c.manifests()[path]) {
		return nil
	}
	return checkProbes(ctx, c.self)
}
