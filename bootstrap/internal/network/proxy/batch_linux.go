package proxy

import (
	"errors"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A stream that brings bulkBytes within bulkWindow is a bulk transfer, such as a large list.
	bulkBytes  = 128 << 10
	bulkWindow = 2 * time.Millisecond
	// The kernel then wakes the proxy only once it has batchBytes, or after batchWait.
	batchBytes = 512 << 10
	batchWait  = time.Millisecond
)

// batcher saves most wake-ups of a bulk transfer. A server writes each TLS record of 16 KiB separately, and to wake
// the proxy and then the client for each costs more than to move it. Other streams are never delayed.
type batcher struct {
	conn net.Conn
	raw  syscall.RawConn

	batching bool
	// bytes have passed since the time since.
	bytes int
	since time.Time
}

// passed counts n bytes. During a bulk transfer it sets a read deadline, and the reader must call stop when that passes.
func (b *batcher) passed(n int, now time.Time) {
	if now.Sub(b.since) > bulkWindow {
		b.bytes, b.since = 0, now
	}
	if b.bytes += n; b.bytes < bulkBytes {
		return
	}
	b.bytes, b.since = 0, now
	// Without a deadline, the last bytes would wait for ever.
	if b.conn.SetReadDeadline(now.Add(batchWait)) == nil && !b.batching {
		b.batching = b.wakeAt(batchBytes) == nil
	}
}

// stop lets each byte wake the reader again.
func (b *batcher) stop() error {
	b.batching = false
	return errors.Join(b.wakeAt(1), b.conn.SetReadDeadline(time.Time{}))
}

func (b *batcher) wakeAt(bytes int) error {
	var err error
	return errors.Join(b.raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, bytes) }), err)
}
