package render

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/kube/addons"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/node/member"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// networkFile holds the built-in pod network, for kubectl.
const networkFile = state.KubeadmDir + "/network.json"

// declared renders a master or an etcd host.
func (r Request) declared(ctx context.Context) (*Rendering, error) {
	me, _ := r.Cluster.Host(r.Role, r.ID)
	addresses, err := r.addressesOf(me)
	if err != nil {
		return nil, fault.Usage(err)
	}
	self := state.Self{Root: r.Out, Cluster: r.Cluster, Secrets: r.Secrets, Host: state.Host{Role: r.Role, ID: r.ID, Name: me.Name, Address: addresses[0]}}
	sources := []hostfiles.Source{r.identity, r.program, r.services, hostfiles.ListedFiles}
	if r.Role == spec.Master && r.Cluster.Kubernetes.VIP != "" {
		plan.Warnf(ctx, "a rendered master runs no agent, so nobody holds the virtual IP until `bootstrap master` has run on the masters")
	}
	if _, isMember := self.Member(); isMember {
		self.Cluster = r.runAsRendered(ctx)
		sources = append(sources, offer)
	}
	if r.Role == spec.Master {
		node := kubeadm.Node{Name: me.Name, Addresses: addresses, CRISocket: host.ContainerdSocket}
		// The user's file is on the host, so only the command that takes the host over can merge it.
		own, _ := r.Cluster.APIServerFile("authorization-config")
		if node.OwnAuthorization = own != ""; !node.OwnAuthorization {
			sources = append(sources, hostfiles.Authorization(state.Ledger{}))
		}
		sources = append(sources, hostfiles.ControlPlane, hostfiles.Kubeadm(node), kubeletUnit, network)
	}
	files, err := collect(self, sources...)
	if err != nil {
		return nil, err
	}
	next := r.startServices(self)
	if r.Role == spec.Master {
		next = append(next, r.startKubernetes()...)
	}
	return &Rendering{files, next}, nil
}

// startKubernetes says what a master's user does once etcd runs.
func (r Request) startKubernetes() []string {
	c := r.Cluster
	steps := []string{"put kubeadm and kubelet " + c.Kubernetes.Version.String() + " in " + state.BinDir}
	if e := c.Etcd.External; e != nil {
		steps = append(steps, fmt.Sprintf("put the external etcd's files at %s, %s and %s", e.CAFile, e.CertFile, e.KeyFile))
	}
	if c.Kubernetes.Endpoint != "" {
		steps = append(steps, "see that "+kubeadm.Endpoint(c)+" leads to the masters: these files have no proxy and no entry for /etc/hosts")
	}
	steps = append(steps, "run: systemctl enable kubelet && kubeadm init --config "+hostfiles.InitConfig)
	if c.SetsServerTLSBootstrap() {
		steps = append(steps, "approve each kubelet's request for a serving certificate with `kubectl certificate approve`: these files have no agent to do it")
	}
	switch c.Network.Plugin {
	case spec.Flannel:
		return append(steps, "run, on one master: kubectl --kubeconfig "+kubeadm.AdminConf+" apply -f "+networkFile)
	case spec.None:
		return steps
	}
	return append(steps, "apply your pod network's manifest, with its pool set to "+c.Kubernetes.PodSubnet)
}

// addressesOf returns the host's IPs, the one that it is declared by first.
func (r Request) addressesOf(me spec.Host) ([]netip.Addr, error) {
	addresses := r.Addresses
	if declared, err := netip.ParseAddr(me.Address); err == nil {
		addresses = append([]netip.Addr{declared}, slices.DeleteFunc(slices.Clone(addresses), func(a netip.Addr) bool { return a == declared })...)
	}
	dualStack := r.Role == spec.Master && r.Cluster.DualStack()
	switch {
	case len(addresses) == 0:
		return nil, fault.New(fmt.Sprintf("%s %d is declared as %s, and etcd and the kubelet need its IP address", r.Role, r.ID, me.Address),
			"give it with --address: render looks up no name")
	case dualStack && (len(addresses) != 2 || addresses[0].Is4() == addresses[1].Is4()):
		return nil, fault.New("the cluster is dual-stack, so a master has one address of each family", "give the other one with --address")
	case !dualStack && len(addresses) > 1:
		return nil, fault.New(fmt.Sprintf("%s %d has the address %s already", r.Role, r.ID, addresses[0]), "leave out the other --address")
	}
	return addresses, nil
}

// runAsRendered returns the spec with the etcd.run that the format means, so that a role command that
// takes the host over keeps running the member that way.
func (r Request) runAsRendered(ctx context.Context) *spec.Cluster {
	c := *r.Cluster
	if c.Etcd.Run = spec.RunContainer; r.Format == Systemd {
		c.Etcd.Run = spec.RunSystemd
	}
	if c.Etcd.Run != r.Cluster.Etcd.Run {
		plan.Warnf(ctx, "the rendered cluster file has etcd.run: %s; set that in yours too before any host is given it", c.Etcd.Run)
	}
	return &c
}

// identity is the host's certificates, and the seeds with which a role command can take it over. An etcd
// host's part of the secrets holds the same leaves as its files.
func (r Request) identity(self state.Self) ([]hostfiles.File, error) {
	files, err := hostfiles.Certificates(self)
	if err != nil {
		return nil, err
	}
	secrets := self.Secrets
	if r.Role == spec.EtcdRole {
		leaves := map[string]pki.Pair{}
		for _, f := range files {
			if name, ok := map[string]string{state.AgentPair: peers.AgentLeaf, state.EtcdMember: peers.MemberLeaf}[f.Path]; ok {
				leaves[name] = hostfiles.SplitPair(f.Data)
			}
		}
		secrets = secrets.Part(leaves, self.Cluster.FilesFor(spec.EtcdRole)...)
	}
	more, err := seeds(self.Cluster, secrets)
	return append(more, files...), err
}

func (r Request) program(state.Self) ([]hostfiles.File, error) {
	data, err := r.Program()
	return []hostfiles.File{{Path: state.Binary, Data: data, Mode: 0o755}}, err
}

func offer(self state.Self) ([]hostfiles.File, error) {
	data, err := state.Encode(member.NewOffer(self))
	return []hostfiles.File{{Path: member.OfferFile, Data: data, Mode: 0o644}}, err
}

// network is empty for a plugin whose manifest is the user's.
func network(self state.Self) ([]hostfiles.File, error) {
	if self.Cluster.Network.Plugin != spec.Flannel {
		return nil, nil
	}
	objects, err := addons.Network(self.Cluster, nil)
	err = errors.Join(err, addons.Isolate(self.Cluster, objects))
	var stream []byte
	for _, object := range objects {
		data, failed := json.MarshalIndent(object, "", "  ")
		stream, err = append(append(stream, data...), '\n'), errors.Join(err, failed)
	}
	return []hostfiles.File{{Path: networkFile, Data: stream, Mode: 0o644}}, err
}
