package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/cluster/publish"
	"example.com/bootstrap/bootstrap/internal/cluster/revocation"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// askBound is for one question to an API server.
const askBound = 10 * time.Second

// Observe implements change.Conn.
func (c *conn) Observe(ctx context.Context) (f change.Facts, err error) {
	r := c.self.Secrets.Rotation
	f = change.Facts{Driver: c.self.Host.Identity(), Rotation: change.Rotation{
		Phase: r.Phase, Parts: r.New.Parts(), Back: r.Back, Switched: !r.Switched.IsZero(), Reversible: r.Reversible(),
	}}
	f.Rebooted = rebootedFor(c.self.Root)
	if f.Stored, err = c.stored(); err != nil {
		return f, err
	}
	hosts := peers.All(c.self.Cluster)
	for _, p := range c.undeclared {
		if !slices.ContainsFunc(hosts, func(h peers.Peer) bool { return h.String() == p.String() }) {
			hosts = append(hosts, p)
		}
	}
	var (
		wg    sync.WaitGroup
		nodes []corev1.Node
	)
	wg.Go(func() { nodes, f.NoAPI = c.nodes(ctx) })
	f.Hosts = c.observeLiving(ctx, hosts)
	wg.Wait()
	for i, h := range f.Hosts {
		f.Hosts[i].Node = nodeOf(ctx, nodes, h.Peer)
	}
	for i := range nodes {
		n := describeNode(&nodes[i], c.self.Cluster)
		note := nodes[i].Annotations[publish.TrustAnnotation]
		n.Trusts, n.MissedSwitch = publish.Followed(c.self.Secrets, note), publish.RestartsKubelet(c.self.Secrets, note)
		f.Nodes = append(f.Nodes, n)
	}
	c.facts = f
	return f, ctx.Err()
}

func (c *conn) observe(ctx context.Context, p peers.Peer) change.Host {
	file := c.self.Cluster
	h := change.Host{Peer: p, IsMember: file.Etcd.External == nil && p.Role == state.MemberRole(file)}
	var wg sync.WaitGroup
	if h.IsMember {
		wg.Go(func() { h.Etcd = c.observeMember(ctx, &h) })
	}
	if p.Role == spec.Master && c.api != nil {
		wg.Go(func() { h.Server = c.observeServer(ctx, &h) })
	}
	answer := peers.Survey(ctx, c.agents, c.self, []peers.Peer{p})[0]
	wg.Wait()
	if h.Report, h.Agent = answer.Reply, answer.Err; h.Agent == nil && h.Report.Disk.Incarnation().Name() != c.self.Host.Incarnation.Name() {
		h.Agent = errors.New("the host there is not in this cluster yet")
	}
	if h.Report.EtcdOnly {
		h.Server, h.Unguarded = nil, false
	}
	// An earlier release would write the same manifest again.
	h.Unguarded = h.Unguarded && h.Report.Isolates
	return h
}

func (c *conn) observeMember(ctx context.Context, h *change.Host) error {
	config, err := cluster.TLS(c.self)
	if err != nil {
		return err
	}
	return etcd.Do(ctx, config, h.ClientURL(), func(ctx context.Context, client *etcd.Client) error {
		status, err := client.Describe(ctx)
		if err != nil {
			return err
		}
		h.Leader = status.Leader
		if h.EtcdVersion, err = spec.ParseVersion(status.Version); err != nil {
			return err
		} else if status.Learner {
			return errors.New("it is still a learner")
		}
		return client.Healthy(ctx)
	})
}

// server returns a client of one master's API server, if that is ready.
func (c *conn) server(ctx context.Context, p peers.Peer) (*kube.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, askBound)
	defer cancel()
	api, err := kube.AdminOf(c.self.Secrets, p.HostPort(spec.APIServerPort))
	if err != nil {
		return nil, err
	}
	return api, api.Ready(ctx)
}

func (c *conn) observeServer(ctx context.Context, h *change.Host) error {
	ctx, cancel := context.WithTimeout(ctx, askBound)
	defer cancel()
	api, err := c.server(ctx, h.Peer)
	if err != nil {
		return err
	}
	h.Unguarded = errors.Is(revocation.SetUp(ctx, api), revocation.ErrNotSetUp)
	info, err := api.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	h.Kubernetes = release(info.GitVersion)
	if emulated, err := strconv.Atoi(info.EmulationMinor); err == nil && emulated < h.Kubernetes.Minor {
		h.Kubernetes = spec.Version{Major: h.Kubernetes.Major, Minor: emulated}
	}
	return nil
}

// release reads a Kubernetes version without a distribution's suffix. It is zero for other text.
func release(text string) (v spec.Version) {
	if _, err := fmt.Sscanf(text, "v%d.%d.%d", &v.Major, &v.Minor, &v.Patch); err != nil {
		return spec.Version{}
	}
	return v
}

func (c *conn) nodes(ctx context.Context) ([]corev1.Node, error) {
	if c.api == nil {
		return nil, nil
	}
	list, err := c.api.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the nodes: %w", err)
	}
	return list.Items, nil
}

func describeNode(node *corev1.Node, c *spec.Cluster) change.Node {
	var ranges []netip.Prefix
	for _, text := range node.Spec.PodCIDRs {
		if p, err := netip.ParsePrefix(text); err == nil {
			ranges = append(ranges, p)
		}
	}
	return change.Node{
		PodRanges: ranges, Silent: kube.Silent(node),
		Name: node.Name, UID: string(node.UID), Ready: kube.NotReady(node) == nil, Kubelet: release(node.Status.NodeInfo.KubeletVersion),
		WantsCertificate: node.Annotations[kube.WantsCertificateAnnotation] != "", Applied: node.Annotations[publish.SpecAnnotation],
		UsersOwn: node.Annotations[publish.TrustAnnotation] == publish.UsersOwn, Pool: node.Labels[spec.PoolLabel],
		Master: kube.IsMaster(node) || slices.ContainsFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool {
			return slices.ContainsFunc(c.Masters, func(m spec.Host) bool { return m.Address == a.Address })
		}),
		RunsPods: slices.ContainsFunc(node.Status.Conditions, func(ready corev1.NodeCondition) bool {
			return ready.Type == corev1.NodeReady && (ready.Status == corev1.ConditionTrue || ready.Status == corev1.ConditionFalse && c.Network.Plugin == spec.None)
		}),
	}
}

// nodeOf names a master's Node, a dead one's too, or returns "".
func nodeOf(ctx context.Context, nodes []corev1.Node, p peers.Peer) string {
	// A dead master's name may no longer resolve. Its Node then goes by its name, if that is declared.
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", p.Address)
	for i := range nodes {
		node := &nodes[i]
		if p.Role == spec.Master && kube.IsMaster(node) && (len(addresses) == 0 && node.Name == p.Name ||
			slices.ContainsFunc(addresses, func(a netip.Addr) bool { return slices.Contains(kube.Addresses(node), a.Unmap()) })) {
			return node.Name
		}
	}
	return ""
}

// nodeName is empty for a master whose Node is not known.
func (c *conn) nodeName(t change.Target) string {
	for _, h := range c.facts.Hosts {
		if h.String() == t.Peer.String() {
			return cmp.Or(h.Report.Name, h.Node)
		}
	}
	return t.Worker
}
