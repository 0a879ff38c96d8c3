package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/cluster/operation"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
)

func (c *conn) node(ctx context.Context, name string) (node *corev1.Node, err error) {
	err = plan.WaitFor(ctx, "the API", patience, func(ctx context.Context) (err error) {
		node, err = c.api.Node(ctx, name)
		return err
	})
	return node, err
}

func (c *conn) awaitNodes(ctx context.Context) (nodes []corev1.Node, err error) {
	err = plan.WaitFor(ctx, "the API", patience, func(ctx context.Context) (err error) {
		nodes, err = c.nodes(ctx)
		return err
	})
	return nodes, err
}

// awaitControllers waits until a controller manager leads, and has for a moment. None may do so for some 15 s after
// the leader has stopped, and until then a Service keeps sending requests to the pods that a drain ends.
// The wait is bounded, since the user may have turned the election off.
func (c *conn) awaitControllers(ctx context.Context) {
	var watch leaderWatch
	if err := plan.WaitFor(ctx, "a controller manager to lead", time.Minute, func(ctx context.Context) error {
		lease, err := c.api.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, "kube-controller-manager", metav1.GetOptions{})
		if err != nil {
			return unlessAbsent(err)
		}
		return watch.leads(lease.Spec)
	}); err != nil && ctx.Err() == nil {
		plan.Warnf(ctx, "%v", err)
	}
}

// leaderWatch compares only times from the lease itself, so the hosts' clocks need not agree.
type leaderWatch struct{ first *metav1.MicroTime }

// leads returns nil once the lease has been renewed since the first call, by a holder that has had time to start its controllers.
func (w *leaderWatch) leads(lease coordinationv1.LeaseSpec) error {
	const startsWithin = 2 * time.Second
	if w.first == nil {
		w.first = lease.RenewTime
	}
	switch {
	case lease.RenewTime.Equal(w.first), lease.RenewTime == nil, lease.HolderIdentity == nil, *lease.HolderIdentity == "":
		return errors.New("its lease has not been renewed yet")
	case lease.AcquireTime != nil && lease.RenewTime.Sub(lease.AcquireTime.Time) < startsWithin:
		return errors.New("it has only just been elected")
	}
	return nil
}

// drainBound is how long a disruption budget, or a pod that does not end, may hold a drain up.
const drainBound = 10 * time.Minute

// drain moves the pods that the node has once it is cordoned. One that is bound to it later is not waited for.
// A drain that fails leaves the node open to pods again. staysUp says that the host goes on running its containers,
// so that CoreDNS can serve out its last seconds after the drain.
func (c *conn) drain(ctx context.Context, name string, staysUp bool) error {
	plan.Infof(ctx, "draining node %s", name)
	var (
		pods   []corev1.Pod
		listed bool
	)
	err := plan.WaitFor(ctx, "node "+name+" to drain", drainBound, func(ctx context.Context) (err error) {
		if !listed {
			if err := c.api.Cordon(ctx, name); err != nil {
				return err
			}
			if pods, err = c.api.Evictable(ctx, name); err != nil {
				return err
			}
			if listed = true; slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil }) {
				c.awaitControllers(ctx)
			}
		}
		if staysUp {
			pods = c.api.WithoutRetiredDNS(ctx, pods)
		}
		return c.api.Evict(ctx, pods)
	})
	if err != nil && ctx.Err() == nil {
		return errors.Join(err, c.api.Uncordon(ctx, name))
	}
	return err
}

// awaitNode waits until a node is Ready with the kubelet that is stored, and uncordons it.
func (c *conn) awaitNode(ctx context.Context, name string) error {
	k := c.self.Cluster.Kubernetes
	return plan.WaitFor(ctx, "node "+name, patience, func(ctx context.Context) error {
		switch node, err := c.api.Node(ctx, name); {
		case err != nil || node == nil:
			return err
		case k.TrialOf.IsZero() && release(node.Status.NodeInfo.KubeletVersion) != k.Version:
			return fmt.Errorf("its kubelet still reports %s", node.Status.NodeInfo.KubeletVersion)
		case c.self.Cluster.Network.Plugin != spec.None && kube.NotReady(node) != nil:
			return kube.NotReady(node)
		}
		return c.api.Uncordon(ctx, name)
	})
}

// upload runs on this master, which is known to stay.
func (c *conn) upload(ctx context.Context, r *operation.Record, a change.Upload) error {
	me, _ := c.self.Cluster.Host(spec.Master, c.self.Host.ID)
	t := c.newTask(r, peers.Upload)
	t.Isolate = a.Isolate
	if err := c.ask(ctx, peers.Peer{Role: spec.Master, Host: me}, t, agentPatience); err != nil || !a.KubeProxy {
		return err
	}
	if a.Moves {
		return c.renewKubeProxies(ctx)
	}
	// kubeadm's DaemonSet would replace one pod at a time.
	patch := fmt.Appendf(nil, `{"spec":{"updateStrategy":{"rollingUpdate":{"maxUnavailable":%d}},"template":{"metadata":{"annotations":{"bootstrap/generation":"%d"}}}}}`,
		c.self.Cluster.Rollout.Batch(len(c.facts.Nodes)), c.self.Config.Generation)
	return plan.WaitFor(ctx, "the API to restart kube-proxy", patience, func(ctx context.Context) error {
		_, err := c.api.AppsV1().DaemonSets(metav1.NamespaceSystem).Patch(ctx, "kube-proxy", types.MergePatchType, patch, metav1.PatchOptions{})
		return unlessAbsent(err)
	})
}

func unlessAbsent(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// awaitAddons waits until our DaemonSets and CoreDNS run their new pods, unless a node that is down holds them up.
func (c *conn) awaitAddons(ctx context.Context) error {
	// A DaemonSet may replace its pods one node after another.
	addonsBound := patience + time.Duration(len(c.facts.Nodes))*30*time.Second
	return plan.WaitFor(ctx, "the add-ons", addonsBound, func(ctx context.Context) error {
		nodes, err := c.nodes(ctx)
		if err != nil || slices.ContainsFunc(nodes, func(n corev1.Node) bool { return kube.NotReady(&n) != nil }) {
			return err
		}
		for _, name := range []string{"kube-proxy", "bootstrap-net"} {
			set, err := c.api.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
			if unlessAbsent(err) != nil {
				return err
			}
			if s := set.Status; err == nil && (s.ObservedGeneration < set.Generation || min(s.UpdatedNumberScheduled, s.NumberAvailable) < s.DesiredNumberScheduled) {
				return fmt.Errorf("%s has %d of %d new pods, and %d ready", name, s.UpdatedNumberScheduled, s.DesiredNumberScheduled, s.NumberAvailable)
			}
		}
		dns, err := c.api.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, "coredns", metav1.GetOptions{})
		if err != nil {
			return unlessAbsent(err)
		}
		// Not all: a replica may have no node to go to.
		if s := dns.Status; s.ObservedGeneration < dns.Generation || s.Replicas > 0 && s.AvailableReplicas <= s.Replicas-s.UpdatedReplicas {
			return errors.New("no new pod of coredns is ready")
		}
		return nil
	})
}
