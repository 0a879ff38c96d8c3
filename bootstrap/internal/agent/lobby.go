package agent

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"
)

const (
	// lobbySize bounds the connections that have not yet brought a request worth serving. Further ones
	// wait in the kernel's queue, which costs the agent nothing.
	lobbySize = 128
	// lobbyPatience is how long such a connection keeps its place once others are waiting for one.
	lobbyPatience = 3 * time.Second
)

// lobby is a listener that bounds the memory which callers without a certificate can take. Idle ones
// can't keep others out for long, and a caller that is being served takes no place.
type lobby struct {
	net.Listener
	size     int
	patience time.Duration
	freed    chan struct{}

	mu sync.Mutex
	// guests holds each *guest, the oldest first.
	guests list.List
}

func newLobby(l net.Listener, size int, patience time.Duration) *lobby {
	return &lobby{Listener: l, size: size, patience: patience, freed: make(chan struct{}, 1)}
}

type guest struct {
	net.Conn
	lobby *lobby
	came  time.Time
	place *list.Element
}

// Accept implements net.Listener, for one caller at a time.
func (l *lobby) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	for oldest := l.inTheWay(); oldest != nil; oldest = l.inTheWay() {
		select {
		case <-l.freed:
		case <-time.After(l.patience - time.Since(oldest.came)):
			if oldest.leave() {
				_ = oldest.Conn.Close() // Its caller is told by that alone.
			}
		}
	}
	g := &guest{Conn: conn, lobby: l, came: time.Now()}
	l.mu.Lock()
	defer l.mu.Unlock()
	g.place = l.guests.PushBack(g)
	return g, nil
}

// inTheWay returns the oldest guest of a full lobby, and otherwise nil.
func (l *lobby) inTheWay() (oldest *guest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.guests.Len() >= l.size {
		oldest, _ = l.guests.Front().Value.(*guest)
	}
	return oldest
}

// leave gives up the guest's place, and reports whether it had one.
func (g *guest) leave() bool {
	g.lobby.mu.Lock()
	defer g.lobby.mu.Unlock()
	if g.place == nil {
		return false
	}
	g.lobby.guests.Remove(g.place)
	g.place = nil
	select {
	case g.lobby.freed <- struct{}{}:
	default:
	}
	return true
}

// Close implements net.Conn.
func (g *guest) Close() error {
	g.leave()
	return g.Conn.Close()
}

type guestKey struct{}

// withGuest lets usher find a request's connection.
func withGuest(ctx context.Context, conn net.Conn) context.Context {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	return context.WithValue(ctx, guestKey{}, conn)
}

// usher takes a request's connection out of the lobby for good.
func usher(ctx context.Context) {
	if g, ok := ctx.Value(guestKey{}).(*guest); ok {
		g.leave()
	}
}
