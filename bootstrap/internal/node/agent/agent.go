// Package agent is the agent's work: the operations that it serves, and what it does unasked.
package agent

import (
	"context"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/bootstrap/bootstrap/internal/cluster/health"
	"example.com/bootstrap/bootstrap/internal/driver/host/systemd"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
	"example.com/bootstrap/bootstrap/internal/network/vip"
	"example.com/bootstrap/bootstrap/internal/node/apiserver"
	"example.com/bootstrap/bootstrap/internal/node/member"
	"example.com/bootstrap/bootstrap/internal/node/recovery"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Daemon is one host's agent. It keeps nothing that matters in memory: commands change the files, and
// it reads them again.
type Daemon struct {
	root      state.Root
	release   string
	log       *slog.Logger
	more      []Routes
	started   time.Time
	files     files
	joins     joins
	admission admission
	witnesses witnesses
	proxies   proxyDesk
	commands  commands
	link      vip.Link
	vip       *vip.Keeper
	// synced is closed once the first round of calls has brought the peers' revocations.
	synced   chan struct{}
	follower *recovery.Follower
	newsdesk *recovery.Newsdesk
	// doubting is held while a caller's news of a restore is checked.
	doubting sync.Mutex
	// renewed wakes the certificateKeeper after a renewal on request, and unsettled tells it of one.
	renewed   chan struct{}
	unsettled atomic.Bool
	// outdated tells checkRemoval that a peer has a later configuration.
	outdated chan struct{}

	mu     sync.Mutex
	caller *peers.Hello
}

// Routes adds to an agent's server the operations of a package above this one.
type Routes func(*rpc.Server, state.Root, *slog.Logger)

// New returns the agent of the host at root.
func New(root state.Root, release string, log *slog.Logger, more ...Routes) *Daemon {
	d := &Daemon{
		root: root, release: release, log: log, more: more, started: time.Now(),
		files: files{root: root}, joins: joins{slots: make(chan struct{}, maxJoins)}, synced: make(chan struct{}),
		follower: recovery.NewFollower(root, log),
		renewed:  make(chan struct{}, 1),
		outdated: make(chan struct{}, 1),
	}
	d.vip = vip.NewKeeper(&d.link, log)
	d.newsdesk = recovery.NewNewsdesk(d.follower)
	d.admission.ask, d.admission.vouched, d.witnesses.ask = d.askToVouch, map[source]time.Time{}, d.askWitnesses
	d.commands.Root, d.commands.Units, d.commands.ask = root, systemd.Manager{}, d.askAPI
	return d
}

// Run serves on the agents' port until ctx ends.
func (d *Daemon) Run(ctx context.Context) error {
	// Every address, since a worker may come by a VIP.
	l, err := member.TakePort(ctx, ":"+strconv.Itoa(spec.AgentPort))
	if err != nil {
		return err
	}
	// The uptime is how long callers could reach the agent.
	d.started = time.Now()
	ctx, cancel := d.afterHandOver(ctx)
	defer cancel()
	return d.serve(ctx, l, d.loops()...)
}

// serve answers calls on a listener, and runs the loops beside that.
func (d *Daemon) serve(ctx context.Context, l net.Listener, loops ...plan.Loop) error {
	self, err := d.files.self()
	if err != nil {
		return err
	}
	server := d.routes()
	d.log.Info("serving", "as", self.Host.Identity().String(), "release", d.release)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Serve(ctx, l) })
	plan.Repeat(ctx, d.log, loops...)
	return group.Wait()
}

// routes returns the server of every operation.
func (d *Daemon) routes() *rpc.Server {
	server := rpc.NewServer(d.files.trust, d.admit)
	rpc.Handle(server, peers.State(), d.state)
	rpc.Handle(server, peers.Config(), d.config)
	rpc.Handle(server, peers.Tokens(), d.tokens)
	rpc.Handle(server, peers.Vouch(), d.vouch)
	rpc.Handle(server, peers.Hold(), d.hold)
	rpc.Handle(server, peers.Join(), d.join)
	rpc.Handle(server, peers.Readmit(), d.join)
	rpc.Handle(server, peers.Leave(), d.leave)
	rpc.Handle(server, peers.Removed(), d.wasRemoved)
	rpc.Handle(server, roster.Route(), d.masters)
	rpc.Handle(server, peers.Clock(), func(context.Context, rpc.Caller, struct{}) (time.Time, error) { return time.Now(), nil })
	rpc.Handle(server, health.Route(), d.checkHost)
	rpc.Handle(server, peers.Revoked(), revoked)
	d.handleChanges(server)
	d.handleBackups(server)
	d.handleLinks(server)
	d.handleNews(server)
	d.handleVIP(server)
	for _, add := range d.more {
		add(server, d.root, d.log)
	}
	d.handleCommands(server)
	return server
}

func (d *Daemon) state(ctx context.Context, caller rpc.Caller, hello peers.Hello) (report peers.Report, err error) {
	self, err := d.files.self()
	if err != nil {
		return report, err
	}
	report = peers.Report{
		Role: self.Host.Role, ID: self.Host.ID, Name: self.Host.Name, Release: d.release,
		Time: time.Now(), Uptime: time.Since(d.started),
		Generation: self.Config.Generation, Spec: peers.SpecDigest(self.Config.Cluster), Secrets: self.Secrets.Fingerprints(),
		Leaving: self.Host.Leaving, EtcdOnly: self.Host.EtcdOnly, OwnAPIServer: self.Host.EtcdOnly && apiserver.Exists(self.Root),
		DataDir: self.Host.DataDir, Unmigrated: unmigrated(self), Kubelets: peers.KubeletStageOf(self), Isolates: true, Trials: true,
	}
	if report.Disk, err = member.ReadDisk(self); err != nil {
		return report, err
	}
	hello.Role = caller.Identity.Role
	if _, err := d.told(ctx, self, hello.Incarnation, hello.Role); err != nil {
		d.log.Error("follow a restore", "error", err)
	}
	if report.Restoring, err = d.follower.Progress(); err != nil {
		return report, err
	}
	// A marker that was moved aside, and can't be read, must not hide the host. Its doctor names the file.
	report.Lost, _ = self.LostWrites()
	d.mu.Lock()
	if report.Disk.Incarnation() != nil {
		d.caller = nil
	} else if hello.Incarnation != nil && (d.caller == nil || d.caller.Role != spec.Master || hello.Role == spec.Master) {
		d.caller = &hello
	}
	report.Caller = d.caller
	d.mu.Unlock()
	report.Ledger, err = d.files.ledger()
	return report, err
}

func (d *Daemon) config(_ context.Context, caller rpc.Caller, _ struct{}) (state.Config, error) {
	self, err := d.files.self()
	if err != nil {
		return state.Config{}, err
	}
	if _, declared := declaredCaller(self, caller); !declared {
		return state.Config{Generation: self.Config.Generation, Cluster: self.Config.Cluster}, nil
	}
	return peers.ConfigFor(self, caller.Identity.Role)
}

func (d *Daemon) tokens(_ context.Context, _ rpc.Caller, ledger state.Ledger) (state.Ledger, error) {
	return d.root.MergeLedger(ledger)
}
