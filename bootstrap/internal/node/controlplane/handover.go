package controlplane

import (
	"context"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"example.com/bootstrap/bootstrap/internal/driver/host/cri"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

// This file ends two of Kubernetes' timers early, once what they wait for has happened. If it fails, they run out as
// usual, so it reports no errors.

// meanwhile calls work at intervals with a client of any API server, until it returns true or stop is called.
func meanwhile(ctx context.Context, self state.Self, interval time.Duration, work func(context.Context, kubernetes.Interface) bool) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		// An adopted master has no key with which to sign a client's certificate.
		if !self.Host.Joined {
			return
		}
		api, err := peers.API(self)
		for done := err != nil; !done && plan.Pause(ctx, interval); {
			done = work(ctx, api)
		}
	})
	return func() { cancel(); wg.Wait() }
}

// oldPod is a static pod whose manifest is about to change. A kubelet starts its successor only after it has ended.
// It finds that it has not, and looks again after 10 to 15 s, or as soon as the mirror pod is deleted.
type oldPod struct {
	name, uid string
	// cgroup is a directory. Its removal is the last thing that a kubelet does for a pod.
	cgroup string
	ended  bool
}

// findOldPod returns nil if it can't tell when the component's pod ends.
func findOldPod(ctx context.Context, self state.Self, component string) *oldPod {
	name := component + "-" + self.Host.Name
	uid, cgroup, err := runtime(self.Root).PodCgroup(ctx, metav1.NamespaceSystem, name)
	// The first is for cgroup v2, and the second for v1.
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/memory"} {
		if dir := path.Join(mount, cgroup); err == nil && cgroup != "" && exists(self.Root, dir) {
			return &oldPod{name: name, uid: uid, cgroup: self.Root.Path(dir)}
		}
	}
	return nil
}

// makeWay deletes the mirror pod once the pod has ended, which the kubelet would do next. It reports whether it is done.
func (p *oldPod) makeWay(ctx context.Context, api kubernetes.Interface) bool {
	if !p.ended {
		// The kubelet has until the next call to note the end.
		_, err := os.Stat(p.cgroup)
		p.ended = os.IsNotExist(err)
		return false
	}
	pods := api.CoreV1().Pods(metav1.NamespaceSystem)
	mirror, err := pods.Get(ctx, p.name, metav1.GetOptions{})
	if err == nil && mirror.Annotations[corev1.MirrorPodAnnotationKey] == p.uid {
		err = pods.Delete(ctx, p.name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(mirror.UID))})
	}
	return err == nil || apierrors.IsNotFound(err)
}

// releaseLeases lets another master lead at once. A controller manager keeps its lease when it stops, and so does a
// scheduler whose API server has stopped first. Nobody would lead for 15 s.
func releaseLeases(ctx context.Context, api kubernetes.Interface, hostname string, containers []cri.Container) {
	leases := api.CoordinationV1().Leases(metav1.NamespaceSystem)
	for _, name := range []string{"kube-controller-manager", "kube-scheduler"} {
		if lease, err := leases.Get(ctx, name, metav1.GetOptions{}); err == nil && abandoned(lease, hostname, containers, time.Now()) {
			lease.Spec.HolderIdentity = new("")
			// This fails if anybody has written the lease since.
			_, _ = leases.Update(ctx, lease, metav1.UpdateOptions{})
		}
	}
}

// silentFor is longer than the 2 s between a leader's renewals. It protects the lease of another host with the same hostname.
const silentFor = 3 * time.Second

// abandoned reports whether a lease is held by a process of this host that no longer runs.
func abandoned(lease *coordinationv1.Lease, hostname string, containers []cri.Container, now time.Time) bool {
	s := lease.Spec
	if s.HolderIdentity == nil || !strings.HasPrefix(*s.HolderIdentity, hostname+"_") || s.Strategy != nil || s.RenewTime == nil || now.Sub(s.RenewTime.Time) < silentFor {
		return false
	}
	return !slices.ContainsFunc(containers, func(c cri.Container) bool {
		// A time still to come means that the clock was set back.
		return c.Name == lease.Name && !c.Exited && (!c.Created.After(s.RenewTime.Time) || c.Created.After(now))
	})
}

// handOverLeases releases the leases that this host's restarted components leave behind, until stop is called.
func handOverLeases(ctx context.Context, self state.Self) (stop func()) {
	return meanwhile(ctx, self, 500*time.Millisecond, func(ctx context.Context, api kubernetes.Interface) bool {
		releaseOwnLeases(ctx, api, self.Root)
		return false
	})
}

// ReleaseLeases does the same once, for the leases that a restore has brought back.
func ReleaseLeases(ctx context.Context, self state.Self) {
	if !self.Host.Joined {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, silentFor)
	defer cancel()
	if api, err := peers.API(self); err == nil {
		releaseOwnLeases(ctx, api, self.Root)
	}
}

func releaseOwnLeases(ctx context.Context, api kubernetes.Interface, root state.Root) {
	hostname, errName := os.Hostname()
	if containers, err := runtime(root).Containers(ctx); err == nil && errName == nil {
		releaseLeases(ctx, api, hostname, containers)
	}
}
