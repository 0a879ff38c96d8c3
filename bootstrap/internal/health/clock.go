package health

import (
	"context"
	"fmt"
	"time"

	"example.com/bootstrap/bootstrap/internal/agent"
	"example.com/bootstrap/bootstrap/internal/host"
	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// maxSkew is the difference of clocks at which etcd starts to complain.
const maxSkew = time.Second

func (d *Diagnosis) clock(peer peers.Peer, skew time.Duration) {
	if skew > maxSkew {
		d.add(host.Warning, "clock", fmt.Errorf("the clock of %s is at least %s from this host's", peer, skew.Round(time.Second)), "run a time service on both")
	}
}

// mastersClocks is for a worker, which has no certificate to survey the agents with. The checks of the ports
// and the certificates say why a master gives no answer.
func (d *Diagnosis) mastersClocks(ctx context.Context, self state.Self) {
	client := agent.NewPinnedClient(self.Config.AgentCA)
	defer client.Close()
	for _, a := range peers.Each(ctx, peers.All(self.Cluster), func(ctx context.Context, p peers.Peer) (time.Duration, error) {
		if p.Role != spec.Master {
			return 0, nil
		}
		before := time.Now()
		theirs, err := peers.Ask(ctx, client, p, peers.Clock(), struct{}{})
		return peers.Skew(before, theirs, time.Now()), err
	}) {
		if a.Err == nil {
			d.clock(a.Peer, a.Reply)
		}
	}
}
