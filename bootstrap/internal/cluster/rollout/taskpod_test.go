package rollout

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/plan"
)

func TestOnlyTheTasksOwnAnswerEndsIt(t *testing.T) {
	// Each of a task's pods ends with the next of these exit codes, or is deleted.
	const lost, deleted = 137, -1
	for want, codes := range map[string][]int32{
		"<nil>":                  {lost, deleted, deleted, deleted, lost, 0},
		"its task failed":        {lost, 1},
		"its pods keep stopping": {lost, lost, lost, lost},
	} {
		synctest.Test(t, func(t *testing.T) {
			api, names := fake.NewSimpleClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "w"}}), map[string]bool{}
			var events *watch.RaceFreeFakeWatcher
			api.PrependReactor("create", "pods", func(a clienttesting.Action) (bool, runtime.Object, error) {
				pod, code := a.(clienttesting.CreateAction).GetObject().(*corev1.Pod).DeepCopy(), codes[len(names)]
				names[pod.Name], pod.Status.Phase = true, corev1.PodFailed
				pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code}}}}
				switch code {
				case 0:
					pod.Status.Phase = corev1.PodRunning
				case deleted:
					pod.DeletionTimestamp = new(metav1.Now())
				}
				events = watch.NewRaceFreeFake()
				events.Modify(pod)
				return false, nil, nil
			})
			api.PrependWatchReactor("pods", func(clienttesting.Action) (bool, watch.Interface, error) { return true, events, nil })
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			p := newTaskPods(&kube.Client{Interface: api}, "w", "task", "pause", nil)
			if got := fmt.Sprint(plan.Wait(ctx, "the task", p.advance)); !strings.HasPrefix(got, want) || len(names) != len(codes) {
				t.Errorf("got %q after %d pods, want %q after %d", got, len(names), want, len(codes))
			}
		})
	}
}
