package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/cluster/operation"
	"example.com/bootstrap/bootstrap/internal/cluster/publish"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

const (
	// podsBound is how long the pods of a restarted kubelet may take to pass their readiness probes again.
	podsBound = 2 * time.Minute
	// podsSteadyFor lets that kubelet report on each pod, and the other nodes learn of a Service's endpoints.
	podsSteadyFor = 2 * time.Second
)

// followNodeTrust brings a node's kubelet and proxy to the stored phase of a rotation, and notes that on its Node.
func (c *conn) followNodeTrust(ctx context.Context, r *operation.Record, on change.Target) error {
	node, err := c.node(ctx, c.nodeName(on))
	if err != nil || node == nil {
		return err
	}
	if err := c.markUnvisited(ctx, node, on); err != nil {
		return err
	}
	t := c.newTask(r, peers.FollowNodeTrust)
	t.RestartKubelet = publish.RestartsKubelet(c.self.Secrets, node.Annotations[publish.TrustAnnotation])
	var before []corev1.Pod
	if t.RestartKubelet {
		if err := plan.WaitFor(ctx, "the API", patience, func(ctx context.Context) (err error) {
			before, err = c.podsOn(ctx, node.Name)
			return err
		}); err != nil {
			return err
		}
	}
	switch err := c.perform(ctx, on, t); {
	case errors.Is(err, errNoBootstrap):
		plan.Warnf(ctx, "going on without %s: %v", on, errNoBootstrap)
		return c.noteTrust(ctx, node.Name, publish.UsersOwn)
	// A worker's error is only the text that its pod printed.
	case err != nil && strings.Contains(err.Error(), peers.UnknownKind):
		return fault.New(on.String()+" has an older bootstrap installed, which does not support a rotation", "run this release's bootstrap command on that host, and then this command again")
	case err != nil:
		return err
	}
	if t.RestartKubelet {
		c.awaitPods(ctx, node.Name, before)
	}
	return c.noteTrust(ctx, node.Name, state.TrustOf(c.self.Secrets).Note())
}

func (c *conn) noteTrust(ctx context.Context, node, note string) error {
	return c.annotate(ctx, node, publish.TrustAnnotation, note)
}

// markUnvisited notes the old keys on workers without a note, so that one which misses the rotation is known afterwards.
// A worker is marked at its turn, and those that get no turn at a master's.
func (c *conn) markUnvisited(ctx context.Context, visited *corev1.Node, on change.Target) (err error) {
	secrets := c.self.Secrets
	if secrets.Phase() == pki.NotRotating || secrets.Phase() == pki.DropOld {
		return nil
	}
	nodes := []corev1.Node{*visited}
	if on.Worker == "" {
		if nodes, err = c.awaitNodes(ctx); err != nil {
			return err
		}
	}
	for i := range nodes {
		n := describeNode(&nodes[i], c.self.Cluster)
		if !n.Master && (!n.RunsPods || n.Name == on.Worker) && nodes[i].Annotations[publish.TrustAnnotation] == "" {
			if err := c.noteTrust(ctx, n.Name, state.TrustOf(secrets.At(pki.NotRotating)).Note()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *conn) podsOn(ctx context.Context, node string) ([]corev1.Pod, error) {
	list, err := c.api.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// awaitPods keeps the next node from its turn while this one's pods are out of their Services: a kubelet that starts may
// report a pod as not ready until it has probed it. A pod that stays so is not the rotation's to fix.
func (c *conn) awaitPods(ctx context.Context, node string, before []corev1.Pod) {
	steadySince := time.Now()
	if err := plan.WaitFor(ctx, "the pods of node "+node, podsBound, func(ctx context.Context) error {
		now, err := c.podsOn(ctx, node)
		if lost := noLongerReady(before, now); len(lost) > 0 {
			err = fmt.Errorf("not ready again: %s", fault.Abridged(lost))
		}
		if err != nil {
			steadySince = time.Now()
		} else if time.Since(steadySince) < podsSteadyFor {
			err = fmt.Errorf("they have been ready for less than %s", podsSteadyFor)
		}
		return err
	}); err != nil && ctx.Err() == nil {
		plan.Warnf(ctx, "%v", err)
	}
}

// noLongerReady names the pods that were ready, still run, and are not ready.
func noLongerReady(before, now []corev1.Pod) (names []string) {
	for _, pod := range now {
		if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil && !kube.PodReady(&pod) &&
			slices.ContainsFunc(before, func(was corev1.Pod) bool { return was.UID == pod.UID && kube.PodReady(&was) }) {
			names = append(names, pod.Namespace+"/"+pod.Name)
		}
	}
	return names
}
