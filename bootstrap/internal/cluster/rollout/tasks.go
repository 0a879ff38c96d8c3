package rollout

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/cluster/operation"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// agentPatience covers the replacement of an agent by the task that it started.
const agentPatience = 90 * time.Second

func (c *conn) newTask(r *operation.Record, kind peers.TaskKind) peers.Task {
	return peers.Task{ID: rand.Text(), Kind: kind, Run: r.Run, MayCostQuorum: c.mayCostQuorum(r)}
}

// perform has a host carry out a task. A worker gets the stored configuration, unless the task has another.
func (c *conn) perform(ctx context.Context, on change.Target, t peers.Task) error {
	if on.Worker == "" {
		return c.ask(ctx, on.Peer, t, agentPatience)
	}
	if t.Config.Cluster == "" {
		t.Config = c.self.WorkerConfig()
	}
	return c.performOnWorker(ctx, on.Worker, t)
}

// ask has an agent carry out a task, and relays its progress. It gives up on an agent that is silent for that long.
func (c *conn) ask(ctx context.Context, p peers.Peer, t peers.Task, silence time.Duration) error {
	who, heard := p.Identity().String(), time.Now()
	err := plan.Wait(ctx, who+" to accept a task", func(ctx context.Context) error {
		_, err := peers.Ask(ctx, c.agents, p, peers.StartTask(), t)
		switch {
		case rpc.Refused(err):
			return plan.Permanent(err)
		case rpc.Answered(err):
			heard = time.Now()
		case err != nil && time.Since(heard) > silence:
			return plan.Permanent(fmt.Errorf("%w: %w", peers.ErrSilent, err))
		}
		return err
	})
	if err == nil {
		// Any other step has one host, and names it.
		if t.Kind != peers.Stage {
			who = ""
		}
		err = peers.Watch(ctx, who, silence, func(ctx context.Context) (peers.TaskState, error) {
			return peers.Ask(ctx, c.agents, p, peers.WatchTask(), t.ID)
		})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}
	return nil
}

// bundle is the one that the user gave, if any. It is offered once for all hosts.
type bundle struct {
	make func(context.Context, state.Self) (*peers.Offer, func(), error)

	once     sync.Once
	offer    *peers.Offer
	withdraw func()
	err      error
}

func (b *bundle) get(ctx context.Context, next state.Self) (*peers.Offer, error) {
	if b.make != nil {
		b.once.Do(func() { b.offer, b.withdraw, b.err = b.make(ctx, next) })
	}
	return b.offer, b.err
}

func (b *bundle) close() {
	if b.withdraw != nil {
		b.withdraw()
	}
}

func (c *conn) stage(ctx context.Context, r *operation.Record, a change.Stage, on change.Target) error {
	if a.Probe && on.Peer.Role != spec.EtcdRole {
		if err := c.probe(ctx, r, on); err != nil {
			return err
		}
	}
	config := a.Hosts
	if on.Worker != "" {
		config = a.Workers
	}
	next, err := c.under(config)
	if err != nil {
		return err
	}
	return c.stageUnder(ctx, r, next, on, a.VIP)
}

func (c *conn) stageUnder(ctx context.Context, r *operation.Record, next state.Self, on change.Target, vip netip.Addr) (err error) {
	// A trial has staged the workers for its commit.
	if staged, _ := c.staged.Load(on.Worker); on.Worker != "" && staged == next.Config.Cluster {
		return nil
	}
	t := c.newTask(r, peers.Stage)
	t.VIP = vip
	t.Uploads = on.Peer.Identity() == c.self.Host.Identity()
	// The bundle of a run that has turned back is for the configuration that failed.
	if turned := r.Back && !c.beganBack; !turned {
		if t.Bundle, err = c.bundle.get(ctx, next); err != nil {
			return err
		}
	}
	if on.Worker != "" {
		t.Config = next.WorkerConfig()
	} else if t.Config, err = peers.ConfigFor(next, on.Peer.Role); err != nil {
		return err
	}
	switch err = c.perform(ctx, on, t); {
	case err == nil:
		c.staged.Store(on.Worker, next.Config.Cluster)
	case t.Bundle == nil && strings.Contains(fault.Hint(err), "bundle"):
		err = fault.WithHint(err, "make a bundle from this cluster file with `bootstrap bundle create`, and give it with --bundle")
	}
	return err
}

// probe refuses a new minor release of Kubernetes while a node would apply it with too old a bootstrap.
func (c *conn) probe(ctx context.Context, r *operation.Record, on change.Target) error {
	err := c.perform(ctx, on, c.newTask(r, peers.Probe))
	// A worker's error is only the text that its pod printed.
	if err != nil && strings.Contains(err.Error(), peers.UnknownKind) {
		return fault.New(on.String()+" has an older bootstrap installed, which could leave its kubelet stopped during this upgrade",
			"give this release's image a name of its own, set `image` to that name in the cluster file, and apply again")
	}
	return err
}
