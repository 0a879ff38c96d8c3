package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"example.com/bootstrap/e2e/lab"
)

const pollEvery = 200 * time.Millisecond

// listens returns nil if a connection to address succeeds.
func listens(ctx context.Context, l *lab.Lab, address string) error {
	conn, err := l.DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

// membersWrite returns once each member has acknowledged a write.
func membersWrite(ctx context.Context, l *lab.Lab, s side, members []*lab.Host) error {
	return together(ctx, members, func(h *lab.Host, ctx context.Context) error {
		address := net.JoinHostPort(h.Address(), "2379")
		if err := until(ctx, "etcd on "+h.Name, pollEvery/4, func() error { return listens(ctx, l, address) }); err != nil {
			return err
		}
		config, err := etcdTLS(ctx, h, s)
		if err != nil {
			return err
		}
		client := &http.Client{Timeout: time.Second, Transport: &http.Transport{DialContext: l.DialContext, TLSClientConfig: config}}
		defer client.CloseIdleConnections()
		return until(ctx, "a write on "+h.Name, pollEvery/4, func() error { return put(ctx, client, address) })
	})
}

// etcdTLS lets a client in to the member that s has built on h.
func etcdTLS(ctx context.Context, h *lab.Host, s side) (*tls.Config, error) {
	ca, cert, key := s.etcdFiles()
	text, err := h.Run(ctx, "cat", cert, key, ca)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair([]byte(text), []byte(text))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(text))
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots}, err
}

func put(ctx context.Context, client *http.Client, address string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+address+"/v3/kv/put", strings.NewReader(`{"key":"YmVuY2g=","value":"MQ=="}`))
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		err = errors.New(resp.Status)
	}
	return errors.Join(err, resp.Body.Close())
}

// probe tells when a cluster works, in the same way whoever builds it.
type probe struct {
	lab *lab.Lab
	// server is the node whose pod is behind the Service.
	server string
	api    core.CoreV1Interface
}

// reachedFrom waits until every node is Ready, and a pod on this one has reached the Service by name.
func (p *probe) reachedFrom(node string) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		if p.api == nil {
			if err := t.step("goal", "API takes pods", func() error { return p.serve(ctx) }); err != nil {
				return err
			}
		}
		if err := t.step("goal", "pod reaches Service", func() error { return p.reach(ctx, node) }); err != nil {
			return err
		}
		return t.step("goal", "nodes Ready", func() error {
			return until(ctx, "the nodes", pollEvery, func() error { return p.nodesReady(ctx) })
		})
	}
}

// reach has the client's pod tell its host through a pipe. The pod's status would follow seconds later,
// and asking for it would load the API server.
func (p *probe) reach(ctx context.Context, node string) error {
	const dir = "/run/bench"
	client := pod("client-"+node, node, "until timeout 1 wget -qO /tmp/page http://server; do sleep 0.2; done; cat /tmp/page >"+dir+"/pipe; exec sleep 3600")
	client.Spec.Volumes = []corev1.Volume{{Name: "bench", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}}}}
	client.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "bench", MountPath: dir}}
	if _, err := p.lab.Host(node).Sh(ctx, `mkdir "$1"; mkfifo "$1/pipe"`, dir); err != nil {
		return err
	}
	if err := create(ctx, p.api.Pods(metav1.NamespaceDefault).Create, client); err != nil {
		return err
	}
	page, err := p.lab.Host(node).Run(ctx, "cat", dir+"/pipe")
	if err == nil && strings.TrimSpace(page) != "up" {
		err = fmt.Errorf("%s got %q from the Service", client.Name, page)
	}
	return err
}

// serve connects to the first master whose API server listens, and makes the Service and its pod.
func (p *probe) serve(ctx context.Context) error {
	var master *lab.Host
	if err := until(ctx, "an API server", pollEvery, func() (err error) {
		for _, master = range p.lab.Hosts(lab.Master) {
			if err = listens(ctx, p.lab, net.JoinHostPort(master.Address(), "6443")); err == nil {
				break
			}
		}
		return err
	}); err != nil {
		return err
	}
	api, err := adminOf(ctx, p.lab, master)
	if err != nil {
		return err
	}
	p.api = api
	server := pod("server", p.server, "mkdir /tmp/www; echo up >/tmp/www/index.html; httpd -f -p 8080 -h /tmp/www")
	if err := create(ctx, p.api.Pods(metav1.NamespaceDefault).Create, server); err != nil {
		return err
	}
	return create(ctx, p.api.Services(metav1.NamespaceDefault).Create, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: server.Name},
		Spec:       corev1.ServiceSpec{Selector: server.Labels, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(8080)}}},
	})
}

// adminOf returns a client of one master's API server.
func adminOf(ctx context.Context, l *lab.Lab, master *lab.Host) (*core.CoreV1Client, error) {
	text, err := master.ReadFile(ctx, "/etc/kubernetes/admin.conf")
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(text)
	if err != nil {
		return nil, err
	}
	config.Host, config.Dial = "https://"+net.JoinHostPort(master.Address(), "6443"), l.DialContext
	config.QPS, config.Timeout, config.ContentType = -1, 5*time.Second, "application/vnd.kubernetes.protobuf"
	return core.NewForConfig(config)
}

func create[T metav1.Object](ctx context.Context, call func(context.Context, T, metav1.CreateOptions) (T, error), object T) error {
	return until(ctx, "the API to take "+object.GetName(), pollEvery, func() error {
		if _, err := call(ctx, object, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
			return err
		}
		return nil
	})
}

func pod(name, node, script string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			NodeSelector: map[string]string{corev1.LabelHostname: node}, RestartPolicy: corev1.RestartPolicyOnFailure,
			AutomountServiceAccountToken: new(bool),
			Containers:                   []corev1.Container{{Name: "main", Image: lab.TestImage, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{"sh", "-c", script}}},
		},
	}
}

func (p *probe) nodesReady(ctx context.Context) error {
	// From the API server's cache, which costs it least.
	nodes, err := p.api.Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return err
	}
	ready := slices.DeleteFunc(nodes.Items, func(n corev1.Node) bool {
		return !slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
	})
	if want := len(p.lab.Hosts(lab.Master, lab.Worker)); len(ready) != want {
		return fmt.Errorf("%d of %d are Ready", len(ready), want)
	}
	return nil
}
