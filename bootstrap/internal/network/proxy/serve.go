package proxy

import (
	"context"
	"errors"
	"net"
	"time"
)

func (p *proxy) accept(ctx context.Context, l net.Listener) {
	failing := false
	for {
		client, err := l.Accept()
		if err == nil {
			failing = false
			p.tasks.Go(func() { p.serve(ctx, client) })
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if !failing {
			p.Log.Error("can't accept connections", "error", err)
		}
		failing = true
		// The usual cause is a lack of file descriptors, which passes as connections end.
		select {
		case <-ctx.Done():
			return
		case <-time.After(p.timing.eager):
		}
	}
}

// link is a connection to a server.
type link struct {
	conn    net.Conn
	session context.Context
}

func (p *proxy) serve(ctx context.Context, client net.Conn) {
	unpace(client)
	server, ok := p.connect(ctx)
	if !ok {
		_ = client.Close()
		return
	}
	closeBoth := func() {
		_ = client.Close()
		_ = server.conn.Close()
	}
	defer closeBoth()
	defer context.AfterFunc(server.session, closeBoth)()

	// Each direction passes on its own end of stream; a failure ends both.
	pass := func(dst, src net.Conn) {
		half, ok := dst.(interface{ CloseWrite() error })
		if relay(dst, src) != nil || !ok || half.CloseWrite() != nil {
			closeBoth()
		}
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		pass(server.conn, client)
	}()
	pass(client, server.conn)
	<-sent
}

// connect reaches a server, holding the client for a while if there is none.
func (p *proxy) connect(ctx context.Context) (link, bool) {
	ctx, cancel := context.WithTimeout(ctx, p.timing.hold)
	defer cancel()
	for {
		choices, changed := p.pool.choose()
		if server, ok := p.race(ctx, choices); ok {
			return server, true
		}
		select {
		case <-ctx.Done():
			return link{}, false
		case <-changed:
		case <-time.After(p.timing.eager):
		}
	}
}

// race dials the choices in order, starting the next when one fails or has had its head start.
// The first to connect wins.
func (p *proxy) race(ctx context.Context, choices []choice) (link, bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan link)
	for next, pending := 0, 0; next < len(choices) || pending > 0; {
		var headStart <-chan time.Time
		if next < len(choices) {
			c := choices[next]
			go p.attempt(ctx, c, results)
			next, pending, headStart = next+1, pending+1, time.After(p.timing.hedge)
		}
		select {
		case <-ctx.Done():
			return link{}, false
		case <-headStart:
			p.pool.doubt(choices[next-1].backend)
		case server := <-results:
			if server.conn != nil {
				return server, true
			}
			pending--
		}
	}
	return link{}, false
}

// attempt sends a link, without a connection if the dial failed, unless the race is over.
func (p *proxy) attempt(ctx context.Context, c choice, results chan<- link) {
	var conn net.Conn
	if p.confirm(ctx, c.backend) {
		var err error
		if conn, err = p.dial(ctx, "tcp", c.backend.address); err != nil && ctx.Err() == nil {
			p.pool.doubt(c.backend)
			signal(c.backend.wake)
		}
	}
	if conn != nil && c.session.Err() != nil {
		_ = conn.Close()
		conn = nil
	}
	select {
	case results <- link{conn, c.session}:
	case <-ctx.Done():
		if conn != nil {
			_ = conn.Close()
		}
	}
}
