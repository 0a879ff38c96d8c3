package proxy

import (
	"fmt"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
)

// refusal gives the proof that b is not this cluster's. It is empty where there is none.
func (p *pool) refusal(b *backend) string {
	switch serves := p.state.Serves[b.address]; {
	case serves == otherCluster:
		return "the agent on its host belongs to another cluster"
	case serves != "" && p.state.Incarnation != "" && serves != p.state.Incarnation:
		return fmt.Sprintf("it serves another etcd history (%q) than this host's (%q)", serves, p.state.Incarnation)
	}
	return ""
}

// hear takes in the answer of b's agent to a question from that time.
func (p *pool) hear(b *backend, answer roster.Answer, err error, asked time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if asked.Before(b.asked) {
		return
	}
	if err != nil && !b.agentSilent && b.health != down {
		p.log.Info("a master's agent does not answer, which changes nothing for its API server", "address", b.address, "cause", err)
	}
	if b.agentSilent = err != nil; err == nil {
		b.asked = asked
		p.advance(p.state.hear(b.address, answer))
	}
}

// follow moves to r's incarnation if that succeeds the proxy's.
func (p *pool) follow(r roster.Roster) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.advance(p.state.follow(r))
}

// advance makes next the state, and cuts off the servers that it refuses.
func (p *pool) advance(next state) {
	before := p.state
	if next.equal(before) {
		return
	}
	p.state = next
	signal(p.learnt)
	if next.Incarnation != before.Incarnation || next.Generation != before.Generation {
		p.log.Info("learned the list of masters", "masters", next.Masters, "generation", next.Generation, "incarnation", next.Incarnation)
		p.recheckAll()
	}
	for _, b := range p.backends {
		if p.refusal(b) != "" {
			b.cut()
		}
		p.announce(b, nil)
	}
}

func (p *pool) recheckAll() {
	for _, b := range p.backends {
		signal(b.recheck)
	}
}

// recheckNext has the next agent asked. One that may have nothing to say does not use up the turn.
func (p *pool) recheckNext() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for range p.backends {
		p.askTurn++
		b := p.backends[p.askTurn%len(p.backends)]
		if signal(b.recheck); !b.agentSilent && b.health == ready && p.refusal(b) == "" {
			return
		}
	}
}

// settled reports whether b's agent is unlikely to have news that a client is waiting for.
func (p *pool) settled(b *backend) bool {
	if !p.anyReady() {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.refusal(b) == ""
}
