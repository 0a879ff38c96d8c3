package proxy

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const pipeSize = 1 << 20

// pipe carries bytes from one socket to another inside the kernel.
type pipe struct{ r, w int }

// sparePipes holds empty pipes. It is a cache, shared because the kernel's allowance is per user.
var sparePipes = make(chan pipe, 16)

func takePipe() (pipe, error) {
	select {
	case p := <-sparePipes:
		return p, nil
	default:
	}
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return pipe{}, err
	}
	// A pipe of the default size works too, with more calls.
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, pipeSize)
	return pipe{fds[0], fds[1]}, nil
}

// release takes only an empty pipe.
func (p pipe) release() {
	select {
	case sparePipes <- p:
	default:
		p.close()
	}
}

func (p pipe) close() {
	_ = unix.Close(p.r)
	_ = unix.Close(p.w)
}

// splice never blocks, so the Go scheduler is not told of it. That would wake the runtime's monitor thread for each
// call, which takes a quarter of a transfer's CPU time.
func splice(from, to, limit int) (int, error) {
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(limit), unix.SPLICE_F_NONBLOCK|unix.SPLICE_F_MOVE)
		if errno == 0 {
			return int(n), nil
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// relay copies src to dst until src ends. io.Copy splices too, but keeps a pipe for as long as the
// connection lasts, which triples the descriptors of idle watches and uses up an unprivileged
// user's pipe memory. Here a pipe is held only while it has bytes in it. Copying through buffers
// would take eight times the memory for each connection (docs/performance.md).
func relay(dst, src net.Conn) error {
	in, out := rawConn(src), rawConn(dst)
	if in == nil || out == nil {
		_, err := io.Copy(dst, src)
		return err
	}
	var (
		p       pipe
		held    int
		failure error
	)
	fill := func(fd uintptr) (done bool) {
		if p, failure = takePipe(); failure != nil {
			return true
		}
		if held, failure = splice(int(fd), p.w, pipeSize); held == 0 {
			p.release()
		}
		return !errors.Is(failure, unix.EAGAIN)
	}
	drain := func(fd uintptr) (done bool) {
		for failure = nil; held > 0 && failure == nil; {
			var n int
			n, failure = splice(p.r, int(fd), held)
			held -= n
		}
		return !errors.Is(failure, unix.EAGAIN)
	}
	flow := batcher{conn: src, raw: in}
	for {
		err := in.Read(fill)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			if err = flow.stop(); err == nil {
				continue
			}
		}
		if err := cmp.Or(err, failure); err != nil || held == 0 {
			return err
		}
		n := held
		if err := cmp.Or(out.Write(drain), failure); err != nil {
			p.close()
			return err
		}
		p.release()
		flow.passed(n, time.Now())
	}
}

// unpace gives a client on this host the plainest congestion control. A default such as BBR sets timers to space the
// packets out, although loopback has no congestion.
func unpace(client net.Conn) {
	if peer, ok := client.RemoteAddr().(*net.TCPAddr); ok && peer.IP.IsLoopback() {
		if raw := rawConn(client); raw != nil {
			// The default works too.
			_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") })
		}
	}
}

func rawConn(conn net.Conn) syscall.RawConn {
	if c, ok := conn.(syscall.Conn); ok {
		if raw, err := c.SyscallConn(); err == nil {
			return raw
		}
	}
	return nil
}
