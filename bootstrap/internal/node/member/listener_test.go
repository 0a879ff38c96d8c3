package member

import (
	"crypto/tls"
	"errors"
	"strings"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/spec"
)

func TestListenerCountsOnlyWhenEveryCallerHasAnswered(t *testing.T) {
	answer := func(address string, err error) []peers.Answer[peers.Report] {
		return []peers.Answer[peers.Report]{{Peer: peers.Peer{Host: spec.Host{Address: address}}, Err: err}}
	}
	agent := rpc.NewClient(rpc.Trust{Certificate: new(tls.Certificate)})
	for name, c := range map[string]struct {
		caller          *rpc.Client
		abandoned, want bool
		answers         []peers.Answer[peers.Report]
	}{
		"nobody calls":                  {want: true},
		"a host that answers calls":     {caller: agent, answers: answer("127.0.0.1", nil), want: true},
		"a host that is silent calls":   {caller: agent, answers: answer("127.0.0.1", errors.New("no route"))},
		"an undeclared host calls":      {caller: agent, answers: answer("192.0.2.1", nil)},
		"a host with a token calls":     {caller: rpc.NewPinnedClient(strings.Repeat("a", 64)), want: true},
		"the firewall was opened later": {abandoned: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			began := time.Now()
			l := listenOnLoopback(t)
			if c.caller != nil {
				if _, err := rpc.Call(t.Context(), c.caller, l.port.Addr().String(), peers.State(), peers.Hello{}); err == nil {
					t.Error("the caller got an answer, and would stop calling")
				}
			}
			agentsPort, err := TakePort(t.Context(), l.port.Addr().String())
			if err != nil || time.Since(began) < listenFor {
				t.Fatalf("the agent got the port after %s: %v", time.Since(began), err)
			}
			defer agentsPort.Close()
			if c.abandoned {
				l.Abandon()
			}
			if got := l.heardOnly(t.Context(), c.answers); got != c.want {
				t.Errorf("got %t", got)
			}
		})
	}
	if (*Listener)(nil).heardOnly(t.Context(), nil) {
		t.Error("a host that has not listened may form a cluster")
	}
}
