package health

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"example.com/bootstrap/bootstrap/internal/cluster/backup"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// view is what one look at the cluster has learned. The checks share it, and only read it.
type view struct {
	self   state.Self
	caller Use
	agents *rpc.Client
	// reports has an answer for each master, and then for each etcd host.
	reports []peers.Answer[peers.Report]
	// servers has a client of each master's API server, or why that is not ready. It is empty on an etcd host.
	servers []peers.Answer[*kube.Client]
	// hosts is in the same order, and has what each agent has found on its own host. Read it through checkedHosts.
	hosts   []peers.Answer[HostReport]
	members []Member
	// clients has one for each member.
	clients []*etcd.Client
	// vip is empty without a virtual IP.
	vip vipReports
	// catalog is empty for a gate.
	catalog backup.Catalog
	// etcd is nil without a quorum, and api if no API server is ready.
	etcd  *etcd.Client
	api   *kube.Client
	nodes []corev1.Node
	// ready has one for each of the nodes that is Ready, and probes those that are entered. Read them through probed.
	ready, probes []*nodeProbe
	// checking and probing are the slow parts of a look, which the checks that don't need them don't wait for.
	checking, probing sync.WaitGroup
	// etcdErr is why this host has no credential for etcd, and apiErr why api did not list its objects.
	etcdErr, apiErr error
}

// scope says which nodes a look takes in. A gate runs once for each batch of nodes, so it leaves the other workers out.
type scope struct {
	everyNode bool
	// workers are taken in besides the masters.
	workers []string
}

// observe asks the agents, etcd and the API servers, all at once. The caller closes the view.
func observe(ctx context.Context, self state.Self, caller Use, in scope) (_ *view, err error) {
	v := &view{self: self, caller: caller}
	if v.agents, err = peers.Dial(self, time.Now()); err != nil {
		return nil, err
	}
	var wg sync.WaitGroup
	survey := sync.OnceFunc(func() { v.reports = peers.Survey(ctx, v.agents, self, peers.All(self.Cluster)) })
	wg.Go(survey)
	v.checking.Go(func() { v.observeHosts(ctx) })
	wg.Go(func() { v.etcdErr = v.observeEtcd(ctx) })
	wg.Go(func() { v.observeVIP(ctx) })
	wg.Go(func() {
		v.servers = lookAtServers(ctx, self)
		if ready := v.readyServers(); len(ready) > 0 {
			v.api = ready[0].Reply
			v.apiErr = v.observeNodes(ctx, in, survey)
		}
	})
	if caller != ForGate {
		wg.Go(func() { v.catalog = lookAtBackups(ctx, self) })
	}
	wg.Wait()
	v.addRevisions()
	return v, nil
}

func (v *view) close() {
	v.checking.Wait()
	v.probing.Wait()
	v.agents.Close()
	for _, client := range v.clients {
		_ = client.Close()
	}
}

func (v *view) checkedHosts() []peers.Answer[HostReport] {
	v.checking.Wait()
	return v.hosts
}

func (v *view) probed() []*nodeProbe {
	v.probing.Wait()
	return v.probes
}

// comparesData is true only where a person asks, since a member reads all its data to hash it.
func (v *view) comparesData() bool { return v.caller == ForStatus || v.caller == ForDoctor }

func lookAtServers(ctx context.Context, self state.Self) []peers.Answer[*kube.Client] {
	if self.Host.Role != spec.Master || self.Cluster.Etcd.Only {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	admin, unsigned := kube.Admin(self.Secrets, time.Now())
	return peers.Each(ctx, peers.Masters(self.Cluster), func(ctx context.Context, p peers.Peer) (*kube.Client, error) {
		if unsigned != nil {
			return nil, unsigned
		}
		client, err := kube.Connect(p.HostPort(spec.APIServerPort), self.Secrets.Kubernetes.Bundle(), admin)
		if err == nil {
			err = client.Ready(ctx)
		}
		return client, err
	})
}

// masterOf returns the declared master that a Node is, whatever its labels say.
func (v *view) masterOf(node *corev1.Node) (peers.Peer, bool) {
	for _, a := range v.reports {
		if a.Peer.Role == spec.Master && (a.Reply.Name == node.Name || a.Err != nil && a.Peer.Name == node.Name ||
			slices.ContainsFunc(node.Status.Addresses, func(n corev1.NodeAddress) bool { return n.Address == a.Peer.Address })) {
			return a.Peer, true
		}
	}
	return peers.Peer{}, false
}

// address is how findings name a Node's host.
func (v *view) address(node *corev1.Node) string {
	if master, ok := v.masterOf(node); ok {
		return master.Address
	}
	if addresses := kube.Addresses(node); len(addresses) > 0 {
		return addresses[0].String()
	}
	return node.Name
}

// aMaster is the address at which to run kubectl, or a command for the whole cluster.
func (v *view) aMaster() string { return aMaster(v.self) }

func aMaster(self state.Self) string {
	if self.Host.Role == spec.Master || len(self.Cluster.Masters) == 0 {
		return AddressOf(self)
	}
	return self.Cluster.Masters[0].Address
}
