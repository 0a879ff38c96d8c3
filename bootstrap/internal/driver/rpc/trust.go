package rpc

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"strings"
	"time"
)

// recheckEvery is how often the CA of a request that is still being served is looked for among the trusted ones.
const recheckEvery = time.Second

// Trust is how one end proves itself and judges the other.
type Trust struct {
	// Certificate's chain has its CA, so that a token's pin can be checked against it. It may go on with the CAs that
	// this one has replaced.
	Certificate *tls.Certificate
	// Other is shown instead to a caller that knows only the CA whose fingerprint is OtherPin. A master has one during a rotation.
	Other    *tls.Certificate
	OtherPin string
	Roots    *x509.CertPool
	// Incarnation is empty until the host belongs to one.
	Incarnation string
}

// pinName is the TLS server name by which a caller says which CA it knows. One that knows several asks for none.
func pinName(pins string) string {
	// A label has at most 63 characters.
	const digits = 32
	if len(pins) < digits || strings.Contains(pins, ",") {
		return ""
	}
	return pins[:digits] + pinDomain
}

const pinDomain = ".ca.bootstrap.invalid"

// NamesPin reads a caller's first message, and reports whether it asks for a CA by its pin. Only a caller without
// a certificate does. The handshake then fails.
func NamesPin(conn net.Conn) (names bool) {
	_ = tls.Server(conn, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		names = strings.HasSuffix(hello.ServerName, pinDomain)
		return nil, net.ErrClosed
	}}).Handshake()
	return names
}

func (t Trust) certificateFor(serverName string) tls.Certificate {
	if t.Other != nil && serverName == pinName(t.OtherPin) {
		return *t.Other
	}
	return *t.Certificate
}

// verifyClient is the usual check of a client's certificate, if it gave one, but for the certificate's
// own end. That is judged with each request.
func (t Trust) verifyClient(cs tls.ConnectionState) error {
	if len(cs.PeerCertificates) == 0 {
		return nil
	}
	return verifyEvenExpired(cs.PeerCertificates[0], x509.VerifyOptions{Roots: t.Roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
}

func verifyEvenExpired(cert *x509.Certificate, options x509.VerifyOptions) error {
	if time.Now().After(cert.NotAfter) {
		options.CurrentTime = cert.NotAfter
	}
	_, err := cert.Verify(options)
	return err
}

// serveWhileTrusted closes a connection whose CA has been dropped since the handshake, also in the middle of a request.
func (s *Server) serveWhileTrusted(w http.ResponseWriter, r *http.Request) {
	dropped := func() bool {
		// A host that can't read its files refuses every request by itself.
		trust, err := s.trust()
		return err == nil && trust.verifyClient(*r.TLS) != nil
	}
	if len(r.TLS.PeerCertificates) > 0 {
		if dropped() {
			hangUp(r.Context())
			return
		}
		// The request's context ends when this function returns.
		go whenever(r.Context(), dropped, hangUp)
	}
	s.mux.ServeHTTP(w, r)
}

// whenever calls then once happened reports true, unless ctx ends first.
func whenever(ctx context.Context, happened func() bool, then func(context.Context)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(recheckEvery):
			if happened() {
				then(ctx)
				return
			}
		}
	}
}

// hangUp closes a request's connection.
func hangUp(ctx context.Context) {
	if g, ok := ctx.Value(guestKey{}).(*guest); ok {
		_ = g.Close() // Its caller is told by that alone.
	}
}
