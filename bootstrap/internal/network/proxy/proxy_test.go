package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
)

func TestNotReadyMasterKeepsItsConnectionsAndGetsNoNewOnes(t *testing.T) {
	n := newNode(t, 2)
	a, b := n.masters[0], n.masters[1]
	b.notReady.Store(true)
	n.start()
	n.await(a, "ready")
	old := n.connect()
	n.expect(old, a)

	a.notReady.Store(true)
	b.notReady.Store(false)
	n.await(a, "not ready")
	n.await(b, "ready")
	n.expect(n.connect(), b)
	n.expect(n.connect(), b)
	n.expect(old, a)
}

func TestProbesShareOneConnection(t *testing.T) {
	n := newNode(t, 1)
	n.start()
	eventually(t, "ten probes", func() bool { return n.masters[0].probes.Load() >= 10 })
	if got := n.masters[0].connections.Load(); got != 1 {
		t.Errorf("%d connections, want 1", got)
	}
}

func TestNewConnectionsSurviveAPowerCutThatNoProbeHasNoticed(t *testing.T) {
	n := newNode(t, 2)
	n.timing.dial = time.Hour
	n.start()
	n.await(n.masters[0], "ready")
	n.await(n.masters[1], "ready")
	n.masters[0].off.Store(true)
	for range 4 {
		n.expect(n.connect(), n.masters[1])
	}
}

func TestConnectionsToAPoweredOffMasterAreClosed(t *testing.T) {
	n := newNode(t, 1)
	n.timing.probe, n.timing.pong, n.timing.dial = time.Second, time.Second, 500*time.Millisecond
	n.start()
	watch := n.connect()
	n.expect(watch, n.masters[0])
	n.masters[0].off.Store(true)
	if _, err := watch.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatalf("read: %v, want EOF", err)
	}

	// A client that comes meanwhile is held until the master is back.
	held := n.connect()
	n.masters[0].off.Store(false)
	n.expect(held, n.masters[0])
}

func TestServerWithAnotherCAIsNotUsed(t *testing.T) {
	n := newNode(t, 1)
	n.timing.hold = 10 * time.Millisecond
	_, n.config.CA = identity()
	n.start()
	n.await(n.masters[0], "down")
	if _, err := n.connect().NetConn().Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("read: %v, want EOF", err)
	}
}

func TestLearntMastersOutliveARestart(t *testing.T) {
	n := newNode(t, 2)
	seed, added := n.masters[0], n.masters[1]
	seed.answer.Store(&roster.Answer{Serves: "one", Roster: roster.Roster{Generation: 1, Incarnation: "one", Masters: n.config.Masters}})
	n.config.Masters = []string{seed.address}
	n.start()
	eventually(t, "the state is saved", func() bool {
		return slices.Contains(Masters(n.options.StatePath), added.address)
	})
	n.stop()

	seed.Close()
	n.start()
	n.expect(n.connect(), added)
}

func TestConfigurationIsReadAgain(t *testing.T) {
	n := newNode(t, 2)
	for i, incarnation := range []string{"one", "two"} {
		n.masters[i].answer.Store(new(serving(incarnation)))
	}
	n.config.Incarnation = "one"
	if err := os.WriteFile(n.options.StatePath, []byte("{torn"), 0o644); err != nil {
		t.Fatal(err)
	}
	n.start()
	n.await(n.masters[1], "not used")
	old := n.connect()
	n.expect(old, n.masters[0])

	n.config.Incarnation = "two"
	n.writeConfig()
	if _, err := old.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatalf("read: %v, want EOF", err)
	}
	n.expect(n.connect(), n.masters[1])
}

func TestServerThatTellsNothingIsUsed(t *testing.T) {
	n := newNode(t, 1)
	n.config.Incarnation = "one"
	n.masters[0].noAnonymous.Store(true)
	n.start()
	n.expect(n.connect(), n.masters[0])
}

// The slow questions are an hour apart here, so only the stopping of a server can bring the news.
func TestStoppedServerMakesTheProxyAskTheOthers(t *testing.T) {
	n := newNode(t, 2)
	n.timing.roster, n.timing.unsettled = time.Hour, time.Hour
	abandoned, restored := n.masters[0], n.masters[1]
	abandoned.answer.Store(new(serving("one")))
	restored.answer.Store(new(serving("one")))
	n.start()
	n.await(abandoned, "ready")
	n.await(restored, "ready")

	restored.answer.Store(&roster.Answer{Serves: "one", Roster: serving("two", "one").Roster})
	restored.Close()
	n.await(abandoned, "not used")
}

func TestAbandonedServerStaysRefusedWithoutAnyAgent(t *testing.T) {
	n := newNode(t, 1)
	n.config.Incarnation = "one"
	abandoned := n.masters[0]
	abandoned.answer.Store(new(serving("one")))
	n.start()
	old := n.connect()
	n.expect(old, abandoned)

	abandoned.answer.Store(nil)
	if err := SaveRestored(filepath.Dir(n.options.ConfigPath), "two", []string{"one"}); err != nil {
		t.Fatal(err)
	}
	if _, err := old.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatalf("read: %v, want EOF", err)
	}
	eventually(t, "the state is saved", func() bool { return must(loadState(n.options.StatePath)).Incarnation == "two" })
	n.stop()
	n.start()
	n.await(abandoned, "not used")

	abandoned.answer.Store(new(serving("two", "one")))
	n.expect(n.connect(), abandoned)
}

func TestStartRefusals(t *testing.T) {
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	for want, spoil := range map[string]func(*Config){
		"version 9":      func(c *Config) { c.Version = 9 },
		"no PEM":         func(c *Config) { c.CA = "" },
		"not host:port":  func(c *Config) { c.Masters = []string{"10.0.0.1"} },
		"each need":      func(c *Config) { c.Listen = nil },
		"already in use": func(c *Config) { c.Listen = []string{taken.Addr().String()} },
	} {
		n := newNode(t, 1)
		spoil(&n.config)
		n.writeConfig()
		if err := Run(t.Context(), n.options); err == nil || !strings.Contains(err.Error(), want) || fault.Hint(err) == "" {
			t.Errorf("got %v, want %q and a hint", err, want)
		}
	}
}
