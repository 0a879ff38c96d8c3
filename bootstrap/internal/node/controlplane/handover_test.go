package controlplane

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"example.com/bootstrap/bootstrap/internal/driver/host/cri"
)

// holding returns a client of a server that has one object, and the requests that would change it.
func holding(t *testing.T, object metav1.Object) (kubernetes.Interface, *[]string) {
	var writes []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Base(r.URL.Path) != object.GetName() {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		if r.Method != http.MethodGet {
			writes = append(writes, r.Method)
		}
		if r.Method == http.MethodPut {
			_ = json.NewDecoder(r.Body).Decode(object)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(object)
	}))
	t.Cleanup(server.Close)
	return kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: "application/json"}}), &writes
}

func TestOnlyTheMirrorOfAPodThatHasEndedIsDeleted(t *testing.T) {
	for mirrors, want := range map[string][]string{"old": {http.MethodDelete}, "new": nil} {
		pod := oldPod{name: "kube-apiserver-a", uid: "old", cgroup: t.TempDir()}
		api, writes := holding(t, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: pod.name, Annotations: map[string]string{corev1.MirrorPodAnnotationKey: mirrors}}})
		for range 3 {
			if pod.makeWay(t.Context(), api) || len(*writes) > 0 {
				t.Fatalf("it acts while the pod still has its cgroup: %q", *writes)
			}
		}
		if err := os.Remove(pod.cgroup); err != nil {
			t.Fatal(err)
		}
		if early, done := pod.makeWay(t.Context(), api), pod.makeWay(t.Context(), api); early || !done || !slices.Equal(*writes, want) {
			t.Errorf("with the mirror of the %s pod: done is %v and then %v, and it has sent %q", mirrors, early, done, *writes)
		}
	}
}

func TestOnlyTheLeaseOfAProcessThatHasEndedIsReleased(t *testing.T) {
	const name = "kube-controller-manager"
	ago := func(seconds time.Duration) time.Time { return time.Now().Add(-seconds * time.Second) }
	for what, c := range map[string]struct {
		holder    string
		renewed   time.Time
		container cri.Container
		released  bool
	}{
		"its container is gone":       {"a_1", ago(5), cri.Container{Name: APIServer, Running: true, Created: ago(60)}, true},
		"its container has exited":    {"a_1", ago(5), cri.Container{Name: name, Exited: true, Created: ago(60)}, true},
		"its successor runs":          {"a_1", ago(5), cri.Container{Name: name, Running: true, Created: ago(2)}, true},
		"it runs, without its server": {"a_1", ago(5), cri.Container{Name: name, Running: true, Created: ago(60)}, false},
		"its state is unknown":        {"a_1", ago(5), cri.Container{Name: name, Created: ago(60)}, false},
		"the clock was set back":      {"a_1", ago(5), cri.Container{Name: name, Running: true, Created: ago(-60)}, false},
		"another host holds it":       {"ab_1", ago(5), cri.Container{}, false},
		"a namesake renews it":        {"a_1", ago(0), cri.Container{}, false},
	} {
		lease := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new(c.holder), RenewTime: new(metav1.NewMicroTime(c.renewed))},
		}
		api, _ := holding(t, lease)
		releaseLeases(t.Context(), api, "a", []cri.Container{c.container})
		if holder := *lease.Spec.HolderIdentity; (holder == "") != c.released {
			t.Errorf("%s: the holder is %q", what, holder)
		}
	}
}
