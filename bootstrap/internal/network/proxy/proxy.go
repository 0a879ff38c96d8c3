// Package proxy is a node's own way to the control plane: it passes TCP connections from local
// addresses to the API servers that are ready. It never sees inside them, holds no credential and needs
// no privilege. It learns of masters and restores from the masters' agents, and reads nothing that is
// stored in Kubernetes. Only proof that a server is not this cluster's keeps it from using that server.
package proxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
)

// Options says where the proxy's files are.
type Options struct {
	ConfigPath string
	// StatePath is in a folder that the proxy may write.
	StatePath string
	// Log may be nil.
	Log *slog.Logger
}

// timing holds every interval, so that tests can shorten them.
type timing struct {
	eager, calm time.Duration // between probes: while no server is ready, and otherwise
	review      time.Duration // the same, of a ready server that gets no new connection
	ping, pong  time.Duration // between the pings of such a server, in step with keepAlive, and for the answer
	roster      time.Duration // between questions to the agents, which take turns, since each costs a TLS handshake
	unsettled   time.Duration // between questions to one agent, while its server is refused or none is ready
	ask         time.Duration // how long an agent may take to answer
	lag         time.Duration // a probe slower than this sends new connections elsewhere first
	dial        time.Duration // long enough for one lost SYN
	probe       time.Duration // longer than the 2 s that /readyz gives etcd
	patience    time.Duration // how long a reachable server may stay silent
	hedge       time.Duration // a dial's head start over the next server's
	hold        time.Duration // how long a client waits for a server
}

func defaultTiming() timing {
	return timing{
		eager: 400 * time.Millisecond, calm: time.Second, review: time.Minute, ping: 12 * time.Second, pong: 2 * time.Second,
		roster: 20 * time.Second, unsettled: 3 * time.Second, ask: 2 * time.Second,
		lag: time.Second, dial: 2 * time.Second, probe: 3 * time.Second, patience: 20 * time.Second,
		hedge: 250 * time.Millisecond, hold: 5 * time.Second,
	}
}

type proxy struct {
	Options
	timing timing
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	listen func(network, address string) (net.Listener, error)
	ask    func(ctx context.Context, pin, server string) (roster.Answer, error)
	pool   *pool
	tasks  sync.WaitGroup
	// askLater is the Pause of the last answer from an agent.
	askLater atomic.Int64

	// Only run's goroutine uses these.
	configText []byte
	addresses  []string
	listeners  map[string]net.Listener
}

// Run serves until ctx ends, and then returns nil. It fails only at the start: later, a bad
// configuration or an unwritable state file is logged, and the proxy carries on as it was.
func Run(ctx context.Context, opts Options) error { return newProxy(opts, defaultTiming()).run(ctx) }

func newProxy(opts Options, t timing) *proxy {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	return &proxy{
		Options: opts, timing: t, listeners: map[string]net.Listener{},
		dial: (&net.Dialer{Timeout: t.dial}).DialContext, listen: net.Listen, ask: askAgent,
		pool: newPool(opts.Log, t.patience),
	}
}

func (p *proxy) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		for _, l := range p.listeners {
			_ = l.Close()
		}
		p.pool.close()
		p.tasks.Wait()
	}()
	var err error
	if p.pool.state, err = loadState(p.StatePath); err != nil {
		p.Log.Warn("starting from the configuration alone", "error", err)
	}
	if err := p.reload(); err != nil {
		return fault.WithHint(err, "run this host's bootstrap command again, which writes the file")
	}
	if err := p.syncListeners(ctx); err != nil {
		return fault.WithHint(err, "stop the program that holds the port; `ss -ltnp` names it")
	}
	p.tasks.Go(func() { p.askInTurn(ctx) })
	var reported string
	for err = p.readRestored(); ; err = errors.Join(p.reload(), p.readRestored(), p.syncListeners(ctx)) {
		for _, b := range p.pool.syncBackends(ctx) {
			p.tasks.Go(func() { p.watch(b) })
			p.tasks.Go(func() { p.keepAsking(b) })
		}
		if err = errors.Join(err, p.save()); err == nil {
			reported = ""
		} else if err.Error() != reported {
			reported = err.Error()
			p.Log.Error("keeping the previous configuration", "error", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-p.pool.learnt:
		case <-time.After(p.interval()):
		}
	}
}

func (p *proxy) interval() time.Duration {
	if p.pool.anyReady() {
		return p.timing.calm
	}
	return p.timing.eager
}

func (p *proxy) reload() error {
	text, err := os.ReadFile(p.ConfigPath)
	if err != nil {
		return fmt.Errorf("read the proxy's configuration: %w", err)
	}
	if p.configText != nil && bytes.Equal(text, p.configText) {
		return nil
	}
	config, roots, err := parseConfig(text)
	if err != nil {
		return fmt.Errorf("read %s: %w", p.ConfigPath, err)
	}
	p.configText, p.addresses = text, config.Listen
	p.pool.configure(config, roots)
	p.Log.Info("configured", "listen", config.Listen, "seeds", config.Masters, "incarnation", config.Incarnation)
	return nil
}

func (p *proxy) syncListeners(ctx context.Context) error {
	for address, l := range p.listeners {
		if !slices.Contains(p.addresses, address) {
			_ = l.Close()
			delete(p.listeners, address)
		}
	}
	var errs []error
	for _, address := range p.addresses {
		if p.listeners[address] != nil {
			continue
		}
		l, err := p.listen("tcp", address)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		p.listeners[address] = l
		p.tasks.Go(func() { p.accept(ctx, l) })
	}
	return errors.Join(errs...)
}

func (p *proxy) save() error {
	text, err := json.Marshal(p.pool.snapshot())
	if err != nil {
		return err
	}
	// This compares with the file itself, so one that was damaged or deleted comes back.
	if err := atomicfile.Write(p.StatePath, text, 0o644); err != nil {
		// The path error names a temporary file, which would make each repeat look new.
		var pathErr *os.PathError
		if errors.As(err, &pathErr) {
			return fmt.Errorf("write %s: %w", p.StatePath, pathErr.Err)
		}
		return err
	}
	return nil
}
