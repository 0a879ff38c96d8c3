//go:build e2e && full

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"example.com/bootstrap/e2e/lab"
)

const (
	poolLabel = "node-restriction.kubernetes.io/pool"

	// The short shutdown must also remove the profile's longer period for critical pods.
	firstGPUPool = `{labels: {accelerator: a, old: x, node-role.kubernetes.io/gpu: ""}, taints: ["gpu=yes:NoSchedule", "old:PreferNoSchedule"], kubelet: {maxPods: 40, shutdownGracePeriod: 10s}}`
	firstGPUNode = "accelerator=a node-role.kubernetes.io/gpu= old=x pool=gpu | gpu=yes:NoSchedule old:PreferNoSchedule | 40"
	nextGPUMarks = `labels: {accelerator: b, new: z, node-role.kubernetes.io/gpu: ""}, taints: ["gpu=b:NoSchedule"]`
	nextGPUNode  = "accelerator=b new=z node-role.kubernetes.io/gpu= pool=gpu | gpu=b:NoSchedule | "
	webPool      = "{labels: {tier: web}, kubelet: {maxPods: 50}}"
	webNode      = "pool=web tier=web |  | 50"
)

func withPools(file []byte, gpu, web string) []byte {
	return append(fmt.Appendf(nil, "pools:\n  gpu: %s\n  web: %s\n", gpu, web), file...)
}

// marksOf returns a Node's labels, taints and number of pods, without the labels and taints that Kubernetes gives it.
func marksOf(node *corev1.Node) string {
	var labels, taints []string
	for key, value := range node.Labels {
		if !strings.HasPrefix(strings.TrimPrefix(key, "beta."), "kubernetes.io/") {
			labels = append(labels, strings.Replace(key, poolLabel, "pool", 1)+"="+value)
		}
	}
	for _, t := range node.Spec.Taints {
		if !strings.HasPrefix(t.Key, "node.kubernetes.io/") {
			taints = append(taints, t.ToString())
		}
	}
	slices.Sort(labels)
	slices.Sort(taints)
	return fmt.Sprintf("%s | %s | %s", strings.Join(labels, " "), strings.Join(taints, " "), node.Status.Capacity.Pods())
}

// TestPools follows two pools and their workers from the join to the removal.
func TestPools(t *testing.T) {
	s := bare(t, lab.Topology{Hosts: onContainerd("master1", "worker1", "worker2")})
	master, one, two := s.host("master1"), s.host("worker1"), s.host("worker2")
	plain := s.lab.ClusterFile()
	s.use(withPools(plain, firstGPUPool, webPool))
	s.ok(lab.Prepare(s.ctx, s.lab.Hosts(), s.files))
	s.converge(master)
	nodes := s.apiClients(s.sh(master, "cat /etc/kubernetes/admin.conf"), master)[0].CoreV1().Nodes()
	becomes := func(s *scenario, name, want string) {
		s.Helper()
		var got string
		for begun := time.Now(); got != want; time.Sleep(50 * time.Millisecond) {
			node, err := nodes.Get(s.ctx, name, metav1.GetOptions{})
			if err == nil {
				got = marksOf(node)
			}
			if got != want && time.Since(begun) > time.Minute {
				s.Fatalf("node %s has\n%s\nwant\n%s\n%v", name, got, want, err)
			}
		}
	}
	// registers returns worker1's Node as its kubelet creates it.
	registers := func(s *scenario, cause func()) string {
		s.Helper()
		w, err := nodes.Watch(s.ctx, metav1.ListOptions{FieldSelector: "metadata.name=worker1"})
		s.ok(err)
		defer w.Stop()
		cause()
		select {
		case event := <-w.ResultChan():
			if node, ok := event.Object.(*corev1.Node); ok && event.Type == watch.Added {
				return marksOf(node)
			}
			s.Fatalf("the first event is %+v", event)
		case <-time.After(time.Minute):
			s.Fatal("worker1 has not registered")
		}
		return ""
	}
	kubelets := func(hosts ...*lab.Host) (ids string) {
		for _, h := range hosts {
			ids += s.sh(h, "systemctl show -P InvocationID kubelet") + " "
		}
		return ids
	}
	gpu := "{" + nextGPUMarks + ", kubelet: {maxPods: 45}}"

	s.step("WorkersRegisterWithTheirTaints", func(s *scenario) {
		s.refused(s.start(one, "--pool", "gup"), 2, `no pool "gup"`, "its pools are gpu, web")
		s.sh(one, "! test -e /var/lib/bootstrap/host.json")
		s.contains(registers(s, func() { s.finish(s.start(one, "--pool", "gpu"), s.start(two, "--pool", "web")) }), "| gpu=yes:NoSchedule old:PreferNoSchedule | 40")
		becomes(s, "worker1", firstGPUNode)
		becomes(s, "worker2", webNode)
		s.contains(s.sh(master, "bootstrap status || true"), "POOL", "  gpu\n", "  web")
	})
	s.check("AWorkerStaysInItsPool", func(s *scenario) {
		s.contains(s.sh(one, "bootstrap worker"), "Nothing to change")
		s.fails(one, "bootstrap worker --pool web", "is in pool gpu", "bootstrap node remove worker1 --drain --yes")
		own := s.kubeletOf(one).servers[0].CoreV1().Nodes()
		label := func(key, value string) error {
			_, err := own.Patch(s.ctx, "worker1", types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, key, value), metav1.PatchOptions{})
			return err
		}
		if err := label(poolLabel, "web"); !apierrors.IsForbidden(err) {
			s.Errorf("the kubelet's change of its pool: %v", err)
		}
		s.ok(label("bootstrap/claimed-pool", "web"))
		s.ok(label("accelerator", "other"))
		becomes(s, "worker1", firstGPUNode)
	})
	s.check("OursComeBackAndOthersStay", func(s *scenario) {
		s.kubectl("label", "node", "worker1", "mine=1", "accelerator-", poolLabel+"-")
		s.kubectl("taint", "node", "worker1", "mine:NoSchedule", "gpu-")
		begun := time.Now()
		becomes(s, "worker1", "accelerator=a mine=1 node-role.kubernetes.io/gpu= old=x pool=gpu | gpu=yes:NoSchedule mine:NoSchedule old:PreferNoSchedule | 40")
		s.Logf("MEASURED | a pool's taint comes back | %.1f s |", time.Since(begun).Seconds())
	})
	s.check("LabelsAndTaintsChangeWithoutARestart", func(s *scenario) {
		before := kubelets(master, one, two)
		p := s.appliesAsPlanned(master, withPools(plain, "{"+nextGPUMarks+", kubelet: {maxPods: 40, shutdownGracePeriod: 10s}}", webPool))
		s.contains(strings.Join(p.Steps, "\n"), "labels and taints of the nodes in these pools: gpu", "update worker worker1, which restarts nothing")
		node, err := nodes.Get(s.ctx, "worker1", metav1.GetOptions{})
		s.ok(err)
		s.equal("worker1", marksOf(node), "accelerator=b mine=1 new=z node-role.kubernetes.io/gpu= pool=gpu | gpu=b:NoSchedule mine:NoSchedule | 40")
		s.equal("the kubelets", kubelets(master, one, two), before)
	})
	s.check("ADeletedNodeRegistersWithThePresentTaints", func(s *scenario) {
		s.kubectl("delete", "node", "worker1")
		s.contains(registers(s, func() { s.sh(one, "systemctl restart kubelet") }), "| gpu=b:NoSchedule |")
		becomes(s, "worker1", nextGPUNode+"40")
		s.healthy(master, 1, 3)
	})
	s.check("OnlyThePoolsKubeletsRestart", func(s *scenario) {
		before, begun := kubelets(master, two), time.Now()
		s.refused(s.apply(master, withPools(plain, gpu, webPool)), 0, "update worker worker1, and restart kubelet")
		s.Logf("MEASURED | apply of one pool's kubelet setting | %.1f s |", time.Since(begun).Seconds())
		becomes(s, "worker1", nextGPUNode+"45")
		s.equal("the other kubelets", kubelets(master, two), before)
		s.sh(master, "bootstrap config get >/run/got.yaml")
		s.contains(s.sh(master, "bootstrap apply -f /run/got.yaml"), "Nothing to change")
	})
	s.check("ABadSettingIsRolledBack", func(s *scenario) {
		before := kubelets(master, one)
		bad := `{labels: {tier: bad}, taints: ["bad:NoSchedule"], kubelet: {maxPods: 55, authentication: {x509: {clientCAFile: /etc/missing.crt}}}}`
		s.refused(s.apply(master, withPools(plain, gpu, bad)), 1, "missing.crt", "the change was rolled back")
		becomes(s, "worker2", webNode)
		s.sh(two, "systemctl is-active kubelet; ! grep -e missing.crt -e bad /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env")
		s.equal("the other kubelets", kubelets(master, one), before)
	})
	s.check("RiskyChangesAreRefused", func(s *scenario) {
		s.refused(s.apply(master, append([]byte("pools: {gpu: "+gpu+"}\n"), plain...)), 1, "no pool web, which has these workers: worker2")
		s.refused(s.apply(master, withPools(plain, gpu, `{taints: ["out:NoExecute"]}`), "--dry-run"), 0, "evicts every pod that does not tolerate it from worker2")
	})
	s.check("ARepairKeepsThePool", func(s *scenario) {
		s.sh(one, "rm /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env")
		s.finish(s.start(one))
		s.contains(s.sh(one, "cat /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env"), "maxPods: 45", "gpu=b:NoSchedule", "claimed-pool=gpu")
	})
	s.step("OneCommandRemovesAWorker", func(s *scenario) {
		s.podTokenOn("worker2", "tenant")
		kubelet, begun := s.kubeletOf(two), time.Now()
		var removal struct{ Changed, Reset bool }
		out := s.sh(master, "bootstrap kubeconfig --user ann --role admin >/run/ann.conf; bootstrap --kubeconfig /run/ann.conf node remove worker2 --drain --yes -o json")
		s.Logf("MEASURED | node remove --drain | %.1f s |", time.Since(begun).Seconds())
		if s.ok(json.Unmarshal([]byte(out), &removal)); !removal.Changed || !removal.Reset {
			s.Fatalf("the removal says %s", out)
		}
		s.ok(kubelet.lockedOut(s.ctx))
		s.equal("what is left on the host", s.sh(two,
			"pgrep -a kubelet || true; pgrep -af 'sleep [8]6401' || true; ls /var/lib/bootstrap/host.json /etc/kubernetes/kubelet.conf 2>/dev/null || true"), "")
		s.equal("the Node", s.kubectl("get", "node", "worker2", "--ignore-not-found"), "")
		s.equal("the task's Secret", s.kubectl("get", "secrets", "-n", "kube-system", "-l", "bootstrap/task-node", "-o", "name"), "")
		s.eventuallySh(master, noTaskPods)
	})
	s.check("ItJoinsAnotherPoolAndKeepsThatThroughARestore", func(s *scenario) {
		saved := s.saveSnapshot(master)
		s.finish(s.start(two, "--pool", "gpu"))
		becomes(s, "worker2", nextGPUNode+"45")
		s.finish(s.launch(master, "snapshot", "restore", saved.Name, "--yes"))
		s.sh(two, "systemctl restart kubelet")
		becomes(s, "worker2", nextGPUNode+"45")
		becomes(s, "worker1", nextGPUNode+"45")
	})
	s.check("AnEmptyPoolCanGo", func(s *scenario) {
		s.refused(s.apply(master, append([]byte("pools: {gpu: {}}\n"), plain...)), 0)
		becomes(s, "worker1", "pool=gpu |  | 110")
	})
	s.check("AWorkerThatWasOffDoesNotComeBack", func(s *scenario) {
		kubelet := s.kubeletOf(two)
		s.ok(two.PowerOff(s.ctx))
		s.eventuallySh(master, "bootstrap node remove worker2 --dry-run")
		s.contains(s.sh(master, "bootstrap node remove worker2 --drain --yes"), "Removed node worker2", "Its host was not reset")
		s.ok(kubelet.lockedOut(s.ctx))
		s.ok(two.PowerOn(s.ctx))
		s.eventuallySh(two, "journalctl -u kubelet | grep 'Unable to register node' | grep revoked")
		s.equal("the Node", s.kubectl("get", "node", "worker2", "--ignore-not-found"), "")
	})
}
