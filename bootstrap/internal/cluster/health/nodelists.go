package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/network/overlay"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// observeNodes reads the nodes and what they are tried with, side by side, and then starts the probes.
// survey returns once the agents have said which nodes are masters.
func (v *view) observeNodes(ctx context.Context, in scope, survey func()) error {
	var (
		wg      sync.WaitGroup
		pods    map[string][]corev1.Pod
		common  overlay.Probe
		serving map[string][]netip.AddrPort
		errs    [3]error
	)
	if in.everyNode {
		wg.Go(func() { pods, errs[0] = v.systemPods(ctx, fields.Everything()) })
	}
	if v.self.Cluster.Network.Plugin == spec.Flannel {
		// A gate runs once for each batch, so it does without the list of every Service's pods.
		namespace := metav1.NamespaceAll
		if v.caller == ForGate {
			namespace = metav1.NamespaceSystem
		}
		wg.Go(func() { common, errs[1] = WorkloadProbe(ctx, v.api, v.self.Cluster) })
		wg.Go(func() { serving, errs[2] = v.api.ServingPods(ctx, namespace) })
	}
	err := v.listNodes(ctx, in, survey)
	if wg.Wait(); err != nil {
		return err
	}
	var ready []*nodeProbe
	for i := range v.nodes {
		if node := &v.nodes[i]; kube.NotReady(node) == nil {
			ready = append(ready, &nodeProbe{node: node, address: v.address(node), pods: pods[node.Name]})
		}
	}
	if !in.everyNode {
		errs[0] = eachNode(ready, func(_ int, p *nodeProbe) error {
			own, err := v.systemPods(ctx, fields.OneTermEqualSelector("spec.nodeName", p.node.Name))
			p.pods = own[p.node.Name]
			return err
		})
	}
	if err := cmp.Or(errs[0], errors.Join(errs[1:]...)); err != nil {
		return fmt.Errorf("list the pods and Services to try the nodes with: %w", err)
	}
	v.ready = ready
	v.probes = v.toEnter()
	v.probing.Go(func() { v.probeNodes(ctx, common, serving) })
	return nil
}

func (v *view) listNodes(ctx context.Context, in scope, survey func()) error {
	var options metav1.ListOptions
	if !in.everyNode {
		options.LabelSelector = kube.MasterLabel
	}
	list, err := v.api.CoreV1().Nodes().List(ctx, options)
	if err != nil {
		return fmt.Errorf("list the nodes: %w", err)
	}
	survey()
	v.nodes = slices.DeleteFunc(list.Items, func(node corev1.Node) bool {
		_, declared := v.masterOf(&node)
		return !in.everyNode && !declared
	})
	workers := make([]*corev1.Node, len(in.workers))
	err = eachNode(in.workers, func(i int, name string) (err error) {
		if workers[i], err = v.api.Node(ctx, name); err != nil {
			return fmt.Errorf("get node %s: %w", name, err)
		}
		return nil
	})
	for _, node := range workers {
		if node != nil {
			v.nodes = append(v.nodes, *node)
		}
	}
	return err
}

// systemPods returns pods of kube-system, by node.
func (v *view) systemPods(ctx context.Context, which fields.Selector) (map[string][]corev1.Pod, error) {
	list, err := v.api.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{FieldSelector: which.String(), ResourceVersion: "0"})
	if err != nil {
		return nil, err
	}
	byNode := map[string][]corev1.Pod{}
	for _, pod := range list.Items {
		byNode[pod.Spec.NodeName] = append(byNode[pod.Spec.NodeName], pod)
	}
	return byNode, nil
}
