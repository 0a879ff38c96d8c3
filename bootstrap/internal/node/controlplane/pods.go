// Package controlplane changes a node that is running: its static pods, their certificates and its kubelet.
package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/host/cri"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/node/apiserver"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// APIServer is the name of that static pod's container.
const APIServer = "kube-apiserver"

const (
	// stopGrace lets requests finish. Watches would hold a stopping API server for the kubelet's whole 30 s.
	stopGrace = 3 * time.Second
	// startBound is kubeadm's own patience with a static pod.
	startBound = 4 * time.Minute
	// replaceBound outlasts the 20 s in which a kubelet rereads its manifests.
	replaceBound = 30 * time.Second
	// maxCrashes is how often a new container may exit before its settings are blamed.
	maxCrashes = 3
	// An API server that exits within rejectsWithin has not waited for etcd, which it does for 20 s.
	rejectsWithin = 10 * time.Second
	// rejectsFor outlasts the kubelet's first restart of a container, which may be immediate.
	rejectsFor = 5 * time.Second
)

func runtime(root state.Root) cri.Client { return cri.Client{Socket: root.Path(host.ContainerdSocket)} }

// newest returns a static pod's latest container, or the zero one.
func newest(ctx context.Context, root state.Root, name string) (cri.Container, error) {
	all, err := runtime(root).Containers(ctx)
	if i := slices.IndexFunc(all, func(c cri.Container) bool { return c.Namespace == "kube-system" && c.Name == name }); i >= 0 {
		return all[i], err
	}
	return cri.Container{}, err
}

// Changed returns when the last of these files was written. A time still to come counts as none, or a
// clock that was set back would restart a pod again and again.
func Changed(root state.Root, files ...string) (last time.Time) {
	for _, file := range files {
		if info, err := os.Stat(root.Path(file)); err == nil && info.ModTime().After(last) && info.ModTime().Before(time.Now()) {
			last = info.ModTime()
		}
	}
	return last
}

// Predates reports whether a static pod runs, and has since before t.
func Predates(ctx context.Context, root state.Root, name string, t time.Time) (bool, error) {
	c, err := newest(ctx, root, name)
	return c.Running && c.Created.Before(t), err
}

// Restart has the kubelet start a static pod anew if it predates t. It does not wait for that.
func Restart(ctx context.Context, root state.Root, name string, t time.Time) error {
	c, err := newest(ctx, root, name)
	if err != nil || !c.Running || !c.Created.Before(t) {
		return err
	}
	plan.Infof(ctx, "restarting %s", name)
	return runtime(root).Remove(ctx, c.ID, stopGrace)
}

// RestartAPIServer is Restart for the API server, and returns once that is ready.
func RestartAPIServer(ctx context.Context, self state.Self, t time.Time) error {
	if err := Restart(ctx, self.Root, APIServer, t); err != nil {
		return err
	}
	return await(ctx, self, map[string]time.Time{APIServer: t})
}

// Reread restarts an API server that has not read the files of ours that it reads only as it starts.
// That may be one of an adopted host, which kubeadm set up.
func Reread(ctx context.Context, self state.Self) error {
	server, err := apiserver.Read(self.Root)
	if err != nil || server == nil {
		return err
	}
	files := slices.DeleteFunc([]string{server.Flag("etcd-cafile"), server.Flag("encryption-provider-config")}, func(file string) bool {
		return file != state.ClientCA && file != state.EncryptionFile
	})
	if len(files) == 0 {
		return nil
	}
	return RestartAPIServer(ctx, self, Changed(self.Root, files...))
}

func connect(self state.Self) (*kube.Client, error) {
	if self.Host.Joined {
		return kube.AdminOf(self.Secrets, netip.AddrPortFrom(self.Host.Address, spec.APIServerPort).String())
	}
	server, err := apiserver.Read(self.Root)
	if err != nil || server == nil {
		return nil, errors.Join(err, errors.New("this host has no API server"))
	}
	return server.Connect(self.Root)
}

// await waits until each of these pods runs in a container that is no older than its time, and the API
// server is ready. It gives up on one that keeps crashing.
func await(ctx context.Context, self state.Self, since map[string]time.Time) error {
	api, err := connect(self)
	if err != nil {
		return err
	}
	ctx, cancel := plan.Within(ctx, startBound)
	defer cancel()
	defer handOverLeases(ctx, self, api)()
	crashed := map[string]map[string]bool{}
	var rejected rejections
	overdue := time.After(replaceBound)
	return plan.Wait(ctx, "the control plane", func(ctx context.Context) (pending error) {
		select {
		case <-overdue:
			if err := unblock(ctx, self.Root, since); err != nil {
				plan.Warnf(ctx, "%v", err)
			}
		default:
		}
		for _, name := range kubeadm.ControlPlane() {
			t, wanted := since[name]
			if !wanted {
				continue
			}
			switch c, err := newest(ctx, self.Root, name); {
			case err != nil:
				return err
			case c.ID == "" || c.Created.Before(t):
				pending = fmt.Errorf("the kubelet has not started %s yet", name)
			// The other two exit while their API server is away, whatever their settings.
			case c.Exited && name != APIServer && api.Ready(ctx) != nil:
				pending = cmp.Or(pending, fmt.Errorf("%s has exited, and the API server is not ready", name))
			case c.Exited:
				if crashed[name] == nil {
					crashed[name] = map[string]bool{}
				}
				output := host.New().FailedPodLogs(ctx, name, t, 1)
				if crashed[name][c.ID] = true; len(crashed[name]) >= maxCrashes || rejected.again(c, output, time.Now()) {
					return plan.Permanent(fmt.Errorf("%s does not stay up:\n%s", name, fault.Indent(host.New().FailedPodLogs(ctx, name, time.Time{}, 8))))
				}
				if name != APIServer && len(crashed[name]) == 1 {
					revive(ctx, self.Root)
				}
				pending = exited(name, output)
			// One with a flag that it does not know runs for a moment too.
			case !c.Running || time.Since(c.Created) < 3*time.Second:
				pending = fmt.Errorf("%s is starting", name)
			}
		}
		if pending != nil {
			return pending
		}
		if err := api.Ready(ctx); err != nil {
			return err
		}
		revive(ctx, self.Root)
		return nil
	})
}

// rejections recognises an API server that rejects its settings, without waiting for maxCrashes. The kubelet's back-off
// would put the last of those after replaceBound, and a kubelet that unblock has restarted delays the way back as long again.
type rejections struct{ first time.Time }

// again notes a container that has exited with this output, and reports whether an earlier one has failed as quickly.
func (r *rejections) again(c cri.Container, output string, now time.Time) bool {
	// The previous server may still have the port.
	if c.Name != APIServer || now.Sub(c.Created) > rejectsWithin || strings.Contains(output, "address already in use") {
		return false
	}
	if r.first.IsZero() {
		r.first = c.Created
	}
	return c.Created.Sub(r.first) >= rejectsFor
}

// exited says that a component has exited. It adds the last line of its output, which is usually the cause.
func exited(name, output string) error {
	if i := strings.LastIndex(output, "\n"); i >= 0 {
		return fmt.Errorf("%s has exited; its last line was: %.300s", name, output[i+1:])
	}
	return fmt.Errorf("%s has exited", name)
}

// unblock restarts a kubelet that has not started the new API server. Until a kubelet has heard from the
// API, it ends no pod, and so starts none of the same name. If it depends on that very server, it waits
// for ever. A new kubelet knows only the new manifests.
func unblock(ctx context.Context, root state.Root, since map[string]time.Time) error {
	if c, err := newest(ctx, root, APIServer); err != nil || c.Running && !c.Created.Before(since[APIServer]) {
		return err
	}
	plan.Infof(ctx, "restarting the kubelet, which has not started %s successfully in %s", APIServer, replaceBound)
	for name, t := range since {
		// The new kubelet would leave the old container running, on the new one's port.
		if err := Restart(ctx, root, name, t); err != nil {
			return err
		}
	}
	return host.New().Restart(ctx, Kubelet)
}

// revive spares the other two pods the kubelet's back-off. They exit when their API server is away for long.
func revive(ctx context.Context, root state.Root) {
	all, _ := runtime(root).Containers(ctx) // Without this they come back too, only later.
	for _, c := range all {
		if c.Exited && c.Namespace == "kube-system" && c.Name != APIServer && slices.Contains(kubeadm.ControlPlane(), c.Name) {
			_ = runtime(root).Remove(ctx, c.ID, 0)
		}
	}
}
