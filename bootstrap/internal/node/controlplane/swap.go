package controlplane

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

// swap gives a static pod another manifest. A kubelet that finds the old pod still running waits 10 to 15 s before it
// looks again. So the manifest is written twice: first with an annotation, which ends the old pod, and then without,
// which is a new pod to the kubelet and starts at once. If the second write never comes, the first one works too.
type swap struct {
	path string
	text []byte
	// cgroup is the old pod's directory, or "" if there is none. A kubelet removes it when the pod ends.
	cgroup string
}

const (
	interimAnnotation = "bootstrap/replacing-since"
	// endsWithin is for the old pods, after the API server has stopped. The annotated ones have not started by then.
	endsWithin = 5 * time.Second
	// The kubelet's housekeeping may remove a cgroup while the pod still waits for its volumes, which it checks every 300 ms.
	settlesIn = 500 * time.Millisecond
)

// podCgroup returns the directory of a component's pod, or "".
func podCgroup(ctx context.Context, self state.Self, component string) string {
	// Without it the pod is replaced too, only later.
	cgroup, _ := runtime(self.Root).PodCgroup(ctx, metav1.NamespaceSystem, component+"-"+self.Host.Name)
	// The first is for cgroup v2, and the second for v1.
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/memory"} {
		if dir := path.Join(mount, cgroup); cgroup != "" && exists(self.Root, dir) {
			return self.Root.Path(dir)
		}
	}
	return ""
}

func (s swap) begin() error {
	var pod map[string]any
	// A manifest that a rollback puts back may be damaged.
	if s.cgroup == "" || yaml.Unmarshal(s.text, &pod) != nil || pod == nil ||
		unstructured.SetNestedField(pod, time.Now().Format(time.RFC3339Nano), "metadata", "annotations", interimAnnotation) != nil {
		return atomicfile.Write(s.path, s.text, 0o600)
	}
	text, err := yaml.Marshal(pod)
	if err != nil {
		return err
	}
	return atomicfile.Write(s.path, text, 0o600)
}

// finishSwaps writes the final manifests once the old pods have ended. It does so too if they don't, or if ctx ends.
func finishSwaps(ctx context.Context, swaps []swap) (err error) {
	ctx, cancel := context.WithTimeout(ctx, endsWithin)
	defer cancel()
	for _, s := range swaps {
		for s.oldPodRuns() && ctx.Err() == nil {
			plan.Pause(ctx, 50*time.Millisecond)
		}
	}
	if slices.ContainsFunc(swaps, func(s swap) bool { return s.cgroup != "" }) {
		plan.Pause(ctx, settlesIn)
	}
	for _, s := range swaps {
		if !atomicfile.Same(s.path, s.text, 0o600) {
			err = errors.Join(err, atomicfile.Write(s.path, s.text, 0o600))
		}
	}
	return err
}

func (s swap) oldPodRuns() bool {
	_, err := os.Stat(s.cgroup)
	return err == nil
}
