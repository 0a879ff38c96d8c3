//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"example.com/bootstrap/e2e/lab"
)

// apiAccess returns a client of each master's API server, by the kubeconfig that h gives now.
func (s *scenario) apiAccess(h *lab.Host, masters ...*lab.Host) []kubernetes.Interface {
	s.Helper()
	return s.apiClients(s.sh(h, "bootstrap kubeconfig"), masters...)
}

// apiClients is apiAccess by any kubeconfig.
func (s *scenario) apiClients(kubeconfig string, masters ...*lab.Host) (clients []kubernetes.Interface) {
	s.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(kubeconfig))
	s.ok(err)
	config.ServerName, config.QPS, config.Dial, config.WarningHandler = "kubernetes", -1, s.lab.DialContext, rest.NoWarnings{}
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	for _, m := range masters {
		config.Host = "https://" + net.JoinHostPort(m.Address(), "6443")
		client, err := kubernetes.NewForConfig(config)
		s.ok(err)
		clients = append(clients, client)
	}
	return clients
}

// apiClient makes a new ConfigMap every 250 ms. It acts as a client behind a balancer does: it stays with
// one API server, and goes on to the next where that takes no connection or does not answer in time. A
// request has failed if no server took it.
type apiClient struct {
	// label is on each of its ConfigMaps, which are in the namespace default.
	label string
	// stop ends the requests and waits for that.
	stop func()

	mu      sync.Mutex
	servers []kubernetes.Interface
	acked   []string
	// retried counts the requests that a later server took than the first one asked.
	failed, retried int
	lastFailure     error
}

// callAPI starts an apiClient of all the lab's present masters with h's access, and returns after its first
// write. It ends with the scenario at the latest.
func (s *scenario) callAPI(h *lab.Host) *apiClient {
	s.Helper()
	return s.callServers(s.apiAccess(h, s.lab.Hosts(lab.Master)...))
}

// callServers is callAPI for these servers.
func (s *scenario) callServers(servers []kubernetes.Interface) *apiClient {
	s.Helper()
	ctx, cancel := context.WithCancel(s.ctx)
	var wg sync.WaitGroup
	a := &apiClient{
		label: "e2e-" + strconv.FormatInt(time.Now().UnixNano(), 36), servers: servers,
		stop: func() { cancel(); wg.Wait() },
	}
	wg.Go(func() {
		tick := time.NewTicker(250 * time.Millisecond)
		defer tick.Stop()
		for n, at := 0, 0; ctx.Err() == nil; n++ {
			at = a.request(ctx, fmt.Sprint(a.label, "-", n), at)
			<-tick.C
		}
	})
	s.serves(a)
	return a
}

// request begins with the server at index first, and returns the index of the one that answered.
func (a *apiClient) request(ctx context.Context, name string, first int) (at int) {
	a.mu.Lock()
	servers := a.servers
	a.mu.Unlock()
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{a.label: ""}}}
	var err error
	for i := range servers {
		at = (first + i) % len(servers)
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		_, err = servers[at].CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(attempt, object, metav1.CreateOptions{})
		cancel()
		// An attempt that got no answer may have gone through.
		if err == nil || apierrors.IsAlreadyExists(err) {
			err = nil
			break
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case err == nil:
		if a.acked = append(a.acked, name); at != first {
			a.retried++
		}
	case ctx.Err() == nil:
		a.failed, a.lastFailure = a.failed+1, err
	}
	return at
}

// use replaces the servers, for a new credential or other masters.
func (a *apiClient) use(servers []kubernetes.Interface) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.servers = servers
}

// counts returns how many requests were acknowledged, how many of those only by a second server, and how many failed.
func (a *apiClient) counts() (acked, retried, failed int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.acked), a.retried, a.failed
}

// serves waits for one more acknowledged request.
func (s *scenario) serves(a *apiClient) {
	s.Helper()
	before, _, _ := a.counts()
	s.eventually("an API request", func() error {
		a.mu.Lock()
		defer a.mu.Unlock()
		if len(a.acked) == before {
			return fmt.Errorf("none since the first %d: %w", before, a.lastFailure)
		}
		return nil
	})
}

// apiLostNothing stops the client, and checks that the cluster holds every object that it acknowledged.
func (s *scenario) apiLostNothing(a *apiClient) {
	s.Helper()
	s.serves(a)
	a.stop()
	s.apiHoldsAll(a)
}

// apiHoldsAll checks a stopped client's objects against the first of its servers that answers.
func (s *scenario) apiHoldsAll(a *apiClient) {
	s.Helper()
	held := map[string]bool{}
	s.eventually("the API client's objects", func() (err error) {
		for _, server := range a.servers {
			ctx, cancel := context.WithTimeout(s.ctx, 10*time.Second)
			var list *corev1.ConfigMapList
			list, err = server.CoreV1().ConfigMaps(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{LabelSelector: a.label})
			if cancel(); err == nil {
				for _, object := range list.Items {
					held[object.Name] = true
				}
				break
			}
		}
		return err
	})
	for _, name := range a.acked {
		if !held[name] {
			s.Fatalf("ConfigMap %s was acknowledged and is lost; the cluster holds %d of %d", name, len(held), len(a.acked))
		}
	}
	s.Logf("all %d acknowledged API requests are there; %d went to a second server, and %d failed", len(a.acked), a.retried, a.failed)
}
