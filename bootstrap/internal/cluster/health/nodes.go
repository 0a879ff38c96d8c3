package health

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster/publish"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/spec"
)

func checkNodes(_ context.Context, v *view, f Findings) {
	for i := range v.nodes {
		node := &v.nodes[i]
		f, why := f.About(v.address(node)), kube.NotReady(node)
		switch {
		case why == nil:
		case v.self.Cluster.Network.Plugin != spec.None || !strings.Contains(why.Error(), "NetworkPluginNotReady"):
			f.Problem(v.wayToReady(node), "node %s is not Ready: %v", node.Name, why)
		// A change does not wait for a pod network that the user has yet to bring.
		case v.caller != ForGate:
			f.Problem(Advice("install your pod network, since network.plugin is none"), "node %s is not Ready: %v", node.Name, why)
		}
		for _, c := range node.Status.Conditions {
			if why == nil && c.Status == corev1.ConditionTrue && slices.Contains([]corev1.NodeConditionType{corev1.NodeDiskPressure, corev1.NodeMemoryPressure, corev1.NodePIDPressure}, c.Type) {
				f.Problem(Advice("free what it lacks, or enlarge the host"), "node %s evicts pods and takes no new ones: %s", node.Name, c.Message)
			}
		}
	}
	for _, p := range v.ready {
		f, want := f.About(p.address), kube.Expect{Ready: true}
		if v.self.Cluster.Network.Plugin == spec.Flannel && p.node.Labels[corev1.LabelOSStable] == "linux" {
			want.DaemonSets = []string{netName}
		}
		if err := kube.NodeFault(p.node, p.pods, want); err != nil {
			f.Problem(v.lookThere(p.address), "node %s does not work: %v", p.node.Name, err)
		}
		// A master that was removed while it was off registers again, without its label.
		if v.roleOf(p) == spec.Worker && !kube.IsMaster(p.node) && slices.ContainsFunc(p.pods, isAPIServer) {
			f.Problem(Advice(fmt.Sprintf("if it was removed, run `bootstrap reset --force --yes` on %s, and then `bootstrap node remove %s` on a master", p.address, p.node.Name)),
				"node %s runs an API server, but is not one of the cluster's masters", p.node.Name)
		}
	}
}

func isAPIServer(pod corev1.Pod) bool {
	return pod.Labels["tier"] == "control-plane" && pod.Labels["component"] == "kube-apiserver"
}

func (v *view) wayToReady(node *corev1.Node) Fix {
	way := v.lookThere(v.address(node))
	if _, declared := v.masterOf(node); way.Command != "" {
		return way
	} else if declared || kube.IsMaster(node) {
		return Advice(way.Text + "; if it is gone permanently, take it out of the cluster file and run `bootstrap apply`")
	}
	if err := publish.Behind(v.self.Secrets, node); err != nil {
		return Advice(fmt.Sprintf("%v: %s", err, fault.Hint(err)))
	}
	return Advice(way.Text + "; if it is gone permanently, `bootstrap node remove " + node.Name + "`")
}
