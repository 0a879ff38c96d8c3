package proxy

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"testing"
	"time"
)

// listenTCP runs handle for each connection, and returns its address.
func listenTCP(t testing.TB, handle func(*net.TCPConn)) string {
	server := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = server.Close() })
	go func() {
		for {
			conn, err := server.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn.(*net.TCPConn))
			}()
		}
	}()
	return server.Addr().String()
}

// proxyTo returns the address of a proxy that takes server to be ready, without probing it.
func proxyTo(ctx context.Context, server string) string {
	front := must(net.Listen("tcp", "127.0.0.1:0"))
	context.AfterFunc(ctx, func() { _ = front.Close() })
	p := newProxy(Options{}, defaultTiming())
	p.timing.calm = time.Hour
	p.pool.configure(Config{Masters: []string{server}}, nil)
	p.pool.record(p.pool.syncBackends(ctx)[0], result{}, time.Now())
	go p.accept(ctx, front)
	return front.Addr().String()
}

func TestReplyFollowsAHalfClose(t *testing.T) {
	proxied := proxyTo(t.Context(), listenTCP(t, func(conn *net.TCPConn) { _, _ = conn.Write(must(io.ReadAll(conn))) }))
	sent := make([]byte, 24<<20) // more than the pipes and socket buffers hold
	must(rand.Read(sent))
	conn := must(net.Dial("tcp", proxied)).(*net.TCPConn)
	defer conn.Close()
	must(conn.Write(sent))
	if err := conn.CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if got := must(io.ReadAll(conn)); !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes back, which are not the %d sent", len(got), len(sent))
	}
}

func TestAbortedTransferLeavesNothingForTheNextClient(t *testing.T) {
	ended := make(chan struct{}, 2)
	server := listenTCP(t, func(conn *net.TCPConn) {
		defer func() { ended <- struct{}{} }()
		mark := make([]byte, 1)
		must(conn.Read(mark))
		for block := bytes.Repeat(mark, 1<<20); ; {
			if _, err := conn.Write(block); err != nil {
				return
			}
		}
	})
	proxied := proxyTo(t.Context(), server)
	for _, mark := range []string{"a", "b"} {
		conn := must(net.Dial("tcp", proxied))
		must(io.WriteString(conn, mark))
		got := make([]byte, 4<<20)
		must(io.ReadFull(conn, got))
		if bytes.Count(got, []byte(mark)) != len(got) {
			t.Errorf("client %s got another's bytes", mark)
		}
		_ = conn.Close()
		<-ended
	}
}
