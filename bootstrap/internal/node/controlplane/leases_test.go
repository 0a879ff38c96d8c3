package controlplane

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"example.com/bootstrap/bootstrap/internal/driver/host/cri"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// holding returns a client of a server that has one object.
func holding(t *testing.T, object metav1.Object) kubernetes.Interface {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Base(r.URL.Path) != object.GetName() {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		if r.Method == http.MethodPut {
			_ = json.NewDecoder(r.Body).Decode(object)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(object)
	}))
	t.Cleanup(server.Close)
	return kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: "application/json"}})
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
		"it has just been renewed":    {"a_1", ago(0), cri.Container{}, false},
	} {
		lease := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new(c.holder), RenewTime: new(metav1.NewMicroTime(c.renewed))},
		}
		releaseLeases(t.Context(), holding(t, lease), "a", []cri.Container{c.container})
		if holder := *lease.Spec.HolderIdentity; (holder == "") != c.released {
			t.Errorf("%s: the holder is %q", what, holder)
		}
	}
}

func TestNoLeaseIsReleasedIfAnotherMasterMayHaveThisHostname(t *testing.T) {
	for what, c := range map[string]struct {
		node    string
		masters []spec.Host
		want    bool
	}{
		"the nodes are named after their hosts": {"a", []spec.Host{{}, {}}, true},
		"another master is given its name":      {"a", []spec.Host{{}, {Name: "b"}}, false},
		"this host was renamed":                 {"former", []spec.Host{{}, {}}, false},
		"there is no other master":              {"given", []spec.Host{{Name: "given"}}, true},
	} {
		if got := unshared("A", state.Self{Host: state.Host{Name: c.node}, Cluster: &spec.Cluster{Masters: c.masters}}); got != c.want {
			t.Errorf("%s: got %v", what, got)
		}
	}
}
