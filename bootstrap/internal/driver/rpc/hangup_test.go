package rpc

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestAnIdleClientNoticesThatTheServerIsGone(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, struct{}{}) }))
	defer server.Close()
	roots, address := x509.NewCertPool(), server.Listener.Addr().String()
	roots.AddCert(server.Certificate())
	client := NewClient(Trust{Roots: roots, Certificate: new(tls.Certificate)})
	client.NoticeHangUps()
	if _, err := Call(t.Context(), client, address, Route[struct{}, struct{}]{Path: "/state"}, struct{}{}); err != nil {
		t.Fatal(err)
	}
	briefly, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if client.AwaitHangUp(briefly, address) {
		t.Fatal("a server that is there has hung up")
	}
	server.Close()
	patiently, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if !client.AwaitHangUp(patiently, address) {
		t.Error("the client has not noticed")
	}
}
