// Package health looks and changes nothing: the state of a cluster, and the faults of one host.
package health

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/bootstrap/bootstrap/internal/backup"
	"example.com/bootstrap/bootstrap/internal/host"
	"example.com/bootstrap/bootstrap/internal/kube"
	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/role"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/internal/fault"
)

// Status is a cluster as one host sees it. A worker sees only its own node.
type Status struct {
	Cluster     string `json:"cluster"`
	Incarnation string `json:"incarnation"`
	Generation  int64  `json:"generation"`
	// Healthy is true where there are no Problems. Warnings don't count.
	Healthy bool     `json:"healthy"`
	Hosts   []Host   `json:"hosts"`
	Members []Member `json:"members"`
	Nodes   []Node   `json:"nodes"`
	// Snapshot is the newest that any host or the store holds.
	Snapshot *backup.Copy `json:"snapshot,omitempty"`
	Problems []Issue      `json:"problems"`
	Warnings []Issue      `json:"warnings"`
}

// Issue is a fact, and the way out where one is known.
type Issue struct {
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
}

// Host is a master or an etcd host.
type Host struct {
	Role    spec.Role `json:"role"`
	ID      int       `json:"id"`
	Address string    `json:"address"`
	Name    string    `json:"name,omitempty"`
	Release string    `json:"release,omitempty"`
	Agent   bool      `json:"agent"`
	// APIServer is absent for an etcd host, and where an etcd host asks.
	APIServer *bool `json:"apiServer,omitempty"`
}

// Node is a Kubernetes node.
type Node struct {
	Name    string    `json:"name"`
	Role    spec.Role `json:"role"`
	Address string    `json:"address"`
	Version string    `json:"version"`
	Ready   bool      `json:"ready"`
	// Runtime is as the kubelet reports it, such as "containerd://2.3.8".
	Runtime string `json:"runtime,omitempty"`
}

func (s *Status) problem(hint, format string, args ...any) {
	s.Problems = append(s.Problems, Issue{fmt.Sprintf(format, args...), hint})
}

func (s *Status) warn(hint, format string, args ...any) {
	s.Warnings = append(s.Warnings, Issue{fmt.Sprintf(format, args...), hint})
}

// Look asks the agents, etcd and the API servers, all at once.
func Look(ctx context.Context, self state.Self) (*Status, error) {
	s := &Status{
		Cluster: self.Cluster.Name, Incarnation: self.Host.Incarnation.Name(), Generation: self.Config.Generation,
		Hosts: []Host{}, Members: []Member{}, Nodes: []Node{}, Problems: []Issue{}, Warnings: []Issue{},
	}
	defer func() { s.Healthy = len(s.Problems) == 0 }()
	if self.Host.Role == spec.Worker {
		err := role.NodeWorks(ctx, role.Local().Network, self)
		if err != nil {
			s.problem("run `bootstrap doctor`", "node %s does not work: %v", self.Host.Name, err)
		} else {
			s.judgeDNS(role.DNSServes(ctx, role.Local().Network, self))
		}
		n := Node{Name: self.Host.Name, Role: spec.Worker, Address: self.Host.Address.String(), Version: self.Cluster.Kubernetes.Version.Tag(), Ready: err == nil}
		if version, err := host.New().InstalledContainerd(ctx); err == nil {
			n.Runtime = containerdScheme + strings.TrimPrefix(version, "v")
		}
		s.Nodes = append(s.Nodes, n)
		s.judgeVersions(self.Cluster, time.Now())
		return s, nil
	}
	client, err := peers.Dial(self, time.Now())
	if err != nil {
		return s, err
	}
	defer client.Close()
	var (
		wg      sync.WaitGroup
		reports []peers.Answer[peers.Report]
		servers []peers.Answer[*kube.Client]
		members []Member
		catalog backup.Catalog
	)
	wg.Go(func() { reports = peers.Survey(ctx, client, self, peers.All(self.Cluster)) })
	wg.Go(func() { members, err = lookAtEtcd(ctx, self) })
	wg.Go(func() { servers = lookAtServers(ctx, self) })
	wg.Go(func() { catalog = lookAtBackups(ctx, self) })
	wg.Wait()
	if err != nil {
		return s, err
	}
	s.Members = members
	s.judgeHosts(self, reports, servers)
	s.judgeEtcd()
	s.judgeBackups(ctx, self, reports, catalog)
	s.judgeAdoption(ctx, self, reports)
	s.listNodes(ctx, servers)
	s.judgeVersions(self.Cluster, time.Now())
	s.judgeSystemPods(ctx, servers)
	ledger, err := self.Root.Ledger()
	s.judgeTokens(ledger, time.Now())
	return s, err
}

// lookAtServers returns, for each master, a client of its API server or why that is not ready.
func lookAtServers(ctx context.Context, self state.Self) []peers.Answer[*kube.Client] {
	if self.Host.Role != spec.Master || self.Cluster.Etcd.Only {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return peers.Each(ctx, peers.All(self.Cluster)[:len(self.Cluster.Masters)], func(ctx context.Context, p peers.Peer) (*kube.Client, error) {
		client, err := kube.AdminOf(self.Secrets, p.HostPort(spec.APIServerPort))
		if err == nil {
			err = client.Ready(ctx)
		}
		return client, err
	})
}

func (s *Status) judgeHosts(self state.Self, reports []peers.Answer[peers.Report], servers []peers.Answer[*kube.Client]) {
	for i, a := range reports {
		h := Host{Role: a.Peer.Role, ID: a.Peer.ID, Address: a.Peer.Address, Name: a.Reply.Name, Release: a.Reply.Release, Agent: a.Err == nil}
		there := "run `bootstrap doctor` on " + a.Peer.Address
		switch theirs := a.Reply.Disk.Incarnation(); {
		case a.Err != nil:
			s.problem(cmp.Or(fault.Hint(a.Err), "start that host, or "+there), "%s: its agent does not answer: %v", a.Peer, a.Err)
		case theirs == nil:
			s.problem("run its bootstrap command there", "%s has not joined the cluster", a.Peer)
		case theirs.ID != s.Incarnation:
			s.problem(there, "%s is in incarnation %s, and this host in %s", a.Peer, theirs.ID, s.Incarnation)
		case a.Reply.Generation != self.Config.Generation:
			s.warn("run its bootstrap command again on the one that is behind", "%s has generation %d of the spec, and this host %d", a.Peer, a.Reply.Generation, s.Generation)
		}
		if i < len(servers) && !a.Reply.EtcdOnly {
			ready := servers[i].Err == nil
			if h.APIServer = &ready; !ready {
				s.problem(there, "%s: its API server is not ready: %v", a.Peer, servers[i].Err)
			}
		}
		s.Hosts = append(s.Hosts, h)
	}
}

func (s *Status) listNodes(ctx context.Context, servers []peers.Answer[*kube.Client]) {
	for _, server := range servers {
		if server.Err != nil {
			continue
		}
		list, err := server.Reply.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			s.problem("", "list the nodes: %v", err)
			return
		}
		for i := range list.Items {
			node := &list.Items[i]
			n := Node{Name: node.Name, Role: spec.Worker, Version: node.Status.NodeInfo.KubeletVersion, Runtime: node.Status.NodeInfo.ContainerRuntimeVersion}
			if kube.IsMaster(node) {
				n.Role = spec.Master
			}
			if addresses := kube.Addresses(node); len(addresses) > 0 {
				n.Address = addresses[0].String()
			}
			why := kube.NotReady(node)
			if n.Ready = why == nil; !n.Ready {
				s.problem("run `bootstrap doctor` there; if it is gone for good, `bootstrap node remove "+n.Name+"`", "node %s is not Ready: %v", n.Name, why)
			}
			s.Nodes = append(s.Nodes, n)
		}
		return
	}
}

// tokenWarning is how long before its end a token is mentioned.
const tokenWarning = 30 * 24 * time.Hour

func (s *Status) judgeTokens(ledger state.Ledger, now time.Time) {
	for _, t := range ledger.Tokens {
		if left := t.Expires.Sub(now); !t.Expires.IsZero() && left > 0 && left < tokenWarning && !ledger.IsRevoked(t.ID) {
			s.warn(fmt.Sprintf("if user data holds it, replace it: bootstrap token create --role %s --ttl never", t.Role),
				"the %s token %s ends on %s", t.Role, t.ID, t.Expires.UTC().Format(time.RFC3339))
		}
	}
}
