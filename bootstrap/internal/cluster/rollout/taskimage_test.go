package rollout

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAJobRunsAnImageThatItsWorkerHolds(t *testing.T) {
	const pause, older = "mirror.test:5000/pause:3.10.2", "mirror.test:5000/pause:3.10.1"
	pod := func(owner string, phase corev1.PodPhase, image string, secrets ...corev1.LocalObjectReference) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{Kind: owner, Controller: new(true)}}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Image: image}}, ImagePullSecrets: secrets},
			Status:     corev1.PodStatus{Phase: phase},
		}
	}
	pods := []corev1.Pod{
		pod("ReplicaSet", corev1.PodRunning, "coredns"), pod("DaemonSet", corev1.PodPending, "absent"),
		pod("DaemonSet", corev1.PodRunning, "private", corev1.LocalObjectReference{Name: "login"}), pod("DaemonSet", corev1.PodRunning, "kube-proxy"),
	}
	for name, c := range map[string]struct {
		listed []string
		pods   []corev1.Pod
		want   string
	}{
		"both tags":              {[]string{older, pause}, pods, pause},
		"only an older tag":      {[]string{"mirror.test:5000/pause-not:1", older}, pods, older},
		"pause is not listed":    {[]string{"large"}, pods, "kube-proxy"},
		"nothing is known of it": {nil, pods[:3], pause},
	} {
		node := &corev1.Node{Status: corev1.NodeStatus{Images: []corev1.ContainerImage{{Names: c.listed}}}}
		if got := heldImage(node, c.pods, pause); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}
