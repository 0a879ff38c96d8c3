package rollout

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"example.com/bootstrap/bootstrap/internal/driver/artifact"
	"example.com/bootstrap/bootstrap/internal/plan"
)

// taskImage returns an image for the pod of a task on a worker, which may be unable to pull one.
func (c *conn) taskImage(ctx context.Context, node *corev1.Node) (string, error) {
	var pods *corev1.PodList
	onNode := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node.Name).String()}
	if err := plan.WaitFor(ctx, "the API", patience, func(ctx context.Context) (err error) {
		pods, err = c.api.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, onNode)
		return err
	}); err != nil {
		return "", err
	}
	running := artifact.Release(c.self.Cluster)
	running.Kubernetes = release(node.Status.NodeInfo.KubeletVersion).String()
	return heldImage(node, pods.Items, running.Pause()), nil
}

// heldImage prefers what the node is seen to hold to pause, the pause image of its kubelet's release: the
// bootstrap that set the node up may have chosen another tag. A Node lists only its 50 largest images, so
// its pods of kube-system count too.
func heldImage(node *corev1.Node, pods []corev1.Pod, pause string) string {
	anyTag := pause[:strings.LastIndex(pause, ":")+1]
	var listed []string
	for _, image := range node.Status.Images {
		listed = append(listed, image.Names...)
	}
	if slices.Contains(listed, pause) {
		return pause
	}
	if i := slices.IndexFunc(listed, func(name string) bool { return strings.HasPrefix(name, anyTag) }); i >= 0 {
		return listed[i]
	}
	for i := range pods {
		pod := &pods[i]
		// A DaemonSet's pod outlasts the drain. The kubelet keeps an image that came with a pull secret from other pods.
		if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "DaemonSet" && pod.Status.Phase == corev1.PodRunning && len(pod.Spec.ImagePullSecrets) == 0 {
			return pod.Spec.Containers[0].Image
		}
	}
	return pause
}
