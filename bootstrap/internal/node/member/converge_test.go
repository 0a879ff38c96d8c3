package member

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// stopsAtStart ends a Converge where etcd would start.
type stopsAtStart struct{ Runner }

var errStarted = errors.New("etcd starts")

func (stopsAtStart) Current(context.Context) (bool, error) { return false, nil }
func (stopsAtStart) Start(context.Context) error           { return plan.Permanent(errStarted) }

func TestClusterFormsOnlyAfterListening(t *testing.T) {
	c, _, err := spec.Parse("cluster.yaml", []byte("masters: [{id: 1, address: 192.0.2.1}]\n"))
	if err != nil {
		t.Fatal(err)
	}
	secrets := new(pki.Secrets)
	if _, err := secrets.Fill(c.Name, c.PKI, time.Now()); err != nil {
		t.Fatal(err)
	}
	for name, tc := range map[string]struct {
		listens, called, forms bool
		uptime                 time.Duration
	}{
		"nobody has listened":                     {},
		"the agent has listened":                  {uptime: listenFor, forms: true},
		"the command has listened":                {listens: true, forms: true},
		"the command was called by a stranger":    {listens: true, called: true},
		"the agent has listened for the stranger": {listens: true, called: true, uptime: listenFor, forms: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			self := state.Self{Root: state.Root(t.TempDir()), Cluster: c, Secrets: secrets, Host: state.Host{Role: spec.Master, ID: 1}}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			rounds := 0
			m := &Member{
				Self: func() state.Self { return self }, Runner: stopsAtStart{},
				Remember: func(inc *state.Incarnation) error { self.Host.Incarnation = inc; return nil },
				Survey: func(context.Context) ([]peers.Answer[peers.Report], error) {
					// Forming takes five.
					if rounds++; rounds == 8 {
						cancel()
					}
					return []peers.Answer[peers.Report]{{Peer: peers.All(c)[0], Reply: peers.Report{Uptime: tc.uptime}}}, nil
				},
			}
			if tc.listens {
				m.Listener = listenOnLoopback(t)
			}
			if tc.called {
				conn, err := net.Dial("tcp", m.Listener.port.Addr().String())
				if err != nil {
					t.Fatal(err)
				}
				defer conn.Close()
			}
			if err := m.Converge(ctx); errors.Is(err, errStarted) != tc.forms {
				t.Errorf("after %d rounds: %v", rounds, err)
			}
		})
	}
}

func listenOnLoopback(t *testing.T) *Listener {
	port, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	l := Listen(port)
	t.Cleanup(l.Abandon)
	return l
}
