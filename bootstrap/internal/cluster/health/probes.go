package health

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/network/overlay"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
)

const (
	// Patience is how long something may fail before it is a fault. It costs no time where all is well.
	Patience = 4 * time.Second
	// A pod of the network counts as ready before it has set its routes or rules, so for youngFor it gets youngPatience.
	youngFor, youngPatience = 30 * time.Second, 15 * time.Second
	// callBound is what a busy kubelet may take over one call.
	callBound = 8 * time.Second
	// Each node tries the next neighbours nodes, so the work grows only with the number of nodes.
	neighbours  = 2
	nodesAtOnce = 128
	// mostEntered is how many nodes `status` enters, so that it takes no longer in a large cluster.
	mostEntered = 50

	netLabel, netName = "app.kubernetes.io/name", "bootstrap-net"
)

// nodeProbe is what a Ready node did when it was used as a workload would use it.
type nodeProbe struct {
	node    *corev1.Node
	address string
	// pods are its pods in kube-system.
	pods []corev1.Pod
	// logs has the error of each API server that got no answer from its kubelet.
	logs []peers.Answer[struct{}]
	exec error
	// outcome is nil unless the node's pod of bootstrap-net ran the probe. links are in the order of its Targets.
	outcome *overlay.Outcome
	links   []*nodeProbe
}

// probeNodes enters the nodes in v.probes. Each tries common, and the pods that serve on its neighbours.
func (v *view) probeNodes(ctx context.Context, common overlay.Probe, serving map[string][]netip.AddrPort) {
	if slices.ContainsFunc(v.probes, (*nodeProbe).hasYoungNetwork) {
		common.Patience = youngPatience
	}
	_ = eachNode(v.probes, func(i int, p *nodeProbe) error {
		probe := common
		for step := 1; step <= neighbours && step < len(v.probes); step++ {
			other := v.probes[(i+step)%len(v.probes)]
			for _, target := range targetsOn(other.node, serving[other.node.Name]) {
				probe.Targets, p.links = append(probe.Targets, target), append(p.links, other)
			}
		}
		v.exercise(ctx, p, probe)
		return nil
	})
}

// toEnter returns the Ready nodes, in their order. For `status` in a large cluster, it leaves out workers at random.
func (v *view) toEnter() []*nodeProbe {
	left := map[*nodeProbe]bool{}
	for _, i := range rand.Perm(len(v.ready)) {
		if p := v.ready[i]; v.caller == ForStatus && len(v.ready)-len(left) > mostEntered && v.roleOf(p) == spec.Worker {
			left[p] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(v.ready), func(p *nodeProbe) bool { return left[p] })
}

func eachNode[T any](nodes []T, do func(int, T) error) error {
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	for i, node := range nodes {
		group.Go(func() error { return do(i, node) })
	}
	return group.Wait()
}

// WorkloadProbe is what every node of the built-in network tries, whatever its neighbours.
func WorkloadProbe(ctx context.Context, api *kube.Client, c *spec.Cluster) (p overlay.Probe, err error) {
	p = overlay.Probe{Patience: Patience, Proxy: netip.MustParseAddrPort(kube.ViaProxy()), Subnets: c.PodSubnets(), Name: "kubernetes.default.svc." + c.Kubernetes.DNSDomain}
	p.DNSService, p.DNSPods, err = api.DNSAddresses(ctx)
	// What takes the place of kube-proxy may serve pods only.
	if !kubeadm.HasKubeProxy(c) {
		p.DNSService = netip.AddrPort{}
	} else {
		p.Service = netip.AddrPortFrom(c.ServiceSubnets()[0].Masked().Addr().Next(), 443)
	}
	return p, err
}

// targetsOn returns a target for each address family of a node.
func targetsOn(node *corev1.Node, serving []netip.AddrPort) (targets []overlay.Target) {
	for _, text := range node.Spec.PodCIDRs {
		if subnet, err := netip.ParsePrefix(text); err == nil {
			pods := slices.DeleteFunc(slices.Clone(serving), func(pod netip.AddrPort) bool { return !subnet.Contains(pod.Addr()) })
			targets = append(targets, overlay.NewTarget([]netip.Prefix{subnet}, pods[:min(len(pods), 3)]))
		}
	}
	return targets
}

// running returns a pod of the node that has this label and runs, or nil.
func (p *nodeProbe) running(label, value string) *corev1.Pod {
	for i, pod := range p.pods {
		if s := pod.Status.ContainerStatuses; pod.Labels[label] == value && pod.DeletionTimestamp == nil && len(s) > 0 && s[0].State.Running != nil {
			return &p.pods[i]
		}
	}
	return nil
}

func (p *nodeProbe) hasYoungNetwork() bool {
	return slices.ContainsFunc([]*corev1.Pod{p.running(netLabel, netName), p.running("k8s-app", "kube-proxy")}, func(pod *corev1.Pod) bool {
		return pod != nil && time.Since(pod.Status.ContainerStatuses[0].State.Running.StartedAt.Time).Abs() < youngFor
	})
}

// exercise reads a pod's log through every API server, and runs a command in it. That is the probe where the node has a
// pod of bootstrap-net. With another network, kube-proxy's pod is asked for its version.
func (v *view) exercise(ctx context.Context, p *nodeProbe, probe overlay.Probe) {
	request, _ := json.Marshal(probe) // It holds only addresses, numbers and text.
	pod, command := p.running(netLabel, netName), []string{"/bootstrap", "net-probe", "--try", string(request)}
	if pod == nil || v.self.Cluster.Network.Plugin != spec.Flannel {
		pod, command = p.running("k8s-app", "kube-proxy"), nil
		if pod != nil && len(pod.Spec.Containers[0].Command) > 0 && pod.Spec.Containers[0].Command[0] == kubeProxy {
			command = []string{kubeProxy, "--version"}
		}
	}
	var wg sync.WaitGroup
	execing, giveUp := context.WithTimeout(ctx, probe.Patience+callBound)
	defer giveUp()
	wg.Go(func() {
		if p.logs = v.readLogs(ctx, p.node.Name, pod); len(p.logs) == len(v.readyServers()) {
			giveUp()
		}
	})
	var output []byte
	if command != nil {
		p.exec = Insist(execing, func(context.Context) (err error) {
			if output, err = v.api.Exec(execing, pod, command...); errors.Is(err, kube.ErrExecDenied) {
				return plan.Permanent(err)
			}
			return err
		})
	}
	wg.Wait()
	if outcome := new(overlay.Outcome); json.Unmarshal(output, outcome) == nil && len(outcome.Targets) == len(p.links) {
		p.outcome = outcome
	}
}

// kubeProxy is the program of kubeadm's DaemonSet of that name.
const kubeProxy = "/usr/local/bin/kube-proxy"

func (v *view) readyServers() []peers.Answer[*kube.Client] {
	return slices.DeleteFunc(slices.Clone(v.servers), func(a peers.Answer[*kube.Client]) bool { return a.Err != nil })
}

// readLogs returns the failures. Without a pod, it asks the kubelet for its health, which takes the same way.
func (v *view) readLogs(ctx context.Context, node string, pod *corev1.Pod) []peers.Answer[struct{}] {
	ctx, cancel := context.WithTimeout(ctx, callBound)
	defer cancel()
	return Together(v.readyServers(), func(server peers.Answer[*kube.Client]) []peers.Answer[struct{}] {
		err := Insist(ctx, func(context.Context) (err error) {
			if pod != nil {
				return server.Reply.LogsWork(ctx, pod)
			}
			_, err = server.Reply.AskKubelet(ctx, node, "healthz")
			return err
		})
		if err == nil {
			return nil
		}
		return []peers.Answer[struct{}]{{Peer: server.Peer, Err: err}}
	})
}
