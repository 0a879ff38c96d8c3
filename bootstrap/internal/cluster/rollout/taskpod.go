package rollout

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/rand"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/kube/addons"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

const (
	// watchFor is how long a task's pod is watched before the objects are created again, if they are missing. It is
	// longer than a run takes to learn that another has taken over.
	watchFor = 5 * time.Second
	// lostPods is how many pods may end without the task's answer, as when the kubelet restarts while one is
	// being created. The next pod finds the task if it has started.
	lostPods = 3
)

// taskPods runs one task on a worker, in one pod after another. They have no Job, because the Job controller's rate
// limit would make a change take longer with every worker.
type taskPods struct {
	api    *kube.Client
	secret *corev1.Secret
	// pod is the one to run now. lost has the cause of each earlier one's end.
	pod  *corev1.Pod
	lost []string
	// next is the earliest time to create the pod.
	next time.Time
}

// performOnWorker has a pod on the node do what an agent does for the other hosts.
func (c *conn) performOnWorker(ctx context.Context, name string, t peers.Task) error {
	node, err := c.node(ctx, name)
	if err != nil || node == nil {
		return err
	}
	encoded, err := state.Encode(t)
	if err != nil {
		return err
	}
	image, err := c.taskImage(ctx, node)
	if err != nil {
		return err
	}
	p := newTaskPods(c.api, node.Name, "bootstrap-"+string(t.Kind)+"-"+strings.ToLower(t.ID[:10]), image, encoded)
	if err := plan.WaitFor(ctx, "the API", patience, p.deleteEarlier); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		// The Secret may hold a registry's password.
		if err := errors.Join(p.deletePod(ctx), unlessAbsent(c.api.CoreV1().Secrets(p.secret.Namespace).Delete(ctx, p.secret.Name, metav1.DeleteOptions{}))); err != nil {
			plan.Warnf(ctx, "the pod and the Secret %s/%s are left: %v", p.secret.Namespace, p.secret.Name, err)
		}
	}()
	if err := plan.Wait(ctx, "the task on "+name, p.advance); err != nil {
		return fmt.Errorf("worker %s: %w", name, err)
	}
	return nil
}

// deleteEarlier deletes what a killed run has left for the node.
func (p *taskPods) deleteEarlier(ctx context.Context) error {
	secrets := metav1.ListOptions{LabelSelector: kube.TaskLabel + "=" + p.secret.Labels[kube.TaskLabel]}
	// The API server has an index of the pods by node, and none by label.
	pods := secrets
	pods.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", p.pod.Spec.NodeName).String()
	return errors.Join(p.api.CoreV1().Pods(p.pod.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, pods),
		p.api.CoreV1().Secrets(p.secret.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, secrets))
}

func (p *taskPods) deletePod(ctx context.Context) error {
	return unlessAbsent(p.api.CoreV1().Pods(p.pod.Namespace).Delete(ctx, p.pod.Name, metav1.DeleteOptions{}))
}

var errReplacing = errors.New("its pod is being replaced")

// advance returns nil once a pod has seen the task succeed, and a permanent error once none will.
func (p *taskPods) advance(ctx context.Context) error {
	if time.Now().Before(p.next) {
		return errReplacing
	}
	pod, err := p.ensure(ctx)
	if err != nil {
		return err
	}
	switch pod = p.awaitEnd(ctx, pod); {
	case succeeded(pod):
		return nil
	case pod.DeletionTimestamp != nil:
		// The run that this one took over from may have deleted it. A task that has started does not start again.
		p.replace(watchFor)
		return errReplacing
	case pod.Status.Phase == corev1.PodFailed:
		return p.failed(ctx, pod)
	case pod.Status.Phase == corev1.PodRunning:
		return errors.New("it is running")
	case p.lacksProgram(ctx, pod):
		return plan.Permanent(fault.WithHint(errNoBootstrap, "run `bootstrap worker` there, so that bootstrap can change it"))
	}
	return fmt.Errorf("its pod is pending: %s", addons.PodReason(pod))
}

// succeeded reads the container's status. The pod's phase follows about 2 s later, once its sandbox has stopped.
func succeeded(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.State.Terminated != nil && s.State.Terminated.ExitCode == 0
	})
}

// ensure creates what is missing, unless the node is gone or has long been silent.
func (p *taskPods) ensure(ctx context.Context) (*corev1.Pod, error) {
	switch node, err := p.api.Node(ctx, p.pod.Spec.NodeName); {
	case err != nil:
		return nil, err
	case node == nil:
		return nil, plan.Permanent(errors.New("its Node was deleted"))
	case slices.ContainsFunc(node.Status.Conditions, func(ready corev1.NodeCondition) bool {
		return ready.Type == corev1.NodeReady && ready.Status == corev1.ConditionUnknown && time.Since(ready.LastTransitionTime.Time) > patience
	}):
		return nil, plan.Permanent(change.LostWorker(node.Name, fmt.Errorf("its kubelet has been silent for %s", patience)))
	}
	pods := p.api.CoreV1().Pods(p.pod.Namespace)
	pod, err := pods.Get(ctx, p.pod.Name, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	// Only a container that has yet to start reads the Secret.
	if missing || err == nil && pod.Status.Phase == corev1.PodPending {
		if _, err = p.api.CoreV1().Secrets(p.secret.Namespace).Create(ctx, p.secret, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
			err = nil
		}
	}
	if missing && err == nil {
		pod, err = pods.Create(ctx, p.pod, metav1.CreateOptions{})
	}
	if apierrors.IsInvalid(err) {
		return nil, plan.Permanent(err)
	}
	return pod, err
}

// awaitEnd returns the pod as it is when it ends, or after watchFor. If the watch fails, the caller's next look goes on.
func (p *taskPods) awaitEnd(ctx context.Context, pod *corev1.Pod) *corev1.Pod {
	ended := func() bool {
		return succeeded(pod) || pod.Status.Phase == corev1.PodFailed || pod.DeletionTimestamp != nil
	}
	if ended() {
		return pod
	}
	ctx, cancel := context.WithTimeout(ctx, watchFor)
	defer cancel()
	w, err := p.api.CoreV1().Pods(pod.Namespace).Watch(ctx, metav1.SingleObject(pod.ObjectMeta))
	if err != nil {
		return pod
	}
	defer w.Stop()
	for event := range w.ResultChan() {
		now, ok := event.Object.(*corev1.Pod)
		if !ok {
			break
		}
		if pod = now; ended() {
			break
		}
	}
	return pod
}

// failed tells the task's own failure from the loss of its pod.
func (p *taskPods) failed(ctx context.Context, pod *corev1.Pod) error {
	cause := pod.Status.Message
	for _, s := range pod.Status.ContainerStatuses {
		// These are bootstrap's own exit codes.
		if end := s.State.Terminated; end != nil && (end.ExitCode == 1 || end.ExitCode == 2) {
			return plan.Permanent(errors.New("its task failed:\n" + fault.Indent(end.Message)))
		} else if end != nil {
			cause += fmt.Sprintf("exit code %d, %s %s", end.ExitCode, end.Reason, end.Message)
		}
	}
	if len(p.lost) == lostPods {
		return plan.Permanent(errors.New("its pods keep stopping before the task is done:\n" + fault.Indent(strings.Join(append(p.lost, cause), "\n"))))
	}
	if err := p.deletePod(ctx); err != nil {
		return err
	}
	p.lost = append(p.lost, cause)
	p.replace(watchFor << len(p.lost))
	return errReplacing
}

// replace moves on to another pod after a pause. It has another name, since the last may take a while to go.
func (p *taskPods) replace(pause time.Duration) {
	p.pod.Name, p.next = p.secret.Name+"-"+rand.String(5), time.Now().Add(pause)
}

var errNoBootstrap = errors.New("it has no " + state.Binary)

// lacksProgram reads the pod's events, since a kubelet tells nowhere else of a volume that it can't mount.
func (p *taskPods) lacksProgram(ctx context.Context, pod *corev1.Pod) bool {
	events, err := p.api.CoreV1().Events(pod.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fields.Set{"involvedObject.uid": string(pod.UID), "reason": "FailedMount"}.String(),
	})
	return err == nil && slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, "hostPath type check failed") })
}

// newTaskPods runs the host's own bootstrap, which is static and so needs nothing of the image.
func newTaskPods(api *kube.Client, node, name, image string, task []byte) *taskPods {
	sum := sha256.Sum256([]byte(node))
	meta := metav1.ObjectMeta{
		Namespace: metav1.NamespaceSystem, Name: name,
		Labels: map[string]string{"app.kubernetes.io/managed-by": "bootstrap", kube.TaskLabel: fmt.Sprintf("%x", sum[:10])},
	}
	return &taskPods{api: api, secret: &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"task": task}}, pod: &corev1.Pod{
		ObjectMeta: meta,
		Spec: corev1.PodSpec{
			NodeName: node, HostPID: true, HostNetwork: true, RestartPolicy: corev1.RestartPolicyNever, PriorityClassName: "system-node-critical",
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false), TerminationGracePeriodSeconds: new(int64(1)),
			ActiveDeadlineSeconds: new(int64(2 * peers.TaskBound / time.Second)),
			Tolerations:           []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Volumes: []corev1.Volume{{Name: "program", VolumeSource: corev1.VolumeSource{
				HostPath: &corev1.HostPathVolumeSource{Path: state.Binary, Type: new(corev1.HostPathFile)},
			}}},
			Containers: []corev1.Container{{
				Name: "task", Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{"/bootstrap", "task-relay"},
				Env: []corev1.EnvVar{{Name: peers.RelayVariable, ValueFrom: &corev1.EnvVarSource{
					SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: name}, Key: "task"},
				}}},
				SecurityContext:          &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0)), RunAsGroup: new(int64(0))},
				VolumeMounts:             []corev1.VolumeMount{{Name: "program", MountPath: "/bootstrap", ReadOnly: true}},
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
		},
	}}
}
