package controlplane

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

func TestANewKubeletGoesBackIfItsControlPlaneFails(t *testing.T) {
	n := newFakeNode(t, upgrade{master: true, from: 36, to: 37})
	failure := errors.New("kube-apiserver does not stay up")
	n.proof = []plan.Func{func(context.Context) error {
		if n.running != 37 {
			t.Errorf("the pods are awaited under kubelet %d", n.running)
		}
		return failure
	}}
	if _, err := n.run(0, 0); !errors.Is(err, failure) || n.running != 36 {
		t.Errorf("kubelet %d runs after %v", n.running, err)
	}
}

func TestAComponentWithoutAManifestIsNotAwaited(t *testing.T) {
	root := state.Root(t.TempDir())
	if err := atomicfile.Write(root.Path(manifest(APIServer)), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if got := slices.Collect(maps.Keys(newPodsChange(state.Self{Root: root}, nil, false).restarted())); !slices.Equal(got, []string{APIServer}) {
		t.Errorf("awaited %v", got)
	}
}
