package proxy

import (
	"cmp"
	"context"
	"crypto/x509"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// pool decides which servers are used. It does no I/O but logging: probes report to it.
type pool struct {
	log      *slog.Logger
	patience time.Duration
	// learnt signals that the state has changed.
	learnt chan struct{}

	mu       sync.Mutex
	config   Config
	roots    *x509.CertPool
	state    state
	backends []*backend
	// turn counts the clients, and askTurn the questions to agents that nothing but time has called for.
	turn, askTurn int
	// changed is closed and replaced when the choice of servers may have changed.
	changed chan struct{}
}

func newPool(log *slog.Logger, patience time.Duration) *pool {
	return &pool{
		log: log, patience: patience, learnt: make(chan struct{}, 1), changed: make(chan struct{}),
		turn: rand.IntN(1 << 16), askTurn: rand.IntN(1 << 16), // nodes that start together must not all choose the same server
	}
}

func (p *pool) configure(config Config, roots *x509.CertPool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if config.CA != p.config.CA {
		p.roots = roots
	}
	p.config = config
	p.advance(p.state.seeded(config.Incarnation))
	p.recheckAll()
}

// syncBackends makes the pool hold the roster's masters and the seeds, and returns the new ones. A master
// that is no longer among them stays for as long as it answers.
func (p *pool) syncBackends(ctx context.Context) (added []*backend) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wanted := slices.Concat(p.state.Masters, p.config.Masters)
	p.backends = slices.DeleteFunc(p.backends, func(b *backend) bool {
		gone := !slices.Contains(wanted, b.address) && b.health == down
		if gone {
			b.stop()
			p.log.Info("API server left the cluster", "address", b.address)
		}
		return gone
	})
	for _, address := range wanted {
		if !slices.ContainsFunc(p.backends, func(b *backend) bool { return b.address == address }) {
			b := newBackend(ctx, address)
			p.backends, added = append(p.backends, b), append(added, b)
		}
	}
	return added
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.backends {
		b.stop()
	}
}

func (p *pool) snapshot() state {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state
}

func (p *pool) anyReady() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.backends, func(b *backend) bool { return b.health <= lagging && p.refusal(b) == "" })
}

// choice is a server to dial, and the session that a connection to it belongs to.
type choice struct {
	backend *backend
	session context.Context
}

// choose returns the usable servers, best first, and a channel that is closed when that may change.
func (p *pool) choose() ([]choice, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var choices []choice
	for _, b := range p.backends {
		if b.health != down && p.refusal(b) == "" {
			choices = append(choices, choice{b, b.session})
		}
	}
	if len(choices) == 0 {
		return nil, p.changed
	}
	rank := func(c choice) int {
		if c.backend.local {
			return 2 * int(c.backend.health)
		}
		return 2*int(c.backend.health) + 1
	}
	slices.SortStableFunc(choices, func(a, b choice) int { return cmp.Compare(rank(a), rank(b)) })
	equals := 1
	for equals < len(choices) && rank(choices[equals]) == rank(choices[0]) {
		equals++
	}
	p.turn++
	first := p.turn % equals
	choices[0], choices[first] = choices[first], choices[0]
	return choices, p.changed
}

// doubt puts a slow server behind the other ready ones until its next probe is answered.
func (p *pool) doubt(b *backend) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if b.health == ready {
		b.health = lagging
		signal(b.wake)
	}
}

// trust returns the API servers' CAs, and the fingerprint of the agents' CA.
func (p *pool) trust() (roots *x509.CertPool, pin string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.roots, p.config.AgentCA
}

// record takes in a probe's result.
func (p *pool) record(b *backend, r result, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wasDown := b.health == down
	if r.err != nil {
		p.recordFailure(b, r, now)
	} else {
		b.health, b.local, b.failures = r.health, r.local, 0
	}
	// A restore and a change of masters both stop an API server, and any agent may know why.
	if wasDown != (b.health == down) {
		p.recheckAll()
	}
	p.announce(b, r.err)
	close(b.probed)
	b.probedAt, b.probed = now, make(chan struct{})
}

func (p *pool) isReady(b *backend) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return b.health == ready
}

// refresh asks for a probe of a server that has not been found ready since that time, and returns a channel that
// is closed after it. It returns nil for any other server: one that is not ready is probed all the time.
func (p *pool) refresh(b *backend, since time.Time) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if b.health != ready || b.probedAt.After(since) {
		return nil
	}
	signal(b.wake)
	return b.probed
}

// announce logs a change in b's standing, and wakes the clients that wait for a server.
func (p *pool) announce(b *backend, cause error) {
	status := b.health.String()
	if refusal := p.refusal(b); refusal != "" && b.health != down {
		status = "not used: " + refusal
	}
	// A server that has not been probed yet is not known to be down.
	if status == b.logged || b.health == down && cause == nil {
		return
	}
	b.logged = status
	attrs := []any{"address", b.address}
	if cause != nil {
		attrs = append(attrs, "cause", cause)
	}
	p.log.Info("API server is "+status, attrs...)
	close(p.changed)
	p.changed = make(chan struct{})
}

// recordFailure never closes connections for one probe. A second that can't even connect means
// that the host is gone; a host that still answers TCP may only be busy, or draining, and gets longer.
func (p *pool) recordFailure(b *backend, r result, now time.Time) {
	if b.failures == 0 {
		b.failingSince = now.Add(-r.unnoticed)
	}
	b.failures++
	b.health = max(b.health, r.health)
	if b.failures > 1 && (r.unreachable || now.Sub(b.failingSince) >= p.patience) {
		b.health = down
		b.cut()
	}
}
