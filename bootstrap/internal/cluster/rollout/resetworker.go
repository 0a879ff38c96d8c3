package rollout

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

// resetBound is how long a worker may take to start its task and reset itself.
const resetBound = 90 * time.Second

// ResetWorker has a running worker reset its host. The reset stops the kubelet, so the pod never reports success.
// The host leaves the cluster as its last step, and the end of its Node is the sign.
func ResetWorker(ctx context.Context, self state.Self, api *kube.Client, node *corev1.Node) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	failed := make(chan error, 1)
	go func() {
		defer close(failed)
		failed <- (&conn{self: self, api: api}).performOnWorker(ctx, node.Name, peers.Task{ID: rand.Text(), Kind: peers.Depart})
	}()
	err := plan.WaitFor(ctx, node.Name+" to reset itself", resetBound, func(ctx context.Context) error {
		var ended error
		select {
		case ended = <-failed:
		default:
		}
		switch now, err := api.Node(ctx, node.Name); {
		case err == nil && (now == nil || now.UID != node.UID):
			return nil
		case ended != nil:
			return plan.Permanent(ended)
		case err != nil:
			return err
		}
		return errors.New("it has not left the cluster yet")
	})
	// The pod and its Secret are deleted before the channel closes.
	cancel()
	<-failed
	return err
}
