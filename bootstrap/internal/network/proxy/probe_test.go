package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

// restingNode has a proxy that nothing but a client or a failure makes probe a ready server again.
func restingNode(t *testing.T, masters int) *node {
	n := newNode(t, masters)
	n.timing.review = time.Hour
	return n
}

func (n *node) awaitRest(m *master) {
	n.t.Helper()
	pings := m.pings.Load()
	eventually(n.t, "five pings", func() bool { return m.pings.Load() >= pings+5 })
}

func TestReadyServerWithoutNewConnectionsIsOnlyPinged(t *testing.T) {
	n := restingNode(t, 1)
	n.start()
	m := n.masters[0]
	n.awaitRest(m)
	if probes, connections := m.probes.Load(), m.connections.Load(); probes != 1 || connections != 1 {
		t.Errorf("%d probes on %d connections, want one of each", probes, connections)
	}
}

func TestNewConnectionAvoidsAServerThatTurnedUnreadyAtRest(t *testing.T) {
	n := restingNode(t, 2)
	n.timing.hedge = time.Hour
	n.start()
	n.awaitRest(n.masters[0])
	n.awaitRest(n.masters[1])
	n.masters[0].notReady.Store(true)
	for range 4 {
		n.expect(n.connect(), n.masters[1])
	}
	n.await(n.masters[0], "not ready")
}

func TestOnlyServerIsUsedAfterItTurnedUnreadyAtRest(t *testing.T) {
	n := restingNode(t, 1)
	n.start()
	n.awaitRest(n.masters[0])
	n.masters[0].notReady.Store(true)
	n.expect(n.connect(), n.masters[0])
}

func TestServerThatStopsAtRestIsNoticedWithoutAPing(t *testing.T) {
	n := restingNode(t, 1)
	n.timing.ping = time.Hour
	n.start()
	n.await(n.masters[0], "ready")
	n.masters[0].Close()
	n.await(n.masters[0], "down")
}

func TestConnectionsToAMasterThatGoesOffAtRestAreClosed(t *testing.T) {
	n := restingNode(t, 1)
	n.timing.probe, n.timing.pong, n.timing.dial = time.Second, time.Second, 500*time.Millisecond
	n.start()
	watch := n.connect()
	n.expect(watch, n.masters[0])
	n.awaitRest(n.masters[0])
	n.masters[0].off.Store(true)
	if _, err := watch.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatalf("read: %v, want EOF", err)
	}
}

func TestAgentsTakeTurnsAndASilentOneCostsNoTurn(t *testing.T) {
	p, backends := testPool(t, Config{Masters: []string{"a:1", "b:1", "c:1"}})
	for _, b := range backends {
		p.record(b, result{}, time.Unix(1, 0))
	}
	asked := func(turns int) (times [3]int) {
		for turn := range 1 + turns {
			p.recheckNext()
			for i, b := range backends {
				select {
				case <-b.recheck:
					// The first turn takes the questions that the servers' starts have caused.
					times[i] += min(turn, 1)
				default:
				}
			}
		}
		return times
	}
	if got := asked(6); got != [3]int{2, 2, 2} {
		t.Errorf("six turns asked the agents %v times", got)
	}
	backends[1].agentSilent = true
	if got := asked(6); got != [3]int{3, 3, 3} {
		t.Errorf("with a silent agent, six turns asked the agents %v times", got)
	}
}

// vanishingConn fails as a connection does whose keep-alives get no answer, once it has been closed underneath.
type vanishingConn struct{ net.Conn }

func (c vanishingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		err = &net.OpError{Op: "read", Err: syscall.ETIMEDOUT}
	}
	return n, err
}

func TestLostKeepAlivesCountAsTheFirstFailedProbe(t *testing.T) {
	n := restingNode(t, 1)
	n.timing.ping = time.Hour
	p, conns := newProxy(n.options, n.timing), make(chan net.Conn, 1)
	config, roots, err := parseConfig(n.config.Marshal())
	config.AgentCA = ""
	p.pool.configure(config, must(roots, err))
	dials := 0
	p.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		switch dials++; dials {
		case 1:
			conn := must(net.Dial(network, address))
			conns <- conn
			return vanishingConn{conn}, nil
		case 2:
			return nil, os.ErrDeadlineExceeded
		}
		<-ctx.Done()
		return nil, ctx.Err()
	}
	b := p.pool.syncBackends(t.Context())[0]
	session := b.session
	go p.watch(b)
	eventually(t, "the server is ready", func() bool { return p.pool.isReady(b) })
	_ = (<-conns).Close()
	eventually(t, "its connections are closed after one dial", func() bool { return session.Err() != nil })
}

func TestTimeBetweenPingsGivesAFrozenServerNoMorePatience(t *testing.T) {
	p, backends := testPool(t, Config{Masters: []string{"a:1"}})
	b, frozen := backends[0], result{health: silent, err: os.ErrDeadlineExceeded, unnoticed: 11 * time.Second}
	session, began := b.session, time.Unix(100, 0)
	for _, after := range []time.Duration{0, 8 * time.Second, 9 * time.Second} {
		if p.record(b, frozen, began.Add(after)); (session.Err() != nil) != (after == testPatience-frozen.unnoticed) {
			t.Errorf("%s after the failed ping, the session's error is %v", after, session.Err())
		}
	}
}
