package health

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"example.com/bootstrap/bootstrap/internal/cluster/backup"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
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
	// VIP is absent without kubernetes.vip, and where a worker asks.
	VIP *VIP `json:"vip,omitempty"`
	// Snapshot is the newest that any host or the S3 bucket holds.
	Snapshot *backup.Copy `json:"snapshot,omitempty"`
	Problems []Issue      `json:"problems"`
	Warnings []Issue      `json:"warnings"`
}

// Issue is a Finding under the keys that `status` gives it.
type Issue struct {
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	Check   string `json:"check"`
	Host    string `json:"host,omitempty"`
	Command string `json:"command,omitempty"`
	On      string `json:"on,omitempty"`
	Kind    string `json:"-"`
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
	Name     string    `json:"name"`
	Role     spec.Role `json:"role"`
	Address  string    `json:"address"`
	Version  string    `json:"version"`
	Ready    bool      `json:"ready"`
	Cordoned bool      `json:"cordoned,omitempty"`
	Pool     string    `json:"pool,omitempty"`
	// Runtime is as the kubelet reports it, such as "containerd://2.3.8".
	Runtime string `json:"runtime,omitempty"`
	// Untested says that the node is Ready, and that its logs, exec, DNS and pod traffic were left out for speed.
	Untested bool `json:"untested,omitempty"`
}

func newStatus(self state.Self) *Status {
	return &Status{
		Cluster: self.Cluster.Name, Incarnation: self.Host.Incarnation.Name(), Generation: self.Config.Generation,
		Hosts: []Host{}, Members: []Member{}, Nodes: []Node{}, Problems: []Issue{}, Warnings: []Issue{},
	}
}

// Look runs the checks of `status` on the whole cluster.
func Look(ctx context.Context, self state.Self) (*Status, error) {
	s := newStatus(self)
	v, err := observe(ctx, self, ForStatus, scope{everyNode: true})
	if err != nil {
		return s, err
	}
	defer v.close()
	s.Hosts, s.Members, s.Nodes, s.Snapshot = append(s.Hosts, v.hostTable()...), append(s.Members, v.members...), append(s.Nodes, v.nodeTable()...), v.newestBackup()
	s.VIP = v.vipStatus()
	s.judge(checkCluster(ctx, v))
	return s, nil
}

// WorkerStatus is the Status of a worker with these findings, and this version of containerd, which may be empty.
func WorkerStatus(self state.Self, list []Finding, containerd string) *Status {
	s := newStatus(self)
	n := Node{
		Name: self.Host.Name, Role: spec.Worker, Pool: self.Host.Pool, Address: self.Host.Address.String(), Version: self.Cluster.Kubernetes.Committed().Tag(),
		Ready: !slices.ContainsFunc(list, func(f Finding) bool { return f.Check == "node" || f.Check == "kubelet" }),
	}
	if containerd != "" {
		n.Runtime = containerdScheme + strings.TrimPrefix(containerd, "v")
	}
	s.Nodes = append(s.Nodes, n)
	versions := NewFindings("versions", self)
	judgeVersions(self.Cluster, s.Nodes, time.Now(), versions)
	s.judge(append(list, *versions.List...))
	return s
}

func (s *Status) judge(list []Finding) {
	for _, f := range list {
		issue := Issue{f.Message, f.Fix, f.Check, f.Host, f.Command, f.On, f.Kind}
		if f.IsProblem() {
			s.Problems = append(s.Problems, issue)
		} else {
			s.Warnings = append(s.Warnings, issue)
		}
	}
	s.Healthy = Healthy(list)
}

func (v *view) hostTable() (hosts []Host) {
	for i, a := range v.reports {
		h := Host{Role: a.Peer.Role, ID: a.Peer.ID, Address: a.Peer.Address, Name: a.Reply.Name, Release: a.Reply.Release, Agent: a.Err == nil}
		if i < len(v.servers) && !a.Reply.EtcdOnly {
			ready := v.servers[i].Err == nil
			h.APIServer = &ready
		}
		hosts = append(hosts, h)
	}
	return hosts
}

func (v *view) nodeTable() (nodes []Node) {
	entered := map[*corev1.Node]bool{}
	// Which nodes are entered is known before they are.
	for _, p := range v.probes {
		entered[p.node] = true
	}
	for i := range v.nodes {
		node := &v.nodes[i]
		n := Node{
			Name: node.Name, Role: spec.Worker, Version: node.Status.NodeInfo.KubeletVersion, Runtime: node.Status.NodeInfo.ContainerRuntimeVersion,
			Ready: kube.NotReady(node) == nil, Cordoned: node.Spec.Unschedulable, Pool: node.Labels[spec.PoolLabel],
		}
		n.Untested = n.Ready && len(entered) > 0 && !entered[node]
		if kube.IsMaster(node) {
			n.Role = spec.Master
		}
		if addresses := kube.Addresses(node); len(addresses) > 0 {
			n.Address = addresses[0].String()
		}
		nodes = append(nodes, n)
	}
	return nodes
}
