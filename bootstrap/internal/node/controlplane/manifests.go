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

// rewritePods writes the static pods anew, and waits for those that differ. With resumed, an earlier run may
// have written a manifest and not waited, so a pod that is older than its manifest is restarted too.
func rewritePods(ctx context.Context, self state.Self, run Kubeadm, resumed bool) error {
	var paths []string
	written := map[string]time.Time{}
	for _, name := range kubeadm.ControlPlane() {
		paths, written[name] = append(paths, manifest(name)), Changed(self.Root, manifest(name))
	}
	var (
		old    = save(self.Root, paths...)
		before saved
		begun  time.Time
		pods   = map[string]*oldPod{}
	)
	note := func(ctx context.Context) error {
		for _, name := range kubeadm.ControlPlane() {
			pods[name] = findOldPod(ctx, self, name)
		}
		before, begun = save(self.Root, paths...), time.Now()
		return nil
	}
	write := func(ctx context.Context) error {
		if err := run(ctx, kubeadm.Manifests(self.Cluster, nextConfig)); err != nil {
			return err
		}
		return WriteSigner(self)
	}
	// replaced waits for the pods whose manifests have changed since note.
	replaced := func(ctx context.Context) (err error) {
		since, now := map[string]time.Time{APIServer: {}}, save(self.Root, paths...)
		for _, name := range kubeadm.ControlPlane() {
			path := self.Root.Path(manifest(name))
			if !bytes.Equal(before[path], now[path]) {
				if since[name] = begun; pods[name] != nil {
					defer meanwhile(ctx, self, 100*time.Millisecond, pods[name].makeWay)()
				}
				continue
			}
			// kubeadm writes a manifest that has not changed too, which would make its pod look old.
			err = errors.Join(err, unlessAbsent(os.Chtimes(path, time.Time{}, written[name])))
			if resumed && now[path] != nil {
				since[name] = written[name]
				err = errors.Join(err, Restart(ctx, self.Root, name, since[name]))
			}
		}
		if err := errors.Join(err, now.sync()); err != nil {
			return err
		}
		if err := Restart(ctx, self.Root, APIServer, since[APIServer]); err != nil {
			return err
		}
		return await(ctx, self, since)
	}
	probes := func(ctx context.Context) error {
		if path := self.Root.Path(manifest(APIServer)); !resumed && bytes.Equal(old[path], save(self.Root, paths...)[path]) {
			return nil
		}
		return checkProbes(ctx, self)
	}
	return workload.Restart{
		Name: "the control plane",
		Try:  []plan.Func{note, write, replaced, probes},
		Undo: []plan.Func{note, old.restore, replaced},
	}.Run(ctx)
}
