package rpc

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// dialTimeout is short because a host that is off is an everyday answer.
const dialTimeout = 1500 * time.Millisecond

// ErrOtherCA is the error of a call to an agent whose certificate is not from the caller's CA.
var ErrOtherCA = errors.New("its certificate is from another agents' CA")

// ErrCAReplaced is ErrOtherCA from an agent which says that a rotation has replaced the caller's CA. It can't prove that.
var ErrCAReplaced = fmt.Errorf("%w, which has replaced the one that is known here", ErrOtherCA)

// ErrNotMaster is the error of a call by token to a server that is no master.
var ErrNotMaster = errors.New("its certificate is not a master's")

// Client calls agents. It never uses an HTTP proxy.
type Client struct {
	http        *http.Client
	incarnation string
	from        netip.Addr
	// roots is set where TLS itself checks the server.
	roots *x509.CertPool
	// hangUps is nil without NoticeHangUps.
	hangUps *hangUps
}

// NewClient returns a client for a host that has a certificate.
func NewClient(trust Trust) *Client {
	c := newClient(trust.Incarnation, &tls.Config{
		MinVersion: tls.VersionTLS13, RootCAs: trust.Roots, Certificates: []tls.Certificate{*trust.Certificate},
	})
	c.roots = trust.Roots
	return c
}

// NewRenewalClient is NewClient for the one agent at address, whose certificate may have expired. Its calls must carry
// no secret.
func NewRenewalClient(trust Trust, address string) *Client {
	return newClient(trust.Incarnation, &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*trust.Certificate},
		// VerifyConnection does the usual check, but for the certificate's end.
		InsecureSkipVerify: true,
		VerifyConnection: func(cs tls.ConnectionState) error {
			return verifyEvenExpired(cs.PeerCertificates[0], x509.VerifyOptions{Roots: trust.Roots, DNSName: address})
		},
	})
}

// NewPinnedClient returns a client for a host that has only a token. It sends nothing to a server that
// has not proved to be a master under one of the CAs in pins, which is a fingerprint or a CA's Pins.
func NewPinnedClient(pins string) *Client { return newPinnedClient(pins, true) }

// NewAnonymousClient is NewPinnedClient for calls that carry no secret. It takes an etcd host's agent too.
func NewAnonymousClient(pins string) *Client { return newPinnedClient(pins, false) }

func newPinnedClient(pins string, mastersOnly bool) *Client {
	return newClient("", &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: pinName(pins),
		// The usual check needs the CA beforehand. VerifyConnection does it once the CA has come.
		InsecureSkipVerify: true,
		VerifyConnection: func(cs tls.ConnectionState) error {
			chain, roots, named := cs.PeerCertificates, x509.NewCertPool(), false
			for _, ca := range chain[1:] {
				if pki.Pinned(pins, pki.FingerprintOf(ca)) {
					roots.AddCert(ca)
					named = true
				}
			}
			if !named {
				return ErrOtherCA
			}
			if _, err := chain[0].Verify(x509.VerifyOptions{Roots: roots}); errors.As(err, new(x509.UnknownAuthorityError)) {
				return ErrCAReplaced
			} else if err != nil {
				return err
			}
			if id, err := pki.IdentityOf(chain[0]); err != nil || mastersOnly && id.Role != spec.Master {
				return ErrNotMaster
			}
			return nil
		},
	})
}

func newClient(incarnation string, config *tls.Config) *Client {
	c := &Client{incarnation: incarnation}
	c.http = &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialContext:         c.dial,
			TLSClientConfig:     config,
			TLSHandshakeTimeout: readTimeout,
			IdleConnTimeout:     30 * time.Second,
		},
	}
	return c
}

// From has a new client call from that address of this host. With the zero address, routing picks one.
func (c *Client) From(address netip.Addr) { c.from = address }

func (c *Client) dial(ctx context.Context, network, hostPort string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout}
	if to, isName := netip.ParseAddrPort(hostPort); c.from.IsValid() && (isName != nil || to.Addr().Is4() == c.from.Is4()) {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.from, 0))
	}
	if c.hangUps == nil {
		return dialer.DialContext(ctx, network, hostPort)
	}
	dialer.KeepAliveConfig = keepAlive()
	conn, err := dialer.DialContext(ctx, network, hostPort)
	if err != nil {
		return nil, err
	}
	return watchedConn{conn, c.hangUps.of(hostPort)}, nil
}

// Close ends the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Call carries out one operation on the agent at hostPort. Only ctx bounds the operation itself.
func Call[Request, Response any](ctx context.Context, c *Client, hostPort string, route Route[Request, Response], request Request) (response Response, err error) {
	body, err := post(ctx, c, hostPort, route.Path, request)
	if err != nil {
		return response, err
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxBody))
	if err == nil && json.Unmarshal(data, &response) != nil {
		err = errors.New("the answer is not the JSON that " + route.Path + " gives")
	}
	return response, err
}

// Open is Call for an operation whose answer is bulk data.
func Open[Request any](ctx context.Context, c *Client, hostPort string, route Route[Request, io.ReadCloser], request Request) (io.ReadCloser, error) {
	return post(ctx, c, hostPort, route.Path, request)
}

func post[Request any](ctx context.Context, c *Client, hostPort, path string, request Request) (io.ReadCloser, error) {
	data, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+hostPort+path, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set(incarnationHeader, c.incarnation)
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.explain(err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	failure := &Error{Status: resp.StatusCode, Message: resp.Status + " for " + path}
	// The status line stands where the body is not ours, as for a route that an older agent lacks.
	_ = json.NewDecoder(io.LimitReader(resp.Body, maxBody)).Decode(failure)
	// TLS withholds a certificate whose CA the server does not ask for. The caller trusts both CAs, and signs with the dropped one.
	if c.roots != nil && failure.Message == noCertificate {
		return nil, ErrCAReplaced
	}
	if failure.Hint != "" {
		return nil, fault.WithHint(failure, "%s", failure.Hint)
	}
	return nil, failure
}

// explain cuts a transport error down to its cause. The caller names the host.
func (c *Client) explain(err error) error {
	var (
		wrapper *url.Error
		call    *os.SyscallError
		op      *net.OpError
		invalid x509.CertificateInvalidError
		shown   *tls.CertificateVerificationError
	)
	isOurs := func(ca *x509.Certificate) bool {
		return verifyEvenExpired(ca, x509.VerifyOptions{Roots: c.roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}) == nil
	}
	switch {
	case errors.As(err, new(x509.UnknownAuthorityError)) && errors.As(err, &shown) && slices.ContainsFunc(shown.UnverifiedCertificates[1:], isOurs):
		return ErrCAReplaced
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return ErrOtherCA
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		return fault.WithHint(fmt.Errorf("its certificate is valid from %s to %s, and this host's clock says otherwise",
			invalid.Cert.NotBefore.Format(time.RFC3339), invalid.Cert.NotAfter.Format(time.RFC3339)), "check the clocks of both hosts")
	case errors.As(err, &call):
		return call.Err
	case errors.As(err, &op) && op.Timeout(), errors.Is(err, context.DeadlineExceeded):
		return os.ErrDeadlineExceeded
	case errors.As(err, &wrapper):
		return wrapper.Err
	}
	return err
}
