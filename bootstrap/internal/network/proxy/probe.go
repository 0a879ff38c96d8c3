package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"syscall"
	"time"
)

// result is what one probe found.
type result struct {
	health health
	// err says why the server gave no answer, and unreachable that its host gave none either.
	err         error
	unreachable bool
	local       bool
	// unnoticed is how long the server may have failed before this probe.
	unnoticed time.Duration
}

// watch probes b for as long as it is in the pool.
func (p *proxy) watch(b *backend) {
	pr := &prober{address: b.address, dial: p.dial, timeout: p.timing.probe, closed: make(chan struct{}, 1)}
	defer pr.close()
	for b.life.Err() == nil {
		roots, _ := p.pool.trust()
		pr.trust(roots)
		slow := time.AfterFunc(p.timing.lag, func() { p.pool.doubt(b) })
		r := pr.readiness(b.life)
		slow.Stop()
		// A new connection may lead to a new server, so its agent is asked before it is used.
		if r.err == nil && pr.redialled.Swap(false) {
			p.askAbout(b)
		}
		if b.life.Err() != nil {
			return
		}
		// This probe also answers whoever has asked for one meanwhile.
		select {
		case <-b.wake:
		default:
		}
		// A probe that has timed out has made its pause already.
		if p.pool.record(b, r, time.Now()); r.health == silent {
			continue
		}
		select {
		case <-b.life.Done():
		case <-b.wake:
		case <-time.After(p.interval()):
			if r.health == ready {
				p.rest(b, pr)
			}
		}
	}
}

// rest returns when a ready server is due for a probe. Readiness matters only to a new connection, which asks for a
// probe itself. Open connections need only a server that is alive. TCP's keep-alives show that of its host, and
// a ping of its process, each at a fraction of the cost.
func (p *proxy) rest(b *backend, pr *prober) {
	review, ping := time.After(p.timing.review), time.After(p.timing.ping-p.timing.calm)
	for p.pool.isReady(b) {
		select {
		case <-b.life.Done():
			return
		case <-b.wake:
			return
		case <-pr.closed:
			if pr.timedOut.Load() {
				p.pool.record(b, failure(syscall.ETIMEDOUT), time.Now())
			}
			return
		case <-review:
			return
		case <-ping:
			ping = time.After(p.timing.ping)
			if err := pr.ping(b.life, p.timing.pong); err != nil && b.life.Err() == nil {
				// It may have been silent since the last ping, and gets no more patience for that.
				r := failure(err)
				r.unnoticed = p.timing.ping - p.timing.calm
				p.pool.record(b, r, time.Now())
			}
			// Another server may have taken the place of the one that was ready.
			if pr.redialled.Load() {
				return
			}
		}
	}
}

// prober asks one server, over one kept-alive connection. It speaks HTTP/1.1, since an API server
// closes an anonymous caller's HTTP/2 connection after each request.
type prober struct {
	address string
	dial    func(ctx context.Context, network, address string) (net.Conn, error)
	timeout time.Duration

	roots     *x509.CertPool
	transport *http.Transport
	// The transport dials on a goroutine of its own.
	redialled, local atomic.Bool
	// closed signals that a connection has ended. A server that stops closes its idle ones. timedOut says that the
	// last one ended because the server's host answered no keep-alive.
	closed   chan struct{}
	timedOut atomic.Bool
}

// keepAlive ends an idle connection 2 to 5 s after the server's host has gone.
func keepAlive() net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: true, Idle: 3 * time.Second, Interval: time.Second, Count: 2}
}

// watchedConn tells its prober of its end.
type watchedConn struct {
	net.Conn
	pr *prober
}

// Read implements net.Conn. The transport keeps reading an idle connection.
func (c watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	// An ICMP error takes the place of the timeout.
	if errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH) {
		c.pr.timedOut.Store(true)
	}
	return n, err
}

// Close implements net.Conn.
func (c watchedConn) Close() error {
	signal(c.pr.closed)
	return c.Conn.Close()
}

// dialError marks a failure to connect, as opposed to one on a connection.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

func (pr *prober) trust(roots *x509.CertPool) {
	if roots == pr.roots {
		return
	}
	pr.close()
	pr.roots = roots
	pr.transport = &http.Transport{
		Proxy:               nil, // cluster traffic never goes through an HTTP proxy
		TLSClientConfig:     &tls.Config{RootCAs: roots, ServerName: "kubernetes", MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: pr.timeout,
		DisableCompression:  true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := pr.dial(ctx, network, address)
			if err != nil {
				return nil, dialError{err}
			}
			if tcp, ok := conn.(*net.TCPConn); ok {
				_ = tcp.SetKeepAliveConfig(keepAlive()) // Without it, the next ping finds a host that has gone.
			}
			pr.timedOut.Store(false)
			pr.redialled.Store(true)
			pr.local.Store(sameHost(conn))
			return watchedConn{conn, pr}, nil
		},
	}
}

func (pr *prober) close() {
	if pr.transport != nil {
		pr.transport.CloseIdleConnections()
	}
}

// sameHost relies on the kernel, which reaches an address of its own from that very address.
func sameHost(conn net.Conn) bool {
	near, _ := conn.LocalAddr().(*net.TCPAddr)
	far, _ := conn.RemoteAddr().(*net.TCPAddr)
	return near != nil && far != nil && near.IP.Equal(far.IP)
}

func (pr *prober) call(ctx context.Context, timeout time.Duration, method, path string) (status int, err error) {
	const maxBody = 1 << 20
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req := &http.Request{Method: method, URL: &url.URL{Scheme: "https", Host: pr.address, Path: path}, Header: http.Header{"User-Agent": {"bootstrap-proxy"}}}
	resp, err := pr.transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, io.LimitReader(resp.Body, maxBody))
	return resp.StatusCode, err
}

// ping sends "OPTIONS *". Go's HTTP server answers that by itself, before any authentication, audit or metrics.
func (pr *prober) ping(ctx context.Context, timeout time.Duration) error {
	_, err := pr.call(ctx, timeout, http.MethodOptions, "*")
	return err
}

func (pr *prober) readiness(ctx context.Context) result {
	switch status, err := pr.call(ctx, pr.timeout, http.MethodGet, "/readyz"); {
	case err != nil:
		return failure(err)
	case status == http.StatusOK:
		return result{health: ready, local: pr.local.Load()}
	}
	// A server that turns anonymous callers away is among these, and so is used if none is ready.
	return result{health: notReady, local: pr.local.Load()}
}

// failure judges a call that got no answer.
func failure(err error) result {
	var netErr net.Error
	switch {
	case errors.As(err, new(dialError)):
		// Neither a refusal nor a failure of the name service says that the host is gone.
		alive := errors.Is(err, syscall.ECONNREFUSED) || errors.As(err, new(*net.DNSError))
		return result{health: down, err: err, unreachable: !alive}
	case errors.As(err, &netErr) && netErr.Timeout():
		return result{health: silent, err: err}
	}
	return result{health: down, err: err}
}

// confirm probes a server whose readiness is old news, and reports false if that finds it no longer ready. A slow
// probe holds the client up only for a while, since there may be no better server.
func (p *proxy) confirm(ctx context.Context, b *backend) bool {
	probed := p.pool.refresh(b, time.Now().Add(-p.timing.calm))
	if probed == nil {
		return true
	}
	select {
	case <-ctx.Done():
		return false
	case <-probed:
		return p.pool.isReady(b)
	case <-time.After(p.timing.lag):
		return true
	}
}
