// Package kube is what bootstrap asks of the Kubernetes API: clients and kubeconfigs, nodes, join
// credentials and the roster.
package kube

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// requestTimeout bounds each request.
const requestTimeout = 10 * time.Second

// ViaProxy is the address of the node-local proxy.
func ViaProxy() string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(spec.ProxyPort)) }

// Client is a client of one API address.
type Client struct {
	kubernetes.Interface
	Config *rest.Config
}

// Connect returns a client that uses no HTTP proxy. It dials nothing yet.
func Connect(hostPort string, ca []byte, user pki.Pair) (*Client, error) {
	config := configFor(hostPort, ca, user)
	client, err := kubernetes.NewForConfig(config)
	return &Client{client, config}, err
}

func configFor(hostPort string, ca []byte, user pki.Pair) *rest.Config {
	return &rest.Config{
		Host: "https://" + hostPort,
		// Every API server's certificate has this name, whatever address it is reached by.
		TLSClientConfig: rest.TLSClientConfig{ServerName: "kubernetes", CAData: ca, CertData: []byte(user.Cert), KeyData: []byte(user.Key)},
		Proxy:           func(*http.Request) (*url.URL, error) { return nil, nil },
		Dial:            (&net.Dialer{Timeout: 2 * time.Second}).DialContext,
		Timeout:         requestTimeout,
		// A large list takes an API server longer to compress than to send.
		DisableCompression: true,
		QPS:                -1,
		UserAgent:          "bootstrap",
		WarningHandler:     rest.NoWarnings{},
	}
}

// AdminLifetime is how long the certificate of Admin lasts.
const AdminLifetime = 24 * time.Hour

// Admin signs a certificate that may do anything. It is for this process's own use, and never stored.
func Admin(s *pki.Secrets, now time.Time) (pki.Pair, error) {
	leaf := pki.Leaf{CommonName: "bootstrap", Organizations: []string{"system:masters"}, Client: true, Lifetime: AdminLifetime}
	return s.Kubernetes.Issue(leaf, spec.PKI{Algorithm: "ecdsa", Size: 256}, now)
}

// Kubeconfig returns a kubeconfig of one cluster.
func Kubeconfig(cluster, server string, ca []byte, userName string, user *api.AuthInfo) ([]byte, error) {
	config := api.NewConfig()
	config.Clusters[cluster] = &api.Cluster{Server: server, CertificateAuthorityData: ca}
	config.CurrentContext = userName + "@" + cluster
	config.Contexts[config.CurrentContext] = &api.Context{Cluster: cluster, AuthInfo: userName}
	config.AuthInfos[userName] = user
	return clientcmd.Write(*config)
}

// Ready returns nil if the API server says that it is ready, and otherwise the checks that fail.
func (c *Client) Ready(ctx context.Context) error {
	body, err := c.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).DoRaw(ctx)
	var failing []string
	for line := range strings.Lines(string(body)) {
		if check, ok := strings.CutPrefix(line, "[-]"); ok {
			name, _, _ := strings.Cut(check, " ")
			failing = append(failing, name)
		}
	}
	if err != nil && len(failing) > 0 {
		return fmt.Errorf("not ready: %s", strings.Join(failing, ", "))
	}
	return err
}

// Roster returns the published roster, or nil if there is none but a pending one. It is published last,
// so it also says that the cluster-wide phases have finished.
func (c *Client) Roster(ctx context.Context) (*roster.Roster, error) {
	cm, err := orNil(c.CoreV1().ConfigMaps(roster.Namespace).Get(ctx, roster.Name, metav1.GetOptions{}))
	if err != nil || cm == nil {
		return nil, err
	}
	r, err := roster.Decode(cm)
	if err != nil || r.Pending {
		return nil, err
	}
	return &r, nil
}

// Node returns a Node, or nil.
func (c *Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	return orNil(c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}))
}

// orNil turns "not found" into nil.
func orNil[T any](object *T, err error) (*T, error) {
	if err != nil {
		return nil, gone(err)
	}
	return object, nil
}

func gone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// AdminOf connects as Admin.
func AdminOf(s *pki.Secrets, hostPort string) (*Client, error) {
	admin, err := Admin(s, time.Now())
	if err != nil {
		return nil, err
	}
	return Connect(hostPort, s.Kubernetes.Bundle(), admin)
}
