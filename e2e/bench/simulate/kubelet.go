package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

const (
	kubeletPort = 10999
	// execTime is how long a simulated kubelet takes to run a command in a pod.
	execTime = 200 * time.Millisecond
	taskDone = `{"status":{"phase":"Succeeded","containerStatuses":[{"name":"task","state":{"terminated":{"exitCode":0}}}]}}`
)

// runPods ends each task's pod after taskTime, and removes the pods that are being deleted.
func (f *fleet) runPods(ctx context.Context) error {
	pods := f.api.CoreV1().Pods(metav1.NamespaceSystem)
	report := func(err error) {
		if err != nil && !apierrors.IsNotFound(err) {
			slog.Warn("run a pod", "error", err)
		}
	}
	ours := func(object any) (*corev1.Pod, bool) {
		pod, ok := object.(*corev1.Pod)
		return pod, ok && strings.HasPrefix(pod.Spec.NodeName, namePrefix)
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(f.api.CoreV1().RESTClient(), "pods", metav1.NamespaceSystem, fields.Everything()),
		ObjectType:    new(corev1.Pod),
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(object any) {
				if pod, ok := ours(object); ok && pod.Spec.RestartPolicy == corev1.RestartPolicyNever {
					time.AfterFunc(f.taskTime, func() {
						_, err := pods.Patch(ctx, pod.Name, types.MergePatchType, []byte(taskDone), metav1.PatchOptions{}, "status")
						report(err)
					})
				}
			},
			UpdateFunc: func(_, object any) {
				if pod, ok := ours(object); ok && pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds > 0 {
					go func() { report(pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))) }()
				}
			},
		},
	})
	go informer.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	return ctx.Err()
}

// serveKubelets answers the API server for logs and exec, at each worker's address with a certificate for that address.
func (f *fleet) serveKubelets() error {
	ca, err := tls.LoadX509KeyPair(filepath.Join(f.dir, "pki/ca.crt"), filepath.Join(f.dir, "pki/ca.key"))
	if err != nil {
		return err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	var issued sync.Map
	certify := func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		address := hello.Conn.LocalAddr().(*net.TCPAddr).IP
		if known, ok := issued.Load(address.String()); ok {
			return known.(*tls.Certificate), nil
		}
		der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
			IPAddresses: []net.IP{address}, NotBefore: ca.Leaf.NotBefore, NotAfter: ca.Leaf.NotAfter, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}, ca.Leaf, key.Public(), ca.PrivateKey)
		if err != nil {
			return nil, err
		}
		certificate := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
		issued.Store(address.String(), certificate)
		return certificate, nil
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/containerLogs/", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "a line\n") })
	mux.HandleFunc("/exec/", exec)
	server := &http.Server{
		Addr: net.JoinHostPort(f.listen, strconv.Itoa(kubeletPort)), Handler: mux, ReadHeaderTimeout: time.Minute,
		TLSConfig: &tls.Config{GetCertificate: certify},
	}
	return server.ListenAndServeTLS("", "")
}

// exec answers `bootstrap net-probe --try JSON` as a node on which everything works.
func exec(w http.ResponseWriter, r *http.Request) {
	var probe struct{ Targets []struct{} }
	if command := r.URL.Query()["command"]; len(command) == 0 || json.Unmarshal([]byte(command[len(command)-1]), &probe) != nil {
		http.Error(w, "a simulated kubelet runs only net-probe", http.StatusBadRequest)
		return
	}
	if _, err := httpstream.Handshake(r, w, []string{"v4.channel.k8s.io"}); err != nil {
		return
	}
	// The caller opens one stream for the output, and one for the exit status.
	streams := make(chan httpstream.Stream, 2)
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(s httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			streams <- s
		}()
		return nil
	})
	if conn == nil {
		return
	}
	defer conn.Close()
	time.Sleep(execTime)
	for range cap(streams) {
		select {
		case <-conn.CloseChan():
			return
		case s := <-streams:
			var answer any = metav1.Status{Status: metav1.StatusSuccess}
			if s.Headers().Get(corev1.StreamType) == corev1.StreamTypeStdout {
				answer = map[string]any{"policy": struct{}{}, "targets": probe.Targets}
			}
			// The caller reports a stream that breaks.
			_, _ = json.NewEncoder(s).Encode(answer), s.Close()
		}
	}
	<-conn.CloseChan()
}
