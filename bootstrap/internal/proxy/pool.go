package proxy

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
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
	turn     int
	// changed is closed and replaced when the choice of servers may have changed.
	changed chan struct{}
}

func newPool(log *slog.Logger, patience time.Duration) *pool {
	return &pool{
		log: log, patience: patience, learnt: make(chan struct{}, 1), changed: make(chan struct{}),
		turn: rand.IntN(1 << 16), // nodes that start together must not all choose the same server
	}
}

func (p *pool) configure(config Config, roots *x509.CertPool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if config.CA != p.config.CA {
		p.roots = roots
	}
	p.config, p.state = config, p.state.seeded(config.Incarnation)
	p.recheckAll()
}

func (p *pool) recheckAll() {
	for _, b := range p.backends {
		b.recheck = true
		signal(b.wake)
	}
}

// syncBackends makes the pool hold the roster's masters and the seeds, and returns the new ones.
func (p *pool) syncBackends(ctx context.Context) (added []*backend) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wanted := slices.Concat(p.state.Masters, p.config.Masters)
	p.backends = slices.DeleteFunc(p.backends, func(b *backend) bool {
		gone := !slices.Contains(wanted, b.address)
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

// refusal says why b is not known to be this cluster's. It is empty for a server that is.
func (p *pool) refusal(b *backend) string {
	switch {
	case b.roster != nil && b.roster.Incarnation != p.state.Incarnation:
		return fmt.Sprintf("it serves incarnation %q, and this host belongs to %q", b.roster.Incarnation, p.state.Incarnation)
	case b.roster != nil:
		return ""
	case b.missingSince.IsZero():
		return "its roster has not been read"
	case p.config.Published || p.state.sawRoster():
		return "it shows anonymous callers no roster"
	}
	return ""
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
	}
}

// brief returns what b's next probe needs: whom to trust, and whether its roster is due at once.
func (p *pool) brief(b *backend) (roots *x509.CertPool, recheck bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	recheck, b.recheck = b.recheck, false
	return p.roots, recheck
}

// record takes in a probe's result, and reports whether the server is known to be this cluster's.
func (p *pool) record(b *backend, r result, now time.Time) (accepted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.err != nil {
		p.recordFailure(b, r, now)
	} else {
		b.health, b.local, b.failures = r.health, r.local, 0
		p.recordRoster(b, r, now)
	}
	refusal := p.refusal(b)
	status, cause := b.health.String(), r.err
	if r.err == nil && refusal != "" {
		status, cause = "not used: "+refusal, r.rosterErr
	}
	if status != b.logged {
		b.logged = status
		attrs := []any{"address", b.address}
		if cause != nil {
			attrs = append(attrs, "cause", cause)
		}
		p.log.Info("API server is "+status, attrs...)
		close(p.changed)
		p.changed = make(chan struct{})
	}
	return refusal == ""
}

// recordFailure never closes connections for one probe. A second that can't even connect means
// that the host is gone; a host that still answers TCP may only be busy, or draining, and gets longer.
func (p *pool) recordFailure(b *backend, r result, now time.Time) {
	if b.failures == 0 {
		b.failingSince = now
	}
	b.failures++
	b.health = max(b.health, r.health)
	if b.failures > 1 && (r.unreachable || now.Sub(b.failingSince) >= p.patience) {
		b.health = down
		b.cut()
	}
}

// recordRoster leaves the last verdict standing if the roster was not read, or the reading failed.
func (p *pool) recordRoster(b *backend, r result, now time.Time) {
	switch {
	case r.roster != nil:
		b.roster, b.missingSince = r.roster, time.Time{}
		if next, changed := p.state.learn(*r.roster); changed {
			p.state = next
			p.log.Info("learnt the roster", "masters", next.Masters, "generation", next.Generation, "incarnation", next.Incarnation)
			signal(p.learnt)
			p.recheckAll()
		}
		if p.refusal(b) != "" {
			b.cut()
		}
	case r.missing:
		if b.missingSince.IsZero() || p.refusal(b) == "" {
			b.roster, b.missingSince = nil, now
		}
		// Servers see a new roster's permissions a moment apart, which must not cost connections.
		if p.refusal(b) != "" && now.Sub(b.missingSince) >= p.patience {
			b.cut()
		}
	}
}
