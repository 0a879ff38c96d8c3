package role

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1 "k8s.io/api/core/v1"

	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/cluster/revocation"
	"example.com/bootstrap/bootstrap/internal/cluster/rotation"
	"example.com/bootstrap/bootstrap/internal/driver/artifact"
	"example.com/bootstrap/bootstrap/internal/driver/engine"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/host/launch"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
	"example.com/bootstrap/bootstrap/internal/node/member"
	"example.com/bootstrap/bootstrap/internal/node/workload"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/bootstrap/internal/state/memo"
)

// Env is all that a run touches.
type Env struct {
	Root       state.Root
	Origin     launch.Source
	Machine    Machine
	Engines    *workload.Engines
	OpenSupply func(context.Context, artifact.Options) (Supplier, error)
	Network    Network
	// Listen, if set, opens the agents' port.
	Listen func() (*net.TCPListener, error)
	// Works, if set, is the last wait of a role command.
	Works func(context.Context, Env, state.Self) error
	// Superseded, if set, reports whether the operation that the run is a part of has gone on without it.
	Superseded func(context.Context) bool

	// lastSelf is set in the upkeep service, whose loops ask for the same records every few seconds.
	lastSelf *memo.Value[state.Self]
}

// readSelf is Root.Self, for a caller that does not change the result.
func (e Env) readSelf() (state.Self, error) {
	if e.lastSelf == nil {
		return e.Root.Self()
	}
	return e.lastSelf.Get(e.Root.Self, e.Root.Path(state.HostFile), e.Root.Path(state.ConfigFile))
}

// Local is this host.
func Local() Env {
	return Env{
		Root: state.Local, Origin: launch.Origin(), Machine: machine{host.New()}, Engines: new(workload.Engines), Network: network{},
		OpenSupply: func(ctx context.Context, opts artifact.Options) (Supplier, error) { return artifact.Open(ctx, opts) },
		Listen:     func() (*net.TCPListener, error) { return net.ListenTCP("tcp", &net.TCPAddr{Port: spec.AgentPort}) },
	}
}

// Machine is the host's operating system. Package host documents it.
type Machine interface {
	Repairer
	Hostname() (string, error)
	IsLocal(ctx context.Context, address string) (netip.Addr, bool)
	Check(context.Context, host.Needs) []host.Finding
	// CheckVIP is vip.Check.
	CheckVIP(context.Context, state.Self, netip.Addr) error
	DiskLatency(ctx context.Context, dir string) []host.Finding
	Prepare(host.Needs) []plan.Step
	Boot(context.Context, host.Needs) error
	RepairFiles() error
	Resolver(host.Needs) (string, plan.Step)
	KubeletUnit(n host.Needs, binDir string) plan.Step
	UpkeepUnit(binDir string) plan.Step
	IdleRestarter(lock string) func(context.Context) (bool, error)
	Runtime(context.Context) (host.Runtime, error)
	HasDocker() bool
	HasContainerd() bool
	InstallContainerdUnit(ctx context.Context, binDir string) error
	HasName(name string, addr netip.Addr) bool
	KeepName(name string, addr netip.Addr) error
	DropNames() error
	Active(ctx context.Context, unit string) (bool, error)
	Start(ctx context.Context, unit string) error
	Stop(ctx context.Context, unit string) error
	Journal(ctx context.Context, unit string, lines int) string
	FailedPodLogs(ctx context.Context, podNamePrefix string, since time.Time, lines int) string
}

type machine struct{ *host.Host }

func (machine) Hostname() (string, error) { return host.Hostname() }

func (machine) IsLocal(ctx context.Context, address string) (netip.Addr, bool) {
	return host.IsLocal(ctx, address)
}

// Supplier is where images and binaries come from. Package supply documents it.
type Supplier interface {
	Check(ctx context.Context, refs, binaries []string) error
	Online() bool
	Reach(ctx context.Context, refs, binaries []string) error
	Kept() bool
	Keep(context.Context) error
	Image(ctx context.Context, store engine.Images, ref string) error
	HasBinary(name, dest string) bool
	Binary(ctx context.Context, name, dest string) error
	Extract(ctx context.Context, ref, name, dest string) error
	NetworkManifest(context.Context) ([]byte, error)
	ExtraImages() []string
	HasRuntime() bool
	Runtime(ctx context.Context, binDir string) error
	Close() error
}

// Network is the rest of the cluster: its agents, its etcd and its API servers.
type Network interface {
	Witness
	Kubelets
	Endpoints
	// Survey asks every declared host, this one too.
	Survey(context.Context, state.Self) ([]peers.Answer[peers.Report], error)
	Config(ctx context.Context, self state.Self, address string) (state.Config, error)
	Join(ctx context.Context, pin, address string, request peers.JoinRequest) (peers.JoinResponse, error)
	// Removed reports whether a master says that this worker was removed or replaced.
	Removed(context.Context, state.Self) bool
	// Standing asks the masters whether this worker has the cluster's present CAs.
	Standing(context.Context, state.Self) Standing
	// ClearRemovedNodes is cluster.ClearRemovedNodes.
	ClearRemovedNodes(context.Context, state.Self) error
	// RetireWorker is cluster.RetireWorker.
	RetireWorker(context.Context, state.Self, *corev1.Node) error
	// Member returns the two halves of the step that makes this host a member.
	Member(*member.Member) (done func(context.Context) (bool, error), do func(context.Context) error)
	// Register is cluster.Register, after which the token ledger is shared.
	Register(context.Context, state.Self, *state.Incarnation) (*cluster.Record, error)
	// Elect runs work if this master gets the lease for the cluster-wide phases.
	Elect(ctx context.Context, self state.Self, work func(context.Context) error) error
	// Rewrite runs work, which changes the objects that the agents put back, and then has them keep the new ones.
	Rewrite(ctx context.Context, self state.Self, work func(context.Context) error) error
	API(hostPort string, ca []byte, user pki.Pair) (API, error)
}

// API is one address of the Kubernetes API. Package kube documents it.
type API interface {
	Ready(context.Context) error
	Roster(context.Context) (*roster.Roster, error)
	Apply(context.Context, []*unstructured.Unstructured) error
	Node(ctx context.Context, name string) (*corev1.Node, error)
	NetworkOpen(context.Context) (bool, error)
	RestartKubeProxies(context.Context) error
	AdminsRevoked(context.Context) (bool, error)
	CoreDNSImage(context.Context) (string, error)
	SetCoreDNSImage(ctx context.Context, image string) error
	Annotate(ctx context.Context, node, key, value string) error
	Note(ctx context.Context, node, key, value string) error
	Certificate(ctx context.Context, use kube.CertificateUse, request []byte) (string, error)
	MarkMaster(ctx context.Context, node string, taints []corev1.Taint) error
	NodeWorks(ctx context.Context, name string, want kube.Expect) error
	DNSWorks(context.Context) error
	DNSServes(ctx context.Context, node string) error
	MakeWayForMaster(ctx context.Context, name string, address netip.Addr, now time.Time, revoke func(*corev1.Node) error) error
	EndTokenJoins(ctx context.Context, now time.Time) error
}

type network struct{}

func agentAt(address string) string { return net.JoinHostPort(address, strconv.Itoa(spec.AgentPort)) }

func (network) Survey(ctx context.Context, self state.Self) ([]peers.Answer[peers.Report], error) {
	client, err := peers.Dial(self, time.Now())
	if err != nil {
		return nil, plan.Permanent(err)
	}
	defer client.Close()
	return peers.Survey(ctx, client, self, peers.All(self.Cluster)), nil
}

func (network) Config(ctx context.Context, self state.Self, address string) (state.Config, error) {
	client, err := peers.Dial(self, time.Now())
	if err != nil {
		return state.Config{}, plan.Permanent(err)
	}
	defer client.Close()
	return peers.Ask(ctx, client, peers.Peer{Host: spec.Host{Address: address}}, peers.Config(), struct{}{})
}

func (network) Join(ctx context.Context, pin, address string, request peers.JoinRequest) (peers.JoinResponse, error) {
	client := rpc.NewPinnedClient(pin)
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	client.From(request.From)
	if request.CSR != "" {
		l, err := peers.ListenAsKubelet(ctx)
		if err != nil {
			return peers.JoinResponse{}, err
		}
		defer peers.AnswerFor(l, []byte(request.CSR))()
	}
	route := peers.Join()
	if request.KeepNode {
		route = peers.Readmit()
	}
	return rpc.Call(ctx, client, agentAt(address), route, request)
}

func (network) ClearRemovedNodes(ctx context.Context, self state.Self) error {
	api, err := peers.API(self)
	if err != nil {
		return err
	}
	store, err := cluster.Connect(ctx, self)
	if err != nil {
		return err
	}
	defer store.Close()
	if err := cluster.ShareLedger(ctx, store, self.Root); err != nil {
		return err
	}
	ledger, err := self.Root.Ledger()
	if err != nil {
		return err
	}
	return cluster.ClearRemovedNodes(ctx, store, api, ledger)
}

func (network) RetireWorker(ctx context.Context, self state.Self, node *corev1.Node) error {
	store, err := cluster.Connect(ctx, self)
	if err != nil {
		return err
	}
	defer store.Close()
	return cluster.RetireWorker(ctx, store, self, node, func(ctx context.Context, entries []state.Revocation) error {
		outcome, err := revocation.Spread(ctx, self, state.Ledger{Revocations: entries})
		outcome.Warn(ctx)
		return err
	})
}

func (network) Member(m *member.Member) (func(context.Context) (bool, error), func(context.Context) error) {
	return m.Done, m.Converge
}

func (network) Register(ctx context.Context, self state.Self, inc *state.Incarnation) (*cluster.Record, error) {
	client, err := cluster.Connect(ctx, self)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	if err := rotation.Refresh(ctx, client, self, inc); err != nil {
		return nil, err
	}
	record, err := cluster.Register(ctx, client, self, inc)
	if err != nil {
		return nil, err
	}
	return record, cluster.ShareLedger(ctx, client, self.Root)
}

func (network) Elect(ctx context.Context, self state.Self, work func(context.Context) error) error {
	client, err := cluster.Connect(ctx, self)
	if err != nil {
		return err
	}
	defer client.Close()
	err = client.WithLease(ctx, cluster.InitLease, self.Host.Identity().String(), work)
	if errors.As(err, new(etcd.HeldError)) {
		// Asking again costs several handshakes, and is of no use before this.
		client.AwaitRelease(ctx, cluster.InitLease)
	}
	return err
}

func (network) API(hostPort string, ca []byte, user pki.Pair) (API, error) {
	return kube.Connect(hostPort, ca, user)
}
