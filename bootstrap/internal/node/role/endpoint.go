package role

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
	"example.com/bootstrap/bootstrap/internal/node/controlplane"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// endpointBound gives the API servers time to read a new certificate, and a master time to take a new virtual IP.
const endpointBound = 30 * time.Second

// Endpoints is the part of Network that a change of the endpoint needs.
type Endpoints interface {
	// AwaitEndpoint returns nil once this node's kubelet could use the endpoint of its configuration.
	AwaitEndpoint(context.Context, state.Self) error
	// BetterEndpoint returns where a worker reaches the API, if the one that it uses fails and the masters no longer name it.
	BetterEndpoint(ctx context.Context, self state.Self, used string) (hostPort string, found bool)
}

func (network) AwaitEndpoint(ctx context.Context, self state.Self) error {
	pair, err := os.ReadFile(self.Root.Path(kubeadm.KubeletCert))
	if err != nil {
		return err
	}
	ours := func(list roster.Roster) bool {
		// A worker may still remember the incarnation that it joined.
		known := self.Host.Incarnation.Name()
		return list.Incarnation == known || self.Host.Role == spec.Worker && (known == "" || list.Succeeds(known))
	}
	return kube.AsKubeletSees(kubeadm.Endpoint(self.Cluster), self.KubernetesCA()).
		Await(ctx, pki.Pair{Cert: string(pair), Key: string(pair)}, ours, len(self.Cluster.Masters), endpointBound)
}

func (network) BetterEndpoint(ctx context.Context, self state.Self, used string) (string, bool) {
	works := func(hostPort string) bool {
		return kube.AsKubeletSees(hostPort, self.KubernetesCA()).Handshake(ctx) == nil
	}
	if used == kube.ViaProxy() || works(used) {
		return "", false
	}
	client := rpc.NewPinnedClient(self.Config.AgentCA)
	defer client.Close()
	asking, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var latest roster.Answer
	for _, a := range peers.Each(asking, peers.All(self.Cluster)[:len(self.Cluster.Masters)], func(ctx context.Context, p peers.Peer) (roster.Answer, error) {
		return peers.Ask(ctx, client, p, roster.Route(), struct{}{})
	}) {
		if a.Err == nil && a.Reply.Roster.Generation >= latest.Roster.Generation {
			latest = a.Reply
		}
	}
	switch {
	case latest.Endpoint == "" || latest.Endpoint == used:
		return "", false
	case works(latest.Endpoint):
		return latest.Endpoint, true
	}
	return kube.ViaProxy(), true
}

// changesEndpoint reports whether a node's kubeconfigs name another endpoint than its configuration.
func changesEndpoint(self state.Self) bool {
	return self.Host.Role != spec.EtcdRole && controlplane.UsedEndpoint(self) != kubeadm.Endpoint(self.Cluster)
}

// checkEndpoint comes before a node is pointed at another endpoint. A name that it keeps in /etc/hosts leads to its proxy.
func (r *run) checkEndpoint(ctx context.Context) error {
	self := r.current()
	if !changesEndpoint(self) || mustKeepName(ctx, r.Env, self.Cluster) {
		return nil
	}
	if err := r.Network.AwaitEndpoint(ctx, self); err != nil {
		return fault.WithHint(fmt.Errorf("from this node, %s does not lead to the cluster's API servers: %w", kubeadm.Endpoint(self.Cluster), err),
			"every node must reach the masters' port %d through it; check the routes, the firewall and the load balancer", spec.APIServerPort)
	}
	return nil
}

// readdressStep points a node's kubeconfigs at the configuration's endpoint. A later step restarts the kubelet.
func (r *run) readdressStep() plan.Step {
	return plan.Step{
		Name: "readdress", Change: "point this node's kubeconfigs at " + kubeadm.Endpoint(r.current().Cluster),
		Done: func(context.Context) (bool, error) { return !changesEndpoint(r.current()), nil },
		Do:   r.readdress,
	}
}

func (r *run) readdress(ctx context.Context) error {
	self := r.current()
	files, err := controlplane.Readdress(self)
	if err == nil {
		err = r.Machine.DropNames()
	}
	if err == nil && self.Host.KeepsName {
		// kube-proxy has a copy of /etc/hosts, from the start of its container.
		err = plan.InOrder(ctx, r.endpointStep().Do, func(ctx context.Context) error { return r.Machine.RestartContainer(ctx, r.Root, "kube-proxy") })
	}
	for _, f := range files {
		if err == nil && f.Path == kubeadm.KubeletConf {
			err = r.oweRestart(byKubelet)
		}
		if err == nil {
			err = f.Write(r.Root)
		}
		if err == nil && f.ReadOnceBy != "" {
			err = r.Machine.RestartContainer(ctx, r.Root, f.ReadOnceBy)
		}
	}
	return err
}

// withWorkingEndpoint is for a worker that was off while the endpoint changed. No task can reach it, since its kubelet
// can't reach the API. The rest of its configuration stays, for `apply` to bring up to date.
func withWorkingEndpoint(ctx context.Context, network Network, self state.Self) (_ state.Self, changed bool, err error) {
	endpoint, found := network.BetterEndpoint(ctx, self, controlplane.UsedEndpoint(self))
	if !found {
		return self, false, nil
	}
	config := self.Config
	c, _, err := state.Config{Cluster: config.Cluster}.Open()
	if err != nil {
		return self, false, err
	}
	if c.Kubernetes.Endpoint = endpoint; endpoint == kube.ViaProxy() {
		c.Kubernetes.Endpoint = ""
	}
	text, err := c.Marshal()
	if err != nil {
		return self, false, err
	}
	config.Cluster, self.Host.KeepsName = string(text), false
	self, err = self.With(config)
	return self, true, err
}

// followEndpoint is a round of the upkeep. It takes the host's lock only once there is something to do.
func followEndpoint(ctx context.Context, env Env, log *slog.Logger) error {
	self, runs, err := containerHost(env)
	if !runs || self.Host.Role != spec.Worker || !self.Host.Joined {
		return err
	}
	next, changed, err := withWorkingEndpoint(ctx, env.Network, self)
	if !changed || err != nil {
		return err
	}
	unlock, err := host.Lock(env.Root.Path(state.LockFile))
	if err != nil {
		return err
	}
	defer unlock()
	if now, err := env.Root.Self(); err != nil || now.Config != self.Config || now.Host.Leaving {
		return err
	}
	log.Info("the cluster's endpoint has changed, so the kubelet restarts", "from", controlplane.UsedEndpoint(self), "to", kubeadm.Endpoint(next.Cluster))
	r := following(env, next, "")
	if err := r.update(func(*state.Host) {}); err != nil {
		return err
	}
	return plan.InOrder(ctx, r.readdress, r.restartStep(byKubelet).Do)
}
