package role

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/driver/artifact"
	"example.com/bootstrap/bootstrap/internal/driver/engine"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/host/launch"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
	"example.com/bootstrap/bootstrap/internal/node/member"
	"example.com/bootstrap/bootstrap/internal/node/workload"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

// world stands in for all that a run touches but the host's files. It holds facts, such as "image X",
// and fails the test where a call comes before the facts that the real thing would need.
type world struct {
	t    *testing.T
	root state.Root
	// joinAnswer is what a master gives for a token, and others what the other hosts report.
	joinAnswer peers.JoinResponse
	others     []peers.Answer[peers.Report]
	findings   []host.Finding
	// unreachable, if set, takes the bundle away and is what the network answers.
	unreachable error
	// dns is what the API says of CoreDNS.
	dns error
	// retired is what is revoked of a worker that had a master's name.
	retired []state.Revocation

	mu    sync.Mutex
	facts map[string]bool
	// changes counts the facts that were set, and onChange may end the run at any of them.
	changes  int
	onChange func()
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, root: state.Root(t.TempDir()), facts: map[string]bool{}, onChange: func() {}}
	w.write("/self", "the program")
	w.write("/etc/machine-id", "id")
	return w
}

func (w *world) env() Env {
	return Env{
		Root: w.root, Origin: launch.Source{Executable: w.root.Path("/self")}, Machine: fakeMachine{world: w}, Network: fakeNetwork{w},
		Engines:    &workload.Engines{Open: func(context.Context, string) (engine.Engine, error) { return fakeEngine{world: w}, nil }},
		OpenSupply: func(context.Context, artifact.Options) (Supplier, error) { return fakeSupply{world: w}, nil },
	}
}

func (w *world) write(path, text string) {
	if err := atomicfile.Write(w.root.Path(path), []byte(text), 0o600); err != nil {
		w.t.Error(err)
	}
}

func (w *world) has(fact string) bool {
	if strings.HasPrefix(fact, "/") {
		_, err := os.Lstat(w.root.Path(fact))
		return err == nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.facts[fact]
}

// set makes a fact true, unless the run has been killed.
func (w *world) set(ctx context.Context, fact string, needs ...string) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	for _, need := range needs {
		if !w.has(need) {
			w.t.Errorf("%q came before %q", fact, need)
		}
	}
	w.mu.Lock()
	w.facts[fact] = true
	w.changes++
	w.mu.Unlock()
	w.onChange()
	return ctx.Err()
}

func (w *world) step(name string, needs ...string) plan.Step {
	return plan.Step{
		Name: name, Change: name,
		Done: func(context.Context) (bool, error) { return w.has(name), nil },
		Do:   func(ctx context.Context) error { return w.set(ctx, name, needs...) },
	}
}

// Each fake embeds its interface, so a call that no test expects panics.
type fakeMachine struct {
	Machine
	*world
}

func (fakeMachine) Hostname() (string, error) { return "host", nil }
func (fakeMachine) IsLocal(_ context.Context, address string) (netip.Addr, bool) {
	return netip.MustParseAddr("192.0.2.1"), address == "192.0.2.1"
}
func (m fakeMachine) Check(context.Context, host.Needs) []host.Finding     { return m.findings }
func (fakeMachine) CheckVIP(context.Context, state.Self, netip.Addr) error { return nil }
func (fakeMachine) DiskLatency(context.Context, string) []host.Finding     { return nil }
func (m fakeMachine) Prepare(host.Needs) []plan.Step {
	return []plan.Step{m.step(host.StepKernel), m.step(host.StepRuntime)}
}
func (m fakeMachine) Resolver(host.Needs) (string, plan.Step) { return "", m.step(host.StepResolver) }
func (m fakeMachine) KubeletUnit(host.Needs, string) plan.Step {
	return m.step(host.StepKubeletUnit, "program kubelet", state.Binary)
}
func (m fakeMachine) UpkeepUnit(string) plan.Step {
	return m.step(host.StepUpkeep, "kept", state.Binary)
}
func (fakeMachine) Runtime(context.Context) (host.Runtime, error) {
	return host.Runtime{SandboxImage: "old-pause"}, nil
}
func (fakeMachine) HasDocker() bool                                       { return false }
func (fakeMachine) HasContainerd() bool                                   { return true }
func (m fakeMachine) Active(_ context.Context, unit string) (bool, error) { return m.has(unit), nil }
func (m fakeMachine) Start(ctx context.Context, unit string) error        { return m.set(ctx, unit) }
func (m fakeMachine) Stop(_ context.Context, unit string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.facts, unit)
	return nil
}
func (fakeMachine) Journal(context.Context, string, int) string                  { return "" }
func (fakeMachine) FailedPodLogs(context.Context, string, time.Time, int) string { return "" }

func (fakeMachine) IdleRestarter(string) func(context.Context) (bool, error) {
	return func(context.Context) (bool, error) { return false, nil }
}

type fakeSupply struct {
	Supplier
	*world
}

func (s fakeSupply) Online() bool { return s.unreachable != nil }
func (s fakeSupply) Reach(_ context.Context, refs, binaries []string) error {
	return fmt.Errorf("%w: %v %v", s.unreachable, refs, binaries)
}
func (fakeSupply) Check(context.Context, []string, []string) error { return nil }
func (s fakeSupply) Kept() bool                                    { return s.has("kept") }
func (s fakeSupply) Keep(ctx context.Context) error                { return s.set(ctx, "kept") }
func (s fakeSupply) Image(ctx context.Context, _ engine.Images, ref string) error {
	return s.set(ctx, "image "+ref, host.StepRuntime)
}
func (s fakeSupply) HasBinary(name, _ string) bool { return s.has("program " + name) }
func (s fakeSupply) Binary(ctx context.Context, name, _ string) error {
	return s.set(ctx, "program "+name)
}
func (s fakeSupply) Extract(ctx context.Context, _, name, _ string) error {
	return s.set(ctx, "program "+name)
}
func (fakeSupply) NetworkManifest(context.Context) ([]byte, error) { return nil, nil }
func (fakeSupply) ExtraImages() []string                           { return nil }
func (fakeSupply) HasRuntime() bool                                { return false }
func (fakeSupply) Close() error                                    { return nil }

type fakeEngine struct {
	engine.Engine
	*world
}

func (e fakeEngine) HasImage(_ context.Context, ref string) (bool, error) {
	return e.has("image " + ref), nil
}
func (e fakeEngine) Tag(ctx context.Context, ref, alias string) error {
	return e.set(ctx, "image "+alias, "image "+ref)
}
func (e fakeEngine) Current(_ context.Context, c engine.Container) (bool, error) {
	return e.has("container " + c.Hash("")), nil
}
func (e fakeEngine) Up(ctx context.Context, c engine.Container) error {
	needs := map[string][]string{
		workload.Agent: {state.AgentPair, state.ConfigFile},
		workload.Etcd:  {state.EtcdMember, state.Binary, "running agent"},
		workload.Proxy: {state.ProxyConfig},
	}[c.Name]
	return errors.Join(e.set(ctx, "running "+c.Name, append(needs, "image "+c.Image)...), e.set(ctx, "container "+c.Hash("")))
}
func (fakeEngine) Inspect(context.Context, string) (engine.State, error) { return engine.State{}, nil }
func (fakeEngine) List(context.Context) ([]engine.State, error)          { return nil, nil }
func (fakeEngine) Remove(context.Context, string) error                  { return nil }
func (fakeEngine) Close() error                                          { return nil }

// Run is kubeadm. Like the real one, it trusts a file that it finds, and can die between two.
func (e fakeEngine) Run(ctx context.Context, c engine.Container, _ io.Writer) (int, error) {
	release := artifact.Release(must(e.root.Self()).Cluster)
	if skipped := strings.Split(c.Command[len(c.Command)-1], ","); c.Command[0] == "init" && !slices.Contains(skipped, "addon") {
		return 0, e.set(ctx, "add-ons", kubelet, "lease", "image "+release.Proxy())
	}
	files, needs := []string{kubeadm.KubeletDir + "/config.yaml"}, []string{"program kubeadm", host.StepKubeletUnit, host.StepKernel, "running proxy", "image old-pause"}
	if c.Command[0] == "join" {
		files = append(files, kubeadm.KubeletConf, kubeadm.KubeletCert)
	} else {
		files, needs = append(files, kubeadm.AdminConf), append(needs, kubeadm.CACert, state.EncryptionFile, "registered", "image "+release.APIServer())
		for _, pod := range kubeadm.ControlPlane() {
			files = append(files, kubeadm.ManifestDir+"/"+pod+".yaml")
		}
	}
	for _, file := range files {
		if old, _ := os.ReadFile(e.root.Path(file)); string(old) == "half" && strings.HasSuffix(file, ".conf") {
			return 1, nil
		}
		e.write(file, "half")
		if err := e.set(ctx, "wrote "+file, needs...); err != nil {
			return 0, err
		}
		e.write(file, "whole")
		if file == kubeadm.KubeletConfig {
			e.write(file, "serverTLSBootstrap: true")
		}
	}
	return 0, e.set(ctx, kubelet)
}

type fakeNetwork struct{ *world }

func incarnation() *state.Incarnation { return &state.Incarnation{ID: "first"} }

func (n fakeNetwork) Survey(context.Context, state.Self) ([]peers.Answer[peers.Report], error) {
	return n.others, nil
}
func (n fakeNetwork) Config(context.Context, state.Self, string) (state.Config, error) {
	return n.joinAnswer.Config, nil
}
func (n fakeNetwork) Join(context.Context, string, string, peers.JoinRequest) (peers.JoinResponse, error) {
	return n.joinAnswer, nil
}
func (fakeNetwork) AwaitEndpoint(context.Context, state.Self) error { return nil }
func (fakeNetwork) BetterEndpoint(context.Context, state.Self, string) (string, bool) {
	return "", false
}
func (fakeNetwork) Removed(context.Context, state.Self) bool            { return false }
func (fakeNetwork) ClearRemovedNodes(context.Context, state.Self) error { return nil }
func (n fakeNetwork) RetireWorker(_ context.Context, _ state.Self, _ *corev1.Node) error {
	_, err := n.root.MergeLedger(state.Ledger{Revocations: n.retired})
	return err
}
func (n fakeNetwork) Member(m *member.Member) (func(context.Context) (bool, error), func(context.Context) error) {
	return func(context.Context) (bool, error) { return n.has("member"), nil }, func(ctx context.Context) error {
		if _, err := m.Survey(ctx); err != nil {
			return err
		}
		return errors.Join(m.Remember(incarnation()), m.Runner.Start(ctx), n.set(ctx, "member"))
	}
}
func (n fakeNetwork) Register(ctx context.Context, self state.Self, _ *state.Incarnation) (_ *cluster.Record, err error) {
	if !n.has("registered") {
		err = n.set(ctx, "registered", "member")
	}
	return &cluster.Record{Incarnation: incarnation(), Generation: 1, Cluster: self.Config.Cluster}, err
}
func (n fakeNetwork) Elect(ctx context.Context, _ state.Self, work func(context.Context) error) error {
	if err := n.set(ctx, "lease"); err != nil {
		return err
	}
	return work(ctx)
}
func (fakeNetwork) Rewrite(ctx context.Context, _ state.Self, work func(context.Context) error) error {
	return work(ctx)
}
func (n fakeNetwork) API(string, []byte, pki.Pair) (API, error) { return fakeAPI(n), nil }

type fakeAPI struct{ *world }

func (fakeAPI) RestartKubeProxies(context.Context) error { return nil }
func (fakeAPI) Ready(context.Context) error              { return nil }
func (a fakeAPI) Roster(context.Context) (*roster.Roster, error) {
	if !a.has("applied " + roster.Name) {
		return nil, nil
	}
	return &roster.Roster{}, nil
}
func (a fakeAPI) Apply(ctx context.Context, objects []*unstructured.Unstructured) error {
	if objects[0].GetName() == roster.Name {
		return a.set(ctx, "applied "+roster.Name, "add-ons", "applied bootstrap-net")
	}
	return a.set(ctx, "applied "+objects[0].GetName())
}
func (a fakeAPI) Node(context.Context, string) (*corev1.Node, error) {
	node := new(corev1.Node)
	if a.has("marked") {
		node.Labels = map[string]string{kube.MasterLabel: ""}
	}
	return node, nil
}
func (fakeAPI) AdminsRevoked(context.Context) (bool, error)  { return false, nil }
func (fakeAPI) CoreDNSImage(context.Context) (string, error) { return "", nil }
func (a fakeAPI) SetCoreDNSImage(ctx context.Context, image string) error {
	return a.set(ctx, "CoreDNS "+image)
}
func (fakeAPI) Annotate(context.Context, string, string, string) error { return nil }
func (a fakeAPI) MarkMaster(ctx context.Context, _ string, _ []corev1.Taint) error {
	return a.set(ctx, "marked", kubelet)
}
func (a fakeAPI) NodeWorks(context.Context, string, kube.Expect) error {
	if !a.has(kubelet) {
		return plan.Permanent(errors.New("no kubelet"))
	}
	return nil
}
func (fakeAPI) EndTokenJoins(context.Context, time.Time) error { return nil }
func (fakeAPI) MakeWayForMaster(context.Context, string, netip.Addr, time.Time, func(*corev1.Node) error) error {
	return errors.New("no other master serves")
}
