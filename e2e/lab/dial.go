package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
)

// DialContext connects over TCP to a host, given by name or address. It refuses any address outside
// the lab's networks. It fits http.Transport and tls.Dialer's users as net.Dialer's does.
func (l *Lab) DialContext(ctx context.Context, protocol, address string) (net.Conn, error) {
	name, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if h := l.Host(name); h != nil {
		name = h.Address()
	}
	target, err := netip.ParseAddrPort(net.JoinHostPort(name, port))
	if err != nil || !inLab(target.Addr()) || !strings.HasPrefix(protocol, "tcp") {
		return nil, fmt.Errorf("dial %s %s: not a TCP address in the lab", protocol, address)
	}
	if l.engine.private == "" {
		return l.dialThroughRelay(ctx, target)
	}
	var conn net.Conn
	err = l.engine.inNetwork(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", target.String())
		return err
	})
	return conn, err
}

func inLab(address netip.Addr) bool {
	for _, n := range []network{firstNetwork, secondNetwork} {
		if netip.PrefixFrom(n.ipv4(0), 24).Contains(address) || netip.PrefixFrom(n.ipv6(0), 64).Contains(address) {
			return true
		}
	}
	return false
}

// relayScript connects, writes one byte to say so, and then copies both ways until either ends.
const relayScript = `exec 3<>"/dev/tcp/$1/$2" 4<&0 || exit
printf .
cat <&4 >&3 & cat <&3 &
wait -n
kill $(jobs -p) 2>/dev/null`

// dialThroughRelay reaches a network that may be inside the engine's virtual machine.
func (l *Lab) dialThroughRelay(ctx context.Context, target netip.AddrPort) (net.Conn, error) {
	relay, err := l.ensureRelay(ctx)
	if err != nil {
		return nil, err
	}
	cmd := l.engine.command(context.WithoutCancel(ctx), "exec", "--interactive", relay,
		"bash", "-c", relayScript, "bash", target.Addr().String(), fmt.Sprint(target.Port()))
	conn, far := net.Pipe()
	var stderr strings.Builder
	cmd.Stdout, cmd.Stderr = far, &stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_, _ = io.Copy(stdin, far)
		_ = stdin.Close()
	}()
	go func() {
		_ = cmd.Wait()
		_ = far.Close()
	}()
	cancel := context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })
	_, err = conn.Read(make([]byte, 1))
	if !cancel() {
		err = ctx.Err()
	} else if err != nil {
		err = errors.New(strings.TrimSpace(stderr.String()))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("dial %s: %w", target, err), conn.Close())
	}
	return conn, nil
}

// ensureRelay starts a container that is on both networks and that no scenario powers off.
func (l *Lab) ensureRelay(ctx context.Context) (string, error) {
	const relay = label + "-relay"
	defer l.exclusive(relay)()
	// A caller's short timeout must not leave it half made.
	ctx = context.WithoutCancel(ctx)
	state, err := l.engine.state(ctx, relay)
	if err != nil || state == "running" {
		return relay, err
	}
	if state == "" {
		image, err := l.hostImage(ctx, HostSpec{})
		if err != nil {
			return "", err
		}
		args := append([]string{"create", "--name", relay, "--label", label, "--network", firstNetwork.name()},
			addressFlags(firstNetwork, l.Topology().Family, relayNumber)...)
		if err := l.engine.run(ctx, append(args, image, "sleep", "infinity")...); err != nil {
			return "", err
		}
		if err := l.connectSecond(ctx, relay, relayNumber); err != nil {
			return "", err
		}
	}
	return relay, l.engine.run(ctx, "start", relay)
}
