package proxy

import (
	"errors"
	"io"
	"testing"
	"time"
)

// restingNode has a proxy that nothing but a client or a failure makes probe a ready server again.
func restingNode(t *testing.T, masters int) *node {
	n := newNode(t, masters)
	n.timing.review, n.timing.dial = time.Hour, time.Minute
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
	n.timing.probe, n.timing.dial = time.Second, 500*time.Millisecond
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
