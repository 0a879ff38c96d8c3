package member

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
)

// listenFor is how long a new host waits to be called before it may form a cluster: three times
// as long as agents leave between calls to an absent host that refuses connections.
const listenFor = 3 * peers.CallAbsentEvery

// listenAtMost ends a Listener whose queue of callers is never empty.
const listenAtMost = 2 * listenFor

// lastLook is how long the queue of callers must be empty at the end.
const lastLook = 10 * time.Millisecond

// Listener holds the agents' port for listenFor, before the host has an agent. It notes who calls, and hangs up.
// So the callers keep calling, and the agent hears what they have to say. A nil Listener has not listened.
type Listener struct {
	port      *net.TCPListener
	abandoned atomic.Bool
	// callers and complete may be read once closed is closed.
	closed   chan struct{}
	callers  map[netip.Addr]bool
	complete bool
}

// Listen takes over a TCP port, and closes it after listenFor.
func Listen(port *net.TCPListener) *Listener {
	l := &Listener{port: port, closed: make(chan struct{}), callers: map[netip.Addr]bool{}}
	go func() {
		defer close(l.closed)
		defer port.Close()
		l.complete = l.accept()
	}()
	return l
}

// accept reports whether it has listened for listenFor, and then found no caller waiting.
func (l *Listener) accept() bool {
	for began := time.Now(); time.Since(began) < listenAtMost; {
		// Callers may be in the queue at a deadline, so only an Accept that begins after listenFor ends the wait.
		left := listenFor - time.Since(began)
		if l.port.SetDeadline(time.Now().Add(max(left, 0)+lastLook)) != nil {
			return false
		}
		conn, err := l.port.AcceptTCP()
		switch {
		case err == nil:
			l.hangUp(conn)
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return false
		case left <= 0:
			return true
		}
	}
	return false
}

// hangUp notes the caller, unless it comes with a token, as a worker that is being built does.
func (l *Listener) hangUp(conn *net.TCPConn) {
	defer conn.Close()
	// A caller that is too slow to say what it is may be an agent.
	if conn.SetDeadline(time.Now().Add(listenFor/4)) != nil || !rpc.NamesPin(conn) {
		l.callers[conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()] = true
	}
}

// TakePort opens the agents' port for the agent. It waits for a Listener that has it.
func TakePort(ctx context.Context, address string) (net.Listener, error) {
	for began := time.Now(); ; {
		port, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if !errors.Is(err, syscall.EADDRINUSE) || time.Since(began) > listenAtMost+listenFor || !plan.Pause(ctx, lastLook) {
			return port, err
		}
	}
}

// Abandon frees the port now, and leaves the listening to the agent.
func (l *Listener) Abandon() {
	if l != nil {
		l.abandoned.Store(true)
		_ = l.port.Close()
		<-l.closed
	}
}

// heardOnly reports whether it has listened to the end, and every caller is a host that has answered for itself.
func (l *Listener) heardOnly(ctx context.Context, answers []peers.Answer[peers.Report]) bool {
	if l == nil {
		return false
	}
	if <-l.closed; !l.complete || l.abandoned.Load() {
		return false
	}
	for caller := range l.callers {
		if !slices.ContainsFunc(answers, func(a peers.Answer[peers.Report]) bool {
			return a.Err == nil && host.StandsFor(ctx, a.Peer.Address, caller)
		}) {
			return false
		}
	}
	return true
}
