package proxy

import (
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestOnlyABulkTransferIsBatched(t *testing.T) {
	server := listenTCP(t, func(conn *net.TCPConn) { _, _ = io.Copy(io.Discard, conn) })
	for name, c := range map[string]struct {
		bytes  int
		every  time.Duration
		wakeAt int
	}{
		"small requests": {200, 50 * time.Microsecond, 1},
		"a busy watch":   {16 << 10, time.Millisecond, 1},
		"a large list":   {16 << 10, 100 * time.Microsecond, batchBytes},
	} {
		conn := must(net.Dial("tcp", server))
		t.Cleanup(func() { _ = conn.Close() })
		flow, start := batcher{conn: conn, raw: rawConn(conn)}, time.Now()
		wakeAt := func() (bytes int) {
			_ = flow.raw.Control(func(fd uintptr) { bytes = must(unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT)) })
			return bytes
		}
		for i := range 1000 {
			flow.passed(c.bytes, start.Add(time.Duration(i)*c.every))
		}
		if got := wakeAt(); got != c.wakeAt {
			t.Errorf("%s: the proxy wakes at %d bytes", name, got)
		}
		if err := flow.stop(); err != nil || wakeAt() != 1 {
			t.Errorf("%s: after the transfer it wakes at %d bytes: %v", name, wakeAt(), err)
		}
	}
}

func TestTheEndOfABulkTransferArrivesWhileTheConnectionStaysOpen(t *testing.T) {
	sizes := []int{8<<20 + 1, 1, bulkBytes, 1, batchBytes - 1, 1, batchBytes + 1, 1}
	conn := must(net.Dial("tcp", proxyTo(t.Context(), listenTCP(t, func(conn *net.TCPConn) {
		for _, size := range sizes {
			_, _ = conn.Read(make([]byte, 1))
			_, _ = conn.Write(make([]byte, size))
		}
	}))))
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	for _, size := range sizes {
		must(conn.Write([]byte{0}))
		if n, err := io.ReadFull(conn, make([]byte, size)); err != nil {
			t.Fatalf("got %d of %d bytes: %v", n, size, err)
		}
	}
}
