package proxy

import (
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// askAgent calls the agent on the host of an API server. pin holds the fingerprints of the agents' CAs.
func askAgent(ctx context.Context, pin, server string) (roster.Answer, error) {
	host, _, err := net.SplitHostPort(server)
	if err != nil {
		return roster.Answer{}, err
	}
	client := rpc.NewPinnedClient(pin)
	defer client.Close()
	return rpc.Call(ctx, client, net.JoinHostPort(host, strconv.Itoa(spec.AgentPort)), roster.Route(), struct{}{})
}

// keepAsking asks b's agent for as long as b is in the pool. It is apart from the probes, which an agent
// that hangs must not hold up.
func (p *proxy) keepAsking(b *backend) {
	for {
		p.askAbout(b)
		var again <-chan time.Time
		if !p.pool.settled(b) {
			again = time.After(p.timing.unsettled)
		}
		select {
		case <-b.life.Done():
			return
		case <-b.recheck:
		case <-again:
		}
	}
}

// askInTurn has one agent asked after another. Any of them knows the list of masters, and of a restore.
func (p *proxy) askInTurn(ctx context.Context) {
	for plan.Pause(ctx, p.timing.roster) {
		if !plan.Pause(ctx, min(time.Duration(p.askLater.Load()), roster.LongestPause)-p.timing.roster) {
			return
		}
		p.pool.recheckNext()
	}
}

// askAbout asks b's agent once. Without an answer, what is known of b stands.
func (p *proxy) askAbout(b *backend) {
	_, pin := p.pool.trust()
	if pin == "" {
		return
	}
	ctx, cancel := context.WithTimeout(b.life, p.timing.ask)
	defer cancel()
	asked := time.Now()
	answer, err := p.ask(ctx, pin, b.address)
	if errors.Is(err, rpc.ErrOtherCA) && !errors.Is(err, rpc.ErrCAReplaced) {
		// Two clusters can share a Kubernetes CA that the user gave them, but each makes its agents' CA.
		// A rotation of that CA which this host has missed is no such proof.
		answer, err = roster.Answer{Serves: otherCluster}, nil
	}
	if err == nil {
		p.askLater.Store(int64(answer.Pause))
	}
	if b.life.Err() == nil {
		p.pool.hear(b, answer, err, asked)
	}
}
