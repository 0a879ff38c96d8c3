package addons

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
)

// workload is the part that DaemonSets, Deployments and StatefulSets share.
type workload struct {
	name, namespace string
	daemon          bool
	selector        labels.Selector
	pod             corev1.PodSpec
}

// Ready checks once that the workloads among objs work on a node: each DaemonSet meant for the
// node has a pod there, and every pod of theirs on it is ready. Otherwise its error says why not.
// The node's own kubelet credential is enough.
func Ready(ctx context.Context, client kubernetes.Interface, objs []*unstructured.Unstructured, node string) error {
	workloads, err := workloadsOf(objs)
	if err != nil || len(workloads) == 0 {
		return err
	}
	pods, err := client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String(),
	})
	if err != nil {
		return fmt.Errorf("list the pods on %s: %w", node, err)
	}
	for _, w := range workloads {
		found := false
		for i := range pods.Items {
			pod := &pods.Items[i]
			if pod.Spec.NodeName != node || !w.owns(pod) {
				continue
			}
			found = true
			if reason := PodReason(pod); reason != "" {
				return fmt.Errorf("pod %s/%s: %s", pod.Namespace, pod.Name, reason)
			}
		}
		if w.daemon && !found {
			if err := w.explainAbsence(ctx, client, node); err != nil {
				return err
			}
		}
	}
	return nil
}

func workloadsOf(objs []*unstructured.Unstructured) ([]workload, error) {
	var all []workload
	for _, obj := range objs {
		if obj.GroupVersionKind().Group != appsv1.GroupName || podSpecPath(obj) == nil {
			continue
		}
		var shared struct {
			Spec struct {
				Selector *metav1.LabelSelector  `json:"selector"`
				Template corev1.PodTemplateSpec `json:"template"`
			} `json:"spec"`
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &shared); err != nil {
			return nil, fmt.Errorf("read %s: %w", describe(obj), err)
		}
		selector, err := metav1.LabelSelectorAsSelector(shared.Spec.Selector)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", describe(obj), err)
		}
		w := workload{describe(obj), obj.GetNamespace(), obj.GetKind() == "DaemonSet", selector, shared.Spec.Template.Spec}
		if w.namespace == "" {
			w.namespace = metav1.NamespaceDefault
		}
		all = append(all, w)
	}
	return all, nil
}

// owns leaves out pods that are going, and a Deployment's failed ones, which linger once replaced.
func (w workload) owns(pod *corev1.Pod) bool {
	ended := pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	return pod.Namespace == w.namespace && w.selector.Matches(labels.Set(pod.Labels)) &&
		pod.DeletionTimestamp == nil && (w.daemon || !ended)
}

// explainAbsence says why a DaemonSet has no pod on a node. It is nil if none belongs there.
func (w workload) explainAbsence(ctx context.Context, client kubernetes.Interface, name string) error {
	node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("get node %s: %w", name, err)
	}
	if !belongsOn(&w.pod, node) {
		return nil
	}
	// A kubelet may not list unscheduled pods. It gets the plain answer below.
	pending, err := client.CoreV1().Pods(w.namespace).List(ctx, metav1.ListOptions{
		LabelSelector: w.selector.String(), FieldSelector: "spec.nodeName=",
	})
	if err == nil {
		for i := range pending.Items {
			if pod := &pending.Items[i]; pod.Spec.NodeName == "" && pinnedTo(pod, name) {
				return fmt.Errorf("pod %s/%s: %s", pod.Namespace, pod.Name, PodReason(pod))
			}
		}
	}
	return fmt.Errorf("%s has no pod on %s yet", w.name, name)
}

// pinnedTo reports whether the DaemonSet controller made pod for this node.
func pinnedTo(pod *corev1.Pod, node string) bool {
	for _, term := range requiredTerms(&pod.Spec) {
		for _, field := range term.MatchFields {
			if field.Key == metav1.ObjectNameField && slices.Contains(field.Values, node) {
				return true
			}
		}
	}
	return false
}
