package proxy

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// eventually waits for a condition. Its bound only ends a test that has failed.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

// identity is a self-signed certificate for "kubernetes".
func identity() (cert tls.Certificate, caPEM string) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{"kubernetes"}, NotAfter: time.Now().Add(time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// master stands in for an API server. Any other path answers with its address.
type master struct {
	*httptest.Server
	address                    string
	notReady, off, noAnonymous atomic.Bool
	// answer is its agent's, which is down while that is nil.
	answer                     atomic.Pointer[roster.Answer]
	probes, pings, connections atomic.Int64
}

func newMaster(t *testing.T, cert tls.Certificate) *master {
	m := &master{}
	m.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case m.off.Load():
			<-r.Context().Done()
		case r.RequestURI == "*":
			m.pings.Add(1)
		case r.URL.Path == "/readyz" && m.noAnonymous.Load():
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/readyz":
			m.probes.Add(1)
			if m.notReady.Load() {
				w.WriteHeader(http.StatusInternalServerError)
			}
		default:
			_, _ = io.WriteString(w, m.address)
		}
	}))
	m.address = m.Listener.Addr().String()
	m.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	m.Config.DisableGeneralOptionsHandler = true
	m.Config.ErrorLog = log.New(io.Discard, "", 0)
	m.Config.ConnState = func(_ net.Conn, s http.ConnState) {
		if s == http.StateNew {
			m.connections.Add(1)
		}
	}
	m.StartTLS()
	t.Cleanup(m.Close)
	return m
}

// node is a host with a proxy, and some masters for it.
type node struct {
	t       *testing.T
	masters []*master
	config  Config
	options Options
	timing  timing

	proxy   *proxy
	address atomic.Value
	stop    func()
}

func newNode(t *testing.T, masters int) *node {
	cert, ca := identity()
	dir := t.TempDir()
	n := &node{
		t: t, config: Config{Listen: []string{"127.0.0.1:0"}, CA: ca, AgentCA: "pin"}, timing: defaultTiming(),
		options: Options{ConfigPath: filepath.Join(dir, "config.json"), StatePath: filepath.Join(dir, "state.json")},
	}
	n.timing.eager, n.timing.calm, n.timing.roster = 5*time.Millisecond, 5*time.Millisecond, 5*time.Millisecond
	n.timing.unsettled, n.timing.ping, n.timing.review = n.timing.roster, n.timing.calm, n.timing.calm
	n.timing.lag, n.timing.probe, n.timing.pong, n.timing.hold = time.Minute, time.Minute, time.Minute, time.Minute
	for range masters {
		m := newMaster(t, cert)
		n.masters, n.config.Masters = append(n.masters, m), append(n.config.Masters, m.address)
	}
	return n
}

func (n *node) writeConfig() {
	if err := atomicfile.Write(n.options.ConfigPath, n.config.Marshal(), 0o644); err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) start() {
	n.writeConfig()
	n.proxy = newProxy(n.options, n.timing)
	dial := n.proxy.dial
	// A master that is off swallows connection attempts.
	n.proxy.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		for _, m := range n.masters {
			if m.address == address && m.off.Load() {
				ctx, cancel := context.WithTimeout(ctx, n.timing.dial)
				defer cancel()
				<-ctx.Done()
				return nil, ctx.Err()
			}
		}
		return dial(ctx, network, address)
	}
	n.proxy.ask = func(_ context.Context, _, server string) (roster.Answer, error) {
		for _, m := range n.masters {
			if answer := m.answer.Load(); m.address == server && answer != nil {
				return *answer, nil
			}
		}
		return roster.Answer{}, errors.New("connection refused")
	}
	n.address.Store("")
	n.proxy.listen = func(network, address string) (net.Listener, error) {
		l := must(net.Listen(network, address))
		n.address.Store(l.Addr().String())
		return l, nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- n.proxy.run(ctx) }()
	n.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			n.t.Errorf("run: %v", err)
		}
	})
	n.t.Cleanup(n.stop)
	eventually(n.t, "the proxy listens", func() bool { return n.address.Load() != "" })
}

// await waits until the proxy's log would say this of a master.
func (n *node) await(m *master, status string) {
	n.t.Helper()
	eventually(n.t, m.address+" is "+status, func() bool {
		n.proxy.pool.mu.Lock()
		defer n.proxy.pool.mu.Unlock()
		for _, b := range n.proxy.pool.backends {
			if b.address == m.address && len(b.logged) >= len(status) && b.logged[:len(status)] == status {
				return true
			}
		}
		return false
	})
}

// client is one connection through the proxy.
type client struct{ *tls.Conn }

func (n *node) connect() client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(n.config.CA))
	conn := must(net.Dial("tcp", fmt.Sprint(n.address.Load())))
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	n.t.Cleanup(func() { _ = conn.Close() })
	return client{tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: "kubernetes"})}
}

// server returns the address of the master that answers, or the error's text.
func (c client) server() string {
	if _, err := io.WriteString(c, "GET / HTTP/1.1\r\nHost: kubernetes\r\n\r\n"); err != nil {
		return err.Error()
	}
	resp, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	return string(must(io.ReadAll(resp.Body)))
}

func (n *node) expect(c client, m *master) {
	n.t.Helper()
	if got := c.server(); got != m.address {
		n.t.Fatalf("reached %q, want %s", got, m.address)
	}
}
