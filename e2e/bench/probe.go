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

// awaitFile returns a host's file once it is there. One process waits, so that polling costs little.
func awaitFile(ctx context.Context, h *lab.Host, path string) ([]byte, error) {
	out, err := h.Sh(ctx, `for _ in {1..9000}; do [ -s "$1" ] && break; sleep 0.1; done; cat "$1"`, path)
	return []byte(out), err
}

// membersWrite returns once each member has acknowledged a write.
func membersWrite(ctx context.Context, l *lab.Lab, s side) error {
	ca, cert, key := s.etcdFiles()
	return together(ctx, l.Hosts(lab.Etcd), func(h *lab.Host, ctx context.Context) error {
		address := net.JoinHostPort(h.Address(), "2379")
		if err := until(ctx, "etcd on "+h.Name, pollEvery/4, func() error {
			conn, err := l.DialContext(ctx, "tcp", address)
			if err != nil {
				return err
			}
			return conn.Close()
		}); err != nil {
			return err
		}
		text, err := h.Run(ctx, "cat", cert, key, ca)
		if err != nil {
			return err
		}
		pair, err := tls.X509KeyPair([]byte(text), []byte(text))
		if err != nil {
			return err
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(text))
		client := &http.Client{Timeout: time.Second, Transport: &http.Transport{
			DialContext: l.DialContext, TLSClientConfig: &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots},
		}}
		defer client.CloseIdleConnections()
		return until(ctx, "a write on "+h.Name, pollEvery/4, func() error { return put(ctx, client, address) })
	})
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
		client := pod("client-"+node, node, "until timeout 1 wget -qO- http://server; do sleep 0.2; done")
		if err := create(ctx, p.api.Pods(metav1.NamespaceDefault).Create, client); err != nil {
			return err
		}
		if err := t.step("goal", "nodes Ready", func() error {
			return until(ctx, "the nodes", pollEvery, func() error { return p.nodesReady(ctx) })
		}); err != nil {
			return err
		}
		return t.step("goal", "pod reaches Service", func() error {
			return until(ctx, client.Name, pollEvery, func() error {
				now, err := p.api.Pods(metav1.NamespaceDefault).Get(ctx, client.Name, metav1.GetOptions{})
				if err == nil && now.Status.Phase != corev1.PodSucceeded {
					err = fmt.Errorf("it is %s", now.Status.Phase)
				}
				return err
			})
		})
	}
}

// serve connects to the first master, and makes the Service and its pod.
func (p *probe) serve(ctx context.Context) error {
	master := p.lab.Host("master1")
	// kubeadm writes the manifests after the kubeconfigs.
	if _, err := awaitFile(ctx, master, "/etc/kubernetes/manifests/kube-apiserver.yaml"); err != nil {
		return err
	}
	text, err := awaitFile(ctx, master, "/etc/kubernetes/admin.conf")
	if err != nil {
		return err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(text)
	if err != nil {
		return err
	}
	config.Host, config.Dial = "https://"+net.JoinHostPort(master.Address(), "6443"), p.lab.DialContext
	config.QPS, config.Timeout, config.ContentType = -1, 5*time.Second, "application/vnd.kubernetes.protobuf"
	if p.api, err = core.NewForConfig(config); err != nil {
		return err
	}
	server := pod("server", p.server, "mkdir /tmp/www; echo up >/tmp/www/index.html; httpd -f -p 8080 -h /tmp/www")
	if err := create(ctx, p.api.Pods(metav1.NamespaceDefault).Create, server); err != nil {
		return err
	}
	return create(ctx, p.api.Services(metav1.NamespaceDefault).Create, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: server.Name},
		Spec:       corev1.ServiceSpec{Selector: server.Labels, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(8080)}}},
	})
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
