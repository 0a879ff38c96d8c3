package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	namePrefix = "simulated-"
	// renewEvery is a kubelet's default, for a lease of four times as long.
	renewEvery = 10 * time.Second
	// addAtOnce is how many workers get their pods before their Nodes. Kubernetes deletes the pods of a Node that stays away.
	addAtOnce = 100
)

// fleet is the simulated workers. Each has a Node, a lease and its DaemonSets' pods, which are copies of a real worker's.
type fleet struct {
	dir, like, listen string
	addresses, pods   netip.Prefix
	taskTime          time.Duration

	api     kubernetes.Interface
	node    *corev1.Node
	daemons []corev1.Pod
	// stops ends the renewal of each worker's lease.
	stops []context.CancelFunc
}

func nameOf(i int) string { return fmt.Sprintf("%s%04d", namePrefix, i) }

func offset(from netip.Prefix, by int) netip.Addr {
	first := from.Addr().As4()
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, binary.BigEndian.Uint32(first[:])+uint32(by))))
}

func (f *fleet) start(ctx context.Context, fail func(error)) error {
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(f.dir, "admin.conf"))
	if err != nil {
		return err
	}
	config.QPS = -1
	if f.api, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	if f.node, err = f.api.CoreV1().Nodes().Get(ctx, f.like, metav1.GetOptions{}); err != nil {
		return err
	}
	pods, err := f.api.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + f.like})
	if err != nil {
		return err
	}
	f.daemons = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOf(&pod)
		return owner == nil || owner.Kind != "DaemonSet"
	})
	go func() { fail(f.serveKubelets()) }()
	return f.runPods(ctx)
}

func (f *fleet) grow(ctx context.Context, n int, fail func(error)) error {
	if f.api == nil {
		if err := f.start(ctx, fail); err != nil {
			return err
		}
	}
	for len(f.stops) < n {
		from, to := len(f.stops), min(len(f.stops)+addAtOnce, n)
		for _, add := range []func(context.Context, int) error{f.addPods, f.addNode} {
			if err := each(from, to, func(i int) error { return add(ctx, i) }); err != nil {
				return err
			}
		}
		for i := from; i < to; i++ {
			renewing, stop := context.WithCancel(ctx)
			f.stops = append(f.stops, stop)
			go f.renewLease(renewing, nameOf(i))
		}
	}
	return nil
}

func each(from, to int, do func(int) error) error {
	var group errgroup.Group
	group.SetLimit(32)
	for i := from; i < to; i++ {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

// addPods does the work of the DaemonSet controller and the scheduler, whose rate limits would take minutes.
func (f *fleet) addPods(ctx context.Context, i int) error {
	for _, model := range f.daemons {
		pod := &corev1.Pod{Spec: *model.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
			Name: model.GenerateName + nameOf(i), Labels: model.Labels, Annotations: model.Annotations, OwnerReferences: model.OwnerReferences,
		}}
		pod.Spec.NodeName, pod.Spec.Affinity = nameOf(i), nil
		pod, err := f.api.CoreV1().Pods(model.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		pod.Status, pod.ResourceVersion = model.Status, ""
		if _, err := f.api.CoreV1().Pods(model.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	return nil
}

func (f *fleet) addNode(ctx context.Context, i int) error {
	subnet := netip.PrefixFrom(offset(f.pods, i<<8), 24).String()
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nameOf(i), Labels: maps.Clone(f.node.Labels)},
		Spec:       corev1.NodeSpec{PodCIDR: subnet, PodCIDRs: []string{subnet}}, Status: *f.node.Status.DeepCopy(),
	}
	node.Labels[corev1.LabelHostname] = node.Name
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: offset(f.addresses, 1+i).String()}}
	// A kubelet that declares no feature is asked for exec in the one protocol that serveKubelets speaks.
	node.Status.DaemonEndpoints.KubeletEndpoint.Port, node.Status.DeclaredFeatures = kubeletPort, nil
	if _, err := f.api.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil {
		return err
	}
	// A new Node is tainted as not ready, and the controller manager would be slow to undo that.
	_, err := f.api.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, []byte(`{"spec":{"taints":null}}`), metav1.PatchOptions{})
	return err
}

func (f *fleet) renewLease(ctx context.Context, name string) {
	leases := f.api.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &name, LeaseDurationSeconds: new(int32(4 * renewEvery / time.Second))},
	}
	for pause := rand.N(renewEvery); ; pause = renewEvery {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		lease.Spec.RenewTime = new(metav1.NowMicro())
		// An update creates a lease that is missing.
		renewed, err := leases.Update(ctx, lease, metav1.UpdateOptions{})
		if err != nil {
			slog.Warn("renew a lease", "node", name, "error", err)
			renewed, err = leases.Get(ctx, name, metav1.GetOptions{})
		}
		if err == nil {
			lease = renewed
		}
	}
}

// silence marks the Nodes at once, as the controller manager would after its grace period.
func (f *fleet) silence(ctx context.Context, n int, _ func(error)) error {
	const patch = `{"status":{"conditions":[{"type":"Ready","status":"Unknown","reason":"NodeStatusUnknown","message":"Kubelet stopped posting node status."}]}}`
	return each(0, min(n, len(f.stops)), func(i int) error {
		f.stops[i]()
		_, err := f.api.CoreV1().Nodes().PatchStatus(ctx, nameOf(i), []byte(patch))
		return err
	})
}
