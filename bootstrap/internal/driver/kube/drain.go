package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
)

// cordonAnnotation tells a node that we cordoned from one that the user did.
const cordonAnnotation = "bootstrap/cordoned"

func (c *Client) patchNode(ctx context.Context, name, patch string) error {
	_, err := c.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

// Cordon keeps new pods off a node.
func (c *Client) Cordon(ctx context.Context, name string) error {
	if node, err := c.Node(ctx, name); err != nil || node == nil || node.Spec.Unschedulable {
		return err
	}
	return c.patchNode(ctx, name, `{"metadata":{"annotations":{"`+cordonAnnotation+`":"true"}},"spec":{"unschedulable":true}}`)
}

// Uncordon undoes Cordon, and leaves a node that the user had cordoned.
func (c *Client) Uncordon(ctx context.Context, name string) error {
	if node, err := c.Node(ctx, name); err != nil || node == nil || node.Annotations[cordonAnnotation] == "" {
		return err
	}
	return c.patchNode(ctx, name, `{"metadata":{"annotations":{"`+cordonAnnotation+`":null}},"spec":{"unschedulable":null}}`)
}

// Note sets one annotation of a Node, and leaves all others.
func (c *Client) Note(ctx context.Context, node, key, value string) error {
	return gone(c.patchNode(ctx, node, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value)))
}

// Evictable lists the pods that a drain of the node moves: all but its own, its DaemonSets', those of its tasks and finished ones.
func (c *Client) Evictable(ctx context.Context, node string) ([]corev1.Pod, error) {
	pods, err := c.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pods.Items, staysInDrain), nil
}

func staysInDrain(pod corev1.Pod) bool {
	owner := metav1.GetControllerOf(&pod)
	return owner != nil && owner.Kind == "DaemonSet" || pod.Annotations[corev1.MirrorPodAnnotationKey] != "" ||
		pod.Namespace == metav1.NamespaceSystem && pod.Labels[TaskLabel] != "" ||
		pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Loss says what is lost for good with an evicted pod, or returns "".
func Loss(pod *corev1.Pod) string {
	switch {
	case metav1.GetControllerOf(pod) == nil:
		return "has no controller to bring it back"
	case slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil }):
		return "keeps data in an emptyDir"
	}
	return ""
}

// Evict asks once for each pod to go, as its disruption budget allows. It returns nil when all have gone.
func (c *Client) Evict(ctx context.Context, pods []corev1.Pod) (left error) {
	for _, pod := range pods {
		now, err := orNil(c.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{}))
		if err == nil && (now == nil || now.UID != pod.UID) {
			continue
		}
		if err == nil && now.DeletionTimestamp == nil {
			err = c.EvictPod(ctx, &pod)
		}
		// A refusal tells more than a pod that is on its way out.
		if err != nil && !apierrors.IsNotFound(err) {
			left = fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, err)
		} else if left == nil {
			left = errors.New("pod " + pod.Namespace + "/" + pod.Name + " is stopping")
		}
	}
	return left
}

// WithoutRetiredDNS leaves out the evicted pods of CoreDNS that get no new queries, since their Service has turned
// to another. They take 15 s to stop. If the Service can't be read, it leaves out none.
func (c *Client) WithoutRetiredDNS(ctx context.Context, pods []corev1.Pod) []corev1.Pod {
	if !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Labels["k8s-app"] == "kube-dns" }) {
		return pods
	}
	list, err := c.DiscoveryV1().EndpointSlices(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=kube-dns"})
	if err != nil {
		return pods
	}
	retired, served := map[types.UID]bool{}, false
	for _, slice := range list.Items {
		for _, e := range slice.Endpoints {
			if is := e.Conditions; is.Terminating != nil && *is.Terminating && e.TargetRef != nil {
				retired[e.TargetRef.UID] = true
			} else if is.Ready != nil && *is.Ready {
				served = true
			}
		}
	}
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return served && retired[pod.UID] })
}

// TaskLabel is on the pod and the Secret of a worker's task. Its value is a digest of the node's name.
const TaskLabel = "bootstrap/task-node"

// EvictPod asks once for a pod to go. A disruption budget's refusal has the status TooManyRequests, and names the budget.
func (c *Client) EvictPod(ctx context.Context, pod *corev1.Pod) error {
	// A refusal names a time after which to retry, which the client would wait out in silence.
	err := c.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0).
		Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID))}).
		Do(ctx).Error()
	// Only the refusal's details name the budget.
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return fmt.Errorf("%w %s", err, cause.Message)
	}
	return gone(err)
}
