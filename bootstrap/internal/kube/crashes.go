package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/bootstrap/bootstrap/internal/addons"
)

// Crash is a control plane pod that keeps crashing.
type Crash struct{ Node, Pod, Reason string }

// ControlPlaneCrashes lists those of every master.
func (c *Client) ControlPlaneCrashes(ctx context.Context) (crashes []Crash, err error) {
	pods, err := c.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "tier=control-plane"})
	if err != nil {
		return nil, err
	}
	for i := range pods.Items {
		if pod := &pods.Items[i]; slices.ContainsFunc(pod.Status.ContainerStatuses, keepsCrashing) {
			crashes = append(crashes, Crash{pod.Spec.NodeName, pod.Name, addons.PodReason(pod)})
		}
	}
	return crashes, nil
}

// keepsCrashing passes over a single restart, as after a reboot or a lost leader election.
func keepsCrashing(s corev1.ContainerStatus) bool {
	// A container that went down with its host has the reason Unknown.
	crashed := func(end *corev1.ContainerStateTerminated) bool {
		return end != nil && end.ExitCode != 0 && end.Reason != "Unknown"
	}
	switch {
	case s.State.Waiting != nil:
		return s.State.Waiting.Reason == "CrashLoopBackOff"
	case s.State.Terminated != nil:
		return s.RestartCount > 0 && crashed(s.State.Terminated)
	}
	return !s.Ready && s.RestartCount > 1 && crashed(s.LastTerminationState.Terminated)
}
