// Package role brings a host to its role: master, etcd host or worker. It works out what the host is
// to be, checks that it can, and runs the steps that are still to do.
package role

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/artifact"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/host/launch"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/node/controlplane"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/node/member"
	"example.com/bootstrap/bootstrap/internal/node/workload"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Options is what the user asked for.
type Options struct {
	Role spec.Role
	// ID is 0 to find it by this host's addresses.
	ID                       int
	ClusterFile, SecretsFile string
	// Token is nil without one.
	Token  *pki.Token
	Bundle string
	// NewCluster lets one of several masters generate the secrets, and etcd form although there are backups.
	NewCluster bool
	// AwaitRestore keeps etcd from forming.
	AwaitRestore bool
	// CheckOnly leaves the host's preparation to the user.
	CheckOnly bool
	DryRun    bool
	// Damage is what Repair has found.
	Damage []Damage
	// Invite is told how each other host joins, once this one has generated the secrets. A worker has id 0.
	Invite func(role spec.Role, id int, token string)

	// The rest is a worker's.
	Name, Pool string
	Address    netip.Addr
	Labels     map[string]string
	Taints     []kubeadm.Taint
	ProviderID string
}

// Result is what became of the host.
type Result struct {
	Cluster     string         `json:"cluster"`
	Role        spec.Role      `json:"role"`
	ID          int            `json:"id,omitempty"`
	Name        string         `json:"name"`
	Address     netip.Addr     `json:"address"`
	Incarnation string         `json:"incarnation,omitempty"`
	DryRun      bool           `json:"dryRun"`
	Steps       []plan.Outcome `json:"steps"`
	// Repaired lists the files that were missing, empty or damaged, and are sound now.
	Repaired []Damage `json:"repaired,omitempty"`
}

// errSuperseded starts a run over: the cluster's own spec has taken the place of this host's.
var errSuperseded = errors.New("the cluster's configuration differs from this host's")

// run is one attempt, under one spec.
type run struct {
	Env
	opts    Options
	seeds   seeds
	supply  Supplier
	project *workload.Project
	needs   host.Needs
	doubt   doubt
	// formed says that a host was in an incarnation when the run began.
	formed bool
	// listener is nil unless this is the first run of a member that may form a cluster.
	listener *member.Listener
	// commanded is set for a role command, and not for a change that is rolled out.
	commanded bool
	// isolate says that the user has been told that the pod network will start to isolate pods.
	isolate bool

	mu   sync.Mutex
	self state.Self
	// damage is all that the command has found, repaired or not.
	damage []Damage
}

// Run brings the host to its role, and returns once it works.
func Run(ctx context.Context, env Env, opts Options) (*Result, error) {
	defer env.Engines.Close()
	if !opts.DryRun {
		unlock, err := Lock(ctx, env.Root)
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	self, files, err := resolve(ctx, env, opts)
	for err == nil {
		r := newRun(env, self, opts)
		r.seeds, r.commanded, r.damage = files, true, opts.Damage
		var result *Result
		if result, err = r.attempt(ctx); !errors.Is(err, errSuperseded) {
			return result, err
		}
		self, err = identify(ctx, env, opts, r.current())
	}
	return nil, err
}

// newRun returns a run that can read and repair the host. self is zero only while the host's records are being repaired.
// Steps that need images or containers come after open.
func newRun(env Env, self state.Self, opts Options) *run {
	r := &run{Env: env, opts: opts, self: self}
	if self.Cluster != nil {
		r.needs = Needs(self)
	}
	// A rendered unit gives its token at every boot. Once that token's CA is dropped, only a thief would take it.
	if opts.Token != nil && self.Host.Role == spec.Worker && self.Outlived(*opts.Token) {
		r.opts.Token = nil
	}
	return r
}

// open loads the host's project, and opens the run's supply, which the caller closes.
func (r *run) open(ctx context.Context, selfRoot string) (err error) {
	self := r.current()
	if r.project, err = workload.Load(ctx, self, r.Engines); err != nil {
		return err
	}
	return r.openSupply(ctx, self.Cluster, selfRoot)
}

// openSupply is the part of open that importing images needs. selfRoot is that of artifact.Options.
func (r *run) openSupply(ctx context.Context, c *spec.Cluster, selfRoot string) (err error) {
	r.supply, err = r.OpenSupply(ctx, artifact.Options{
		Cluster: c, Bundle: r.opts.Bundle, KeepDir: r.Root.Path(state.Dir), SelfRoot: selfRoot, Credentials: r.needs.Credentials,
		Logf: func(format string, args ...any) { plan.Infof(ctx, format, args...) },
	})
	return err
}

func (r *run) attempt(ctx context.Context) (_ *Result, err error) {
	if err := r.catchUp(ctx); err != nil {
		return nil, err
	}
	if changesEndpoint(r.self) {
		r.self.Host.KeepsName = mustKeepName(ctx, r.Env, r.self.Cluster)
	}
	self := r.current()
	r.needs = Needs(self)
	r.needs.KeepContainerd = r.Origin.Kind == launch.Containerd
	stored, err := r.Root.Host()
	if err != nil {
		return nil, err
	}
	r.needs.Resumed = stored.Role != ""
	r.listen()
	defer r.listener.Abandon()
	if err := r.open(ctx, r.Origin.Root); err != nil {
		return nil, err
	}
	defer r.supply.Close()
	r.needs.InstallsRuntime = r.supply.HasRuntime()
	if _, isMember := self.Member(); isMember && !r.needs.Resumed && self.Cluster.Etcd.Run == spec.RunSystemd {
		// What listens on etcd's ports may be this member, started from rendered files.
		r.needs.Resumed, _ = r.project.Workload(workload.Etcd).Current(ctx)
	}
	if !r.opts.DryRun && r.checkForeignNode() == nil {
		if err := r.repair(ctx, withSupply); err != nil {
			return nil, err
		}
	}
	if err := r.preflight(ctx); err != nil {
		return nil, err
	}
	steps, execute := r.steps(), plan.Run
	if r.opts.DryRun {
		execute = plan.Preview
	} else if r.seeds.clusterIsOurs {
		if err := list(ctx, steps); err != nil {
			return nil, err
		}
	}
	outcomes, err := execute(ctx, steps)
	if err != nil {
		return nil, err
	}
	h := r.current().Host
	return &Result{self.Cluster.Name, h.Role, h.ID, h.Name, h.Address, h.Incarnation.Name(), r.opts.DryRun, outcomes, r.damaged()}, nil
}

// list tells a user who wrote no cluster file what is about to happen to the host.
func list(ctx context.Context, steps []plan.Step) error {
	outcomes, err := plan.Preview(ctx, steps)
	var changes strings.Builder
	for _, o := range outcomes {
		if o.Changed {
			changes.WriteString("\n  - " + o.Change)
		}
	}
	plan.Infof(ctx, "there is no cluster file, so this host becomes a cluster of one. This will:%s", changes.String())
	return err
}

// Needs is what a host's role asks of the machine.
func Needs(self state.Self) host.Needs {
	n := host.Needs{
		Cluster: self.Cluster, Role: self.Host.Role, Address: self.Host.Address, Pause: artifact.Release(self.Cluster).Pause(),
		CheckOnly: self.Host.CheckOnly, OnContainerd: self.Host.Engine == workload.Containerd, Credentials: self.Logins(),
		Adopted: self.Host.Adoption != nil,
		Joined:  self.Host.Joined || self.Host.Role == spec.EtcdRole && self.Host.Incarnation != nil,
	}
	if self.Host.EtcdOnly {
		n.Role, n.NoContainers, n.Joined = spec.EtcdRole, true, true
	}
	return n
}

// preflight refuses what can be seen to fail before anything is changed.
func (r *run) preflight(ctx context.Context) error {
	self := r.current()
	if err := errors.Join(checkEtcdOnly(self), member.CheckDisk(self), r.checkForeignNode(), checkListed(self)); err != nil {
		return err
	}
	// A master's own command also repairs it, and must not be held up by what a restart would break.
	if err := errors.Join(controlplane.CheckAuthentication(self), hostfiles.CheckAuthorization(self)); err != nil && r.commanded && self.Host.Joined {
		plan.Warnf(ctx, "%v; %s", err, fault.Hint(err))
	} else if err != nil {
		return err
	}
	if err := r.checkVIP(ctx); err != nil {
		return err
	}
	// Hashing a bundle takes the CPU while the host's checks mostly wait.
	var supplied errgroup.Group
	complete := r.needs.Joined && r.supply.Kept()
	hashing, cancel := context.WithCancel(ctx)
	defer func() { cancel(); _ = supplied.Wait() }()
	if !complete {
		refs, binaries := r.allImages(), r.allBinaries()
		if self.Cluster.Kubernetes.OnTrial() {
			// The host may have no bundle for the previous version, which it has installed.
			refs, binaries = r.lacking(ctx)
		}
		supplied.Go(func() error { return r.supply.Check(hashing, refs, binaries) })
	}
	findings := r.Machine.Check(ctx, r.needs)
	if _, ok := self.Member(); ok && self.Host.Incarnation == nil && !r.opts.DryRun {
		findings = append(findings, r.Machine.DiskLatency(ctx, self.Cluster.Etcd.DataDir)...)
	}
	var faults []string
	for _, f := range findings {
		switch {
		case f.Severity == host.Error:
			faults = append(faults, fmt.Sprintf("\n  %s: %s\n    fix: %s", f.Check, f.Message, f.Fix))
		case !f.Mendable:
			plan.Warnf(ctx, "%s; %s", f.Message, f.Fix)
		}
	}
	if len(faults) > 0 {
		return fault.New("this host does not meet the requirements of its role:"+strings.Join(faults, ""), "nothing was changed; fix these and run the command again")
	}
	if err := supplied.Wait(); err != nil || complete {
		return err
	}
	return r.checkSources(ctx)
}

func (r *run) current() state.Self {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.self
}

// update changes the host's records. A host that enters an incarnation leaves generation 0 with it.
func (r *run) update(change func(*state.Host)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.self
	change(&next.Host)
	if next.Host.Incarnation != nil {
		next.Config.Generation = max(next.Config.Generation, 1, restoredGeneration(next))
	}
	if err := r.Root.SaveConfig(next.Config); err != nil {
		return err
	}
	if err := r.Root.SaveHost(next.Host); err != nil {
		return err
	}
	r.self = next
	return nil
}

func (r *run) remember(inc *state.Incarnation) error {
	return r.update(func(h *state.Host) { h.Incarnation = inc })
}
