package controlplane

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"example.com/bootstrap/bootstrap/internal/driver/host/cri"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// releaseLeases lets another master lead at once. A controller manager keeps its lease when it stops, and so does a
// scheduler whose API server has stopped first. Nobody would lead for 15 s.
func releaseLeases(ctx context.Context, api kubernetes.Interface, hostname string, containers []cri.Container) {
	leases := api.CoordinationV1().Leases(metav1.NamespaceSystem)
	for _, name := range []string{controllerManager, scheduler} {
		if lease, err := leases.Get(ctx, name, metav1.GetOptions{}); err == nil && abandoned(lease, hostname, containers, time.Now()) {
			lease.Spec.HolderIdentity = new("")
			// This fails if anybody has written the lease since.
			_, _ = leases.Update(ctx, lease, metav1.UpdateOptions{})
		}
	}
}

// silentFor is longer than the 2 s between a leader's renewals, and than a list of containers may be out of date.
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
// own is this host's API server. It reports no errors, since a lease expires in any case.
func handOverLeases(ctx context.Context, self state.Self, own *kube.Client) (stop func()) {
	early, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	if self.Host.Joined {
		wg.Go(func() {
			for api, err := peers.API(self); err == nil && plan.Pause(early, 500*time.Millisecond); {
				releaseOwnLeases(early, api, self)
			}
		})
	}
	return func() {
		cancel()
		wg.Wait()
		// Without another master, this is the first chance.
		releaseOwnLeases(ctx, own, self)
	}
}

// ReleaseLeases does the same once, for the leases that a restore has brought back.
func ReleaseLeases(ctx context.Context, self state.Self) {
	if !self.Host.Joined {
		return
	}
	if api, err := peers.API(self); err == nil {
		releaseOwnLeases(ctx, api, self)
	}
}

func releaseOwnLeases(ctx context.Context, api kubernetes.Interface, self state.Self) {
	ctx, cancel := context.WithTimeout(ctx, silentFor)
	defer cancel()
	hostname, errName := os.Hostname()
	if containers, err := runtime(self.Root).Containers(ctx); err == nil && errName == nil && unshared(hostname, self) {
		releaseLeases(ctx, api, hostname, containers)
	}
}

// unshared reports whether no other master can have this hostname, which is all that a lease says of its holder.
// Nodes' names differ, so hostnames do if they are the nodes' names.
func unshared(hostname string, self state.Self) bool {
	masters := self.Cluster.Masters
	return len(masters) == 1 || strings.EqualFold(hostname, self.Host.Name) && !slices.ContainsFunc(masters, func(m spec.Host) bool { return m.Name != "" })
}
