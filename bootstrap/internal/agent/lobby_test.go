package agent

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// pipes is a listener at which a caller is always waiting. It keeps the callers' ends.
type pipes struct {
	net.Listener
	callers []net.Conn
}

func (p *pipes) Accept() (net.Conn, error) {
	ours, theirs := net.Pipe()
	p.callers = append(p.callers, theirs)
	return ours, nil
}

func (p *pipes) closed(n int) bool {
	_ = p.callers[n].SetReadDeadline(time.Now())
	_, err := p.callers[n].Read(make([]byte, 1))
	return errors.Is(err, io.EOF)
}

func TestLobby(t *testing.T) {
	const patience = 3 * time.Second
	for name, c := range map[string]struct {
		// first is what happens to the first of two guests after a second.
		first   func(*testing.T, net.Conn)
		wait    time.Duration
		evicted bool
	}{
		"idle callers lose their place": {func(*testing.T, net.Conn) {}, patience, true},
		"one that is served takes none": {func(t *testing.T, c net.Conn) { usher(withGuest(t.Context(), c)) }, time.Second, false},
		"one that has gone frees its":   {func(_ *testing.T, c net.Conn) { _ = c.Close() }, time.Second, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				door := &pipes{}
				l, began := newLobby(door, 2, patience), time.Now()
				accept := func() net.Conn {
					conn, err := l.Accept()
					if err != nil {
						t.Fatal(err)
					}
					return conn
				}
				first, _ := accept(), accept()
				time.AfterFunc(time.Second, func() { c.first(t, first) })
				accept()
				if waited := time.Since(began); waited != c.wait || door.closed(0) != c.evicted || door.closed(1) {
					t.Errorf("the third came in after %s; the first is closed: %t, the second: %t", waited, door.closed(0), door.closed(1))
				}
			})
		})
	}
}
