package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// WantsCertificateAnnotation is on the Node of a worker whose bootstrap waits for `apply` to store serverTLSBootstrap.
// It tells such a worker from one that has an earlier release or none, where a task could not help.
const WantsCertificateAnnotation = "bootstrap/wants-serving-certificate"

// HowToCertify says how a worker that `apply` has not reached gets its serving certificate.
const HowToCertify = "start each that is off, and run this release's `bootstrap worker` there, or on a node of your own " +
	"`kubeadm upgrade node phase kubelet-config && systemctl restart kubelet`; then run `bootstrap apply` again"

// ErrNoKubelet is the error of KubeletCertificate where nothing takes the connection, or another node does.
var ErrNoKubelet = errors.New("its kubelet does not answer")

const (
	connectBound   = 2 * time.Second
	handshakeBound = 5 * time.Second
	kubeletsAtOnce = 64
)

// KubeletCertificate returns the certificate that is served at hostPort, if ca has issued it to this node. Whoever
// answers there then holds that certificate's key. Its names are not compared with hostPort.
func KubeletCertificate(ctx context.Context, hostPort, node string, ca []byte) (*x509.Certificate, error) {
	conn, err := (&net.Dialer{Timeout: connectBound}).DialContext(ctx, "tcp", hostPort)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoKubelet, err)
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, handshakeBound)
	defer cancel()
	// The certificate is verified below, and nothing is sent.
	client := tls.Client(conn, &tls.Config{InsecureSkipVerify: true})
	if err := client.HandshakeContext(ctx); err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("%w: %s does not complete the TLS handshake", ErrNoKubelet, hostPort)
	} else if err != nil {
		return nil, fmt.Errorf("its kubelet serves no certificate (%w)", err)
	}
	// The CA that issues is trusted itself, so the rest of a chain adds nothing.
	cert, roots := client.ConnectionState().PeerCertificates[0], x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	if _, err := cert.Verify(x509.VerifyOptions{Roots: roots}); err != nil {
		return nil, fmt.Errorf("its kubelet's certificate is not a valid one of the cluster's CA (%w)", err)
	}
	if cert.Subject.CommonName != pki.NodeUserPrefix+node {
		return nil, fmt.Errorf("%w: %s is served by %q", ErrNoKubelet, hostPort, cert.Subject.CommonName)
	}
	return cert, nil
}

// KubeletAddress returns the address at which API servers call a node's kubelet, or "".
func KubeletAddress(node *corev1.Node, c *spec.Cluster) string {
	for _, kind := range c.KubeletAddressTypes() {
		for _, a := range node.Status.Addresses {
			if string(a.Type) == kind {
				return a.Address
			}
		}
	}
	return ""
}

// KubeletVerifies returns nil if the node's kubelet answers at host with a certificate of ca for that host.
func KubeletVerifies(ctx context.Context, c *spec.Cluster, node, host string, ca []byte) error {
	if host == "" {
		return errors.New("its Node has no address yet")
	}
	cert, err := KubeletCertificate(ctx, net.JoinHostPort(host, c.KubeletPort()), node, ca)
	if err == nil && cert.VerifyHostname(host) != nil {
		return fmt.Errorf("its kubelet's certificate is not valid for %q", host)
	}
	return err
}

// UnverifiedKubelets returns, by name, the nodes whose kubelets an API server that checks could not use now, and why.
func UnverifiedKubelets(ctx context.Context, c *spec.Cluster, nodes []corev1.Node, ca []byte) map[string]error {
	faults := make([]error, len(nodes))
	var group errgroup.Group
	group.SetLimit(kubeletsAtOnce)
	for i := range nodes {
		group.Go(func() error {
			faults[i] = KubeletVerifies(ctx, c, nodes[i].Name, KubeletAddress(&nodes[i], c), ca)
			return nil
		})
	}
	_ = group.Wait() // Each error is in faults.
	unverified := map[string]error{}
	for i, err := range faults {
		if err != nil {
			unverified[nodes[i].Name] = err
		}
	}
	return unverified
}

// StoredKubeletConfig returns the configuration that a worker gets as it joins or is upgraded. A kubelet's
// credential is enough.
func (c *Client) StoredKubeletConfig(ctx context.Context) ([]byte, error) {
	stored, err := orNil(c.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kubelet-config", metav1.GetOptions{}))
	if stored == nil {
		return nil, err
	}
	return []byte(stored.Data["kubelet"]), nil
}
