package addons

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestPodReason(t *testing.T) {
	for status, want := range map[string]string{
		`conditions: [{type: Ready, status: "True"}]`:                          "",
		`conditions: [{type: PodScheduled, status: "False", message: no cpu}]`: "can't be scheduled: no cpu",
		`phase: Pending`: "waiting for the kubelet",
		`{phase: Failed, reason: Evicted, message: disk}`:                                         "Evicted: disk",
		`containerStatuses: [{name: a, state: {running: {}}}]`:                                    "container a is running but not ready",
		`containerStatuses: [{name: a, state: {terminated: {exitCode: 137, reason: OOMKilled}}}]`: "container a exited with status 137: OOMKilled",
		`initContainerStatuses: [{name: i, image: "x:1", state: {waiting: {reason: ErrImagePull, message: denied}}}]
containerStatuses: [{name: a, state: {waiting: {reason: PodInitializing}}}]`: "container i can't pull x:1: denied",
		`containerStatuses:
- {name: a, state: {waiting: {reason: ContainerCreating}}}
- name: b
  state: {waiting: {reason: CrashLoopBackOff}}
  lastState: {terminated: {exitCode: 1, reason: Error, message: "noise\nerror: x\nhint: y\n"}}`: "container b keeps crashing; it last exited with status 1: error: x; hint: y",
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n"}}
		if err := utilyaml.UnmarshalStrict([]byte(status), &pod.Status); err != nil {
			t.Fatal(err)
		}
		if got := PodReason(pod); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestReady(t *testing.T) {
	const (
		meta    = `metadata: {name: p, namespace: default, labels: {app: net}}`
		running = `{` + meta + `, spec: {nodeName: one}, status: {conditions: [{type: Ready, status: "True"}]}}`
		pinned  = `{` + meta + `, spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
 {nodeSelectorTerms: [{matchFields: [{key: metadata.name, values: [one]}]}]}}}},
 status: {conditions: [{type: PodScheduled, status: "False", message: no cpu}]}}`
		tolerant  = `tolerations: [{operator: Exists}]`
		elsewhere = `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
 {nodeSelectorTerms: [{matchExpressions: [{key: os, operator: NotIn, values: [linux]}]}]}}}`
	)
	for _, tc := range []struct{ name, kind, podSpec, pods, want string }{
		{"running", "DaemonSet", tolerant, running, ""},
		{"starting", "DaemonSet", tolerant, `{` + meta + `, spec: {nodeName: one}}`, "pod default/p: waiting for the kubelet"},
		{"absent", "DaemonSet", tolerant, "", "DaemonSet net has no pod on one yet"},
		{"unschedulable", "DaemonSet", tolerant, pinned, "pod default/p: can't be scheduled: no cpu"},
		{"for another system", "DaemonSet", tolerant + ", nodeSelector: {os: windows}", "", ""},
		{"kept off by affinity", "DaemonSet", tolerant + ", " + elsewhere, "", ""},
		{"kept off by a taint", "DaemonSet", "", "", ""},
		{"a Deployment elsewhere", "Deployment", tolerant, "", ""},
		{"a Deployment's evicted pod", "Deployment", tolerant, `{` + meta + `, spec: {nodeName: one}, status: {phase: Failed}}`, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				answer := "#\nitems: [" + tc.pods + "]"
				if strings.Contains(r.URL.Path, "/nodes/") {
					answer = "metadata: {name: one, labels: {os: linux}}\nspec: {taints: [{key: master, effect: NoSchedule}]}"
				}
				w.Header().Set("Content-Type", "application/json")
				_, _ = io.WriteString(w, string(must(utilyaml.ToJSON([]byte(answer)))))
			}))
			defer server.Close()
			objs := must(parse([]byte("apiVersion: apps/v1\nkind: " + tc.kind + "\nmetadata: {name: net}\n" +
				"spec: {selector: {matchLabels: {app: net}}, template: {spec: {" + tc.podSpec + "}}}")))
			var got string
			if err := Ready(t.Context(), must(kubernetes.NewForConfig(&rest.Config{Host: server.URL})), objs, "one"); err != nil {
				got = err.Error()
			}
			if got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}
