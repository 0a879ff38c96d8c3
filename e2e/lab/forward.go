package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"sync/atomic"
	"time"
)

func (l *Lab) forwarder() daemon { return daemon(l.path("forwarder")) }

// Forward passes each connection to a master's API server, until ctx ends. It stays with one master
// while that answers.
func (l *Lab) Forward(ctx context.Context, listener net.Listener) error {
	var servers []string
	for _, h := range l.Hosts(Master) {
		servers = append(servers, net.JoinHostPort(h.Address(), "6443"))
	}
	return forward(ctx, listener, servers, l.DialContext)
}

type dialFunc func(ctx context.Context, protocol, address string) (net.Conn, error)

func forward(ctx context.Context, listener net.Listener, servers []string, dial dialFunc) error {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	var preferred atomic.Int64
	serve := func(client net.Conn) {
		defer client.Close()
		if server, index := dialAny(ctx, servers, int(preferred.Load()), dial); server != nil {
			preferred.Store(int64(index))
			splice(client, server)
		}
	}
	for {
		client, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		go serve(client)
	}
}

// dialAny returns the first connection that it gets, or nil. It starts with servers[first], and adds
// the next when one fails or a second passes: a master that is off is silent, but so is a slow one.
func dialAny(ctx context.Context, servers []string, first int, dial dialFunc) (conn net.Conn, index int) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	type attempt struct {
		conn  net.Conn
		index int
	}
	attempts := make(chan attempt)
	try := func(index int) {
		conn, err := dial(ctx, "tcp", servers[index])
		select {
		case attempts <- attempt{conn, index}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close()
			}
		}
	}
	for started, failed := 0, 0; failed < len(servers) && ctx.Err() == nil; {
		if started < len(servers) {
			go try((first + started) % len(servers))
			started++
		}
		select {
		case a := <-attempts:
			if a.conn != nil {
				return a.conn, a.index
			}
			failed++
		case <-time.After(time.Second):
		}
	}
	return nil, 0
}

// splice copies both ways until either side ends, and closes both.
func splice(a, b net.Conn) {
	pump := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_, _ = a.Close(), b.Close()
	}
	go pump(a, b)
	pump(b, a)
}

// startForwarder makes sure that a daemon forwards a port on 127.0.0.1 to the masters, and returns
// its address. The daemon is command, and finds its listener as file 3.
func (l *Lab) startForwarder(command []string) (string, error) {
	d := l.forwarder()
	last, err := os.ReadFile(d.path("address"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if len(last) > 0 && d.pid() != 0 {
		return string(last), nil
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", err
	}
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return "", err
	}
	defer file.Close()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.ExtraFiles = []*os.File{file}
	if err := d.start(cmd); err != nil {
		return "", fmt.Errorf("start the forwarder: %w", err)
	}
	address := listener.Addr().String()
	return address, os.WriteFile(d.path("address"), []byte(address), 0o600)
}
