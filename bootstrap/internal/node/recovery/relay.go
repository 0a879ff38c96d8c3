package recovery

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"example.com/bootstrap/bootstrap/internal/cluster/restore"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/network/proxy"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Relay is a worker's part of a restore. It keeps the notice of the last one on disk, has the proxy refuse the
// API servers from before, and tells every agent that does not know. It runs until ctx ends, and on any other
// host does nothing.
func Relay(ctx context.Context, root state.Root, log *slog.Logger) {
	var logged string
	for ctx.Err() == nil {
		r, err := loadRelay(root)
		if r != nil {
			err = errors.Join(err, r.run(ctx))
		}
		if err == nil {
			logged = ""
		} else if err.Error() != logged {
			logged = err.Error()
			log.Warn("this worker can't confirm a restore", "error", err)
		}
		if r == nil || err != nil {
			plan.Pause(ctx, restore.RelayEvery)
		}
	}
}

// relay is what a worker knows, for as long as that stays the same.
type relay struct {
	self state.Self
	held state.HeldNotice
	// agents are those to call.
	agents []string
}

// loadRelay returns nil on a host that is no worker. With an error too, the worker goes on without its notice.
func loadRelay(root state.Root) (*relay, error) {
	// The host's record is much cheaper to decode than its configuration.
	if host, err := root.Host(); err != nil || host.Role != spec.Worker || host.Leaving {
		return nil, err
	}
	self, err := root.Self()
	if errors.Is(err, state.ErrNoRole) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	r := &relay{self: self}
	// A worker that has joined again since may be in a later incarnation, or in another cluster.
	if r.held, err = root.HeldNotice(); !r.concerns(r.held.Notice.Incarnation()) {
		r.held = state.HeldNotice{}
	}
	r.agents = r.knownAgents()
	return r, err
}

func (r *relay) concerns(inc *state.Incarnation) bool {
	return inc != nil && r.self.Host.Incarnation.Admits(inc)
}

// knownAgents adds the masters that the proxy has learned of, since a worker's cluster file may be old.
func (r *relay) knownAgents() []string {
	agents := slices.Clone(r.held.Agents)
	if r.held.Notice == nil {
		agents = agentsOf(r.self.Cluster)
	}
	for _, server := range proxy.Masters(r.self.Root.Path(state.ProxyState)) {
		if address, _, err := net.SplitHostPort(server); err == nil {
			agents = append(agents, net.JoinHostPort(address, strconv.Itoa(spec.AgentPort)))
		}
	}
	slices.Sort(agents)
	return slices.Compact(agents)
}

// run calls the agents until it has stored something new, or the host's own files have changed.
func (r *relay) run(ctx context.Context) error {
	if err := r.tellProxy(); err != nil {
		return err
	}
	client := rpc.NewAnonymousClient(r.self.Config.AgentCA)
	defer client.Close()
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	fresh := make(chan state.HeldNotice, len(r.agents))
	for _, address := range r.agents {
		wg.Go(func() { r.keepCalling(ctx, client, address, fresh) })
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case held := <-fresh:
			return r.self.Root.SaveHeldNotice(held)
		case <-time.After(restore.RelayEvery):
			if r.isOutdated() {
				return nil
			}
			// The proxy's file may have been damaged since.
			if err := r.tellProxy(); err != nil {
				return err
			}
		}
	}
}

func (r *relay) tellProxy() error {
	inc := r.held.Notice.Incarnation()
	if inc == nil {
		return nil
	}
	return proxy.SaveRestored(r.self.Root.Path(state.ProxyDir), inc.ID, inc.Lineage)
}

func (r *relay) isOutdated() bool {
	config, errConfig := r.self.Root.Config()
	host, errHost := r.self.Root.Host()
	return errors.Join(errConfig, errHost) != nil || config != r.self.Config || host.Leaving ||
		host.Incarnation.Name() != r.self.Host.Incarnation.Name() || !slices.Equal(r.agents, r.knownAgents())
}

// keepCalling calls often where the agent may be one that was left out: it has ListenFor to hear of the restore.
func (r *relay) keepCalling(ctx context.Context, client *rpc.Client, address string, fresh chan<- state.HeldNotice) {
	ours := r.held.Notice.Incarnation()
	tidings := restore.Tidings{Notice: r.held.Notice}
	for knows := ours == nil; ctx.Err() == nil; {
		if ours != nil && tidings.Receipt == nil {
			// A worker without a kubelet's certificate still hands the notice on. The restore names it.
			tidings.Receipt, _ = signReceipt(r.self.Root, ours.ID)
		}
		bounded, cancel := context.WithTimeout(ctx, restore.RelayCallFor)
		news, err := rpc.Call(bounded, client, address, restore.NewsRoute(), tidings)
		cancel()
		if r.isNew(news) && r.believes(address, news.Notice.Incarnation()) {
			fresh <- state.HeldNotice{Notice: news.Notice, Agents: news.Agents, Generation: news.Generation}
			return
		}
		if knows = knows || err == nil; knows || willNotListen(err) {
			plan.Pause(ctx, restore.RelayEvery)
		} else {
			plan.Pause(ctx, peers.CallAbsentEvery)
		}
	}
}

// willNotListen reports whether a call was turned down by an agent of another cluster, or of an earlier release.
func willNotListen(err error) bool {
	var answer *rpc.Error
	return errors.Is(err, rpc.ErrOtherCA) || errors.As(err, &answer) && answer.Status < http.StatusInternalServerError
}

// believes reports whether the agent at address speaks for this worker's cluster. A drill has the same secrets and
// lineage, and may run at the address of a former master, which the worker's cluster file still names.
func (r *relay) believes(address string, inc *state.Incarnation) bool {
	masters := proxy.Masters(r.self.Root.Path(state.ProxyState))
	host, _, _ := net.SplitHostPort(address)
	return len(masters) == 0 || slices.Contains(masters, net.JoinHostPort(host, strconv.Itoa(spec.APIServerPort))) ||
		inc.Restore != nil && slices.Contains(inc.Restore.Replaced, r.self.Host.Incarnation.Name())
}

// isNew reports whether news is of a later restore than the one held, or has a later list of agents for the same one.
func (r *relay) isNew(news restore.News) bool {
	ours, theirs := r.held.Notice.Incarnation(), news.Notice.Incarnation()
	if !r.concerns(theirs) {
		return false
	}
	return ours == nil || theirs.Succeeds(ours) || theirs.ID == ours.ID && news.Generation > r.held.Generation
}
