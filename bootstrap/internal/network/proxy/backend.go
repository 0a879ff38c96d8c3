package proxy

import (
	"context"
	"time"
)

// health is what the probes say of a server, best first.
type health int

const (
	ready    health = iota
	lagging         // was ready, but is slow to answer now
	notReady        // answers, and says that it is not ready
	silent          // let a probe time out
	down
)

func (h health) String() string {
	return [...]string{"ready", "slow", "not ready", "not answering", "down"}[h]
}

// backend is one API server. The pool's mutex guards the fields below recheck.
type backend struct {
	address string
	// life ends when the server leaves the pool.
	life context.Context
	stop context.CancelFunc
	// wake asks for a probe now, and recheck for a question to the server's agent.
	wake, recheck chan struct{}

	// session ends when the server's client connections are to be closed.
	session    context.Context
	endSession context.CancelFunc

	health health
	local  bool
	// probedAt is when the last probe ended. probed is closed and replaced at that moment.
	probedAt time.Time
	probed   chan struct{}
	// failures counts the unanswered probes in a row, and failingSince is when the server began to fail.
	failures     int
	failingSince time.Time

	// asked is the time of the last question that the agent answered, and agentSilent says that a later one failed.
	asked       time.Time
	agentSilent bool

	logged string
}

func newBackend(ctx context.Context, address string) *backend {
	b := &backend{address: address, health: down, probed: make(chan struct{}), wake: make(chan struct{}, 1), recheck: make(chan struct{}, 1)}
	b.life, b.stop = context.WithCancel(ctx)
	b.session, b.endSession = context.WithCancel(b.life)
	return b
}

// cut closes the server's client connections, so that their owners connect afresh.
func (b *backend) cut() {
	b.endSession()
	b.session, b.endSession = context.WithCancel(b.life)
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
