package rollout

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestALeaderCountsOnceItHasRenewedItsLease(t *testing.T) {
	lease := func(holder string, acquired, renewed int64) coordinationv1.LeaseSpec {
		return coordinationv1.LeaseSpec{
			HolderIdentity: &holder, AcquireTime: new(metav1.NewMicroTime(time.Unix(acquired, 0))), RenewTime: new(metav1.NewMicroTime(time.Unix(renewed, 0))),
		}
	}
	// In each history, only the last lease shows a leader.
	for what, history := range map[string][]coordinationv1.LeaseSpec{
		"a steady leader":  {lease("a", 0, 60), lease("a", 0, 60), lease("a", 0, 62)},
		"a dead leader":    {lease("a", 0, 60), lease("b", 75, 75), lease("b", 75, 77)},
		"a released lease": {lease("a", 0, 60), lease("", 0, 61), lease("b", 63, 63), lease("b", 63, 65)},
		"a first election": {{}, lease("a", 0, 0), lease("a", 0, 2)},
	} {
		var watch leaderWatch
		for i, lease := range history {
			if err := watch.leads(lease); (err == nil) != (i == len(history)-1) {
				t.Errorf("%s, at step %d: %v", what, i, err)
			}
		}
	}
}
