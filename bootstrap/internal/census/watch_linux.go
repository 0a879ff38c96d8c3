package census

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Watch returns the clients that the process pid has on these listeners during the next while.
func Watch(ctx context.Context, pid int, listeners []Listener, while time.Duration) ([]Client, error) {
	t := &tally{listeners: listeners, seen: map[connection]Speech{}}
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	for _, a := range addresses {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			t.local = append(t.local, prefix.Addr())
		}
	}
	if err := capture(ctx, while, t.packet); err != nil {
		return nil, fmt.Errorf("watch the clients' packets: %w", err)
	}
	v4, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		return nil, err
	}
	v6, _ := os.ReadFile("/proc/net/tcp6") // A kernel without IPv6 has none.
	own := map[string]bool{}
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, fd := range descriptors {
		target, _ := os.Readlink(fd)
		if inode, ok := strings.CutPrefix(target, "socket:["); ok {
			own[strings.TrimSuffix(inode, "]")] = true
		}
	}
	return t.clients(string(v4)+string(v6), own), nil
}

// capture passes on the start of every packet of the host, from its IP header on.
func capture(ctx context.Context, while time.Duration, each func([]byte)) error {
	// head fits the longest IP and TCP headers and the start of a record.
	const head = 128
	everyProtocol := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(everyProtocol))
	if err != nil {
		return err
	}
	socket := os.NewFile(uintptr(fd), "packets")
	defer socket.Close()
	cut := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: head}}
	if err := errors.Join(unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &cut), socket.SetReadDeadline(time.Now().Add(while))); err != nil {
		return err
	}
	for packet := make([]byte, head); ctx.Err() == nil; {
		n, err := socket.Read(packet)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		} else if err != nil {
			return err
		}
		each(packet[:n])
	}
	return ctx.Err()
}
