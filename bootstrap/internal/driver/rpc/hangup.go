package rpc

import (
	"context"
	"net"
	"sync"
	"time"
)

// hangUps has a channel for each address, which gets a value when a connection to that address ends.
type hangUps struct{ byAddress sync.Map }

func (h *hangUps) of(hostPort string) chan struct{} {
	ended, _ := h.byAddress.LoadOrStore(hostPort, make(chan struct{}, 1))
	return ended.(chan struct{})
}

// NoticeHangUps has a new client's kernel probe its idle connections every second. So a connection also ends
// within seconds if the other host loses power.
func (c *Client) NoticeHangUps() { c.hangUps = new(hangUps) }

func keepAlive() net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 3}
}

// AwaitHangUp returns true once a connection to hostPort has ended since the last such call, and false if ctx ends first.
// It needs NoticeHangUps.
func (c *Client) AwaitHangUp(ctx context.Context, hostPort string) bool {
	select {
	case <-c.hangUps.of(hostPort):
		return true
	case <-ctx.Done():
		return false
	}
}

// watchedConn relies on net/http, which reads from an idle connection and closes it when that fails.
type watchedConn struct {
	net.Conn
	ended chan<- struct{}
}

// Close implements net.Conn.
func (c watchedConn) Close() error {
	select {
	case c.ended <- struct{}{}:
	default:
	}
	return c.Conn.Close()
}
