//go:build e2e && full

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"example.com/bootstrap/e2e/lab"
)

// TestAirGap gives its hosts the bundle and their cluster files, and nothing else: each takes the
// program out of the bundle in its own way. One has no container runtime.
func TestAirGap(t *testing.T) {
	s := bare(t, lab.Topology{Hosts: []lab.HostSpec{
		{Name: "master1", Kind: lab.Docker}, {Name: "worker1", Kind: lab.NoRuntime}, {Name: "worker2", Kind: lab.Containerd},
	}})
	master, empty := s.host("master1"), s.host("worker1")
	s.use(s.lab.ClusterFile())
	s.bundle = s.bundleWithRuntimeOf(master)
	s.fails(empty, "command -v containerd runc ctr docker")
	s.ok(empty.WriteFile(s.ctx, "/etc/containerd/config.toml", []byte(containerdInAContainer), 0o644))
	for _, h := range s.lab.Hosts() {
		s.ok(h.Install(s.ctx, s.files))
		s.sh(h, startCapture, leavesTheCluster)
	}

	s.step("FromTheBundleAlone", func(s *scenario) {
		s.ok(lab.Each(s.ctx, s.lab.Hosts(), func(h *lab.Host, ctx context.Context) error {
			_, err := h.Sh(ctx, "bundle=$1; shift; "+fromTheBundle(h.Kind)+` "$@" --timeout 5m`, append([]string{s.bundle}, h.RoleArgs(s.bundle)...)...)
			return err
		}))
		s.healthy(master, 1, 3)
		s.kubectl("wait", "--for=condition=Available", "--timeout=5m", "-n", "kube-system", "deployment/coredns")
		s.contains(s.sh(empty, "systemctl show -P ExecStart containerd"), "/usr/local/bin/containerd")
		if held := s.sh(empty, "ctr -n k8s.io images ls -q"); strings.Contains(held, "kube-apiserver") || strings.Contains(held, "etcd") {
			s.Fatalf("a worker imported what only a master runs:\n%s", held)
		}
	})
	s.check("NothingTriesToLeave", nothingTriesToLeave)
	s.check("ContainerdRestartsByItselfAfterCtr", func(s *scenario) {
		h := s.host("worker2")
		s.eventuallySh(h, `grep -q 'restarted containerd' < <(journalctl -u bootstrap-upkeep)`)
		s.fails(h, restartIsOwed)
		s.sh(h, `test "$(ps -o etimes= -C kube-proxy)" -gt "$(ps -o etimes= -C containerd)"`)
		s.healthy(master, 1, 3)
	})
	s.check("LogsAreTrimmed", func(s *scenario) {
		const log = "/var/lib/bootstrap/logs/proxy.log"
		s.sh(empty, `yes 'a line of the log' | head -c 30M >>"$1"`, log)
		s.eventually("the log to be trimmed", func() error {
			_, err := empty.Sh(s.ctx, `test "$(stat -c %s "$1")" -lt 100000; test "$(stat -c %s "$1.1")" -le 10485760`, log)
			return err
		})
	})
	s.step("EveryImageRemovedFromAWorker", func(s *scenario) {
		s.crossHosts("worker1", "worker2")
		s.podsReturnWithoutImages(s.host("worker2"))
		s.crossHosts("worker1", "worker2")
	})
	s.step("EveryImageRemovedFromTheMasterBeforeAReboot", func(s *scenario) {
		s.sh(master, "systemctl stop bootstrap-upkeep; "+removeEveryImage)
		s.ok(master.PowerOff(s.ctx))
		s.ok(master.PowerOn(s.ctx))
		s.healthy(master, 1, 3)
	})
	s.check("ResetEndsTheUpkeep", func(s *scenario) {
		s.sh(empty, "bootstrap reset --yes")
		s.fails(empty, "systemctl status bootstrap-upkeep", "could not be found")
	})
}

// containerdInAContainer is what the lab's other hosts have in their package's configuration.
const containerdInAContainer = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
`

// fromTheBundle starts the command line of a host that has only the file $bundle.
func fromTheBundle(kind lab.Kind) string {
	switch kind {
	case lab.Docker:
		return `docker load -i "$bundle"; docker run --rm -v /var/run/docker.sock:/var/run/docker.sock bootstrap`
	case lab.Containerd:
		return `ctr images import "$bundle"; ctr run --rm --privileged --net-host --with-ns pid:/proc/1/ns/pid ` +
			`--mount type=bind,src=/,dst=/host,options=rbind:rw docker.io/library/bootstrap:latest bootstrap /bootstrap`
	default:
		return `cd /root; tar -xf "$bundle" bin/bootstrap; bin/bootstrap`
	}
}

// bundleWithRuntimeOf makes the scenario's bundle again, with the containerd and runc that h has.
func (s *scenario) bundleWithRuntimeOf(h *lab.Host) string {
	s.Helper()
	product, err := s.lab.Product(s.ctx)
	s.ok(err)
	earlier, err := s.lab.Parts.Bundle(s.ctx, product, s.files.Cluster)
	s.ok(err)
	dir := s.TempDir()
	for _, name := range []string{"containerd", "containerd-shim-runc-v2", "ctr", "runc"} {
		program, err := h.ReadFile(s.ctx, s.sh(h, "command -v "+name))
		s.ok(err)
		s.ok(os.WriteFile(filepath.Join(dir, name), program, 0o755))
	}
	s.ok(os.WriteFile(filepath.Join(dir, "cluster.yaml"), s.files.Cluster, 0o644))
	s.here(dir, product.Native, "bundle", "create", "-f", "cluster.yaml", "--offline", "--from", earlier, "--runtime", ".", "--out", "bundle.tar")
	return s.shared(dir, "bundle.tar")
}

// here runs a program of this machine that must succeed.
func (s *scenario) here(dir string, args ...string) string {
	s.Helper()
	cmd := exec.CommandContext(s.ctx, args[0], args[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		s.Fatalf("%s: %v\n%s%s", strings.Join(args, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// leavesTheCluster matches what is sent to a resolver other than the cluster's own, to the gateway, or
// to any address that is no host's, pod's or Service's. 127.0.0.11 is the hosts' resolver.
const leavesTheCluster = `(dst port 53 and not dst net 10.244.0.0/16 and not dst net 10.96.0.0/12) or dst host 127.0.0.11 or (ip and dst host 10.213.0.1)
or (ip and not (dst net 10.213.0.0/24 or dst net 10.244.0.0/16 or dst net 10.96.0.0/12 or dst net 127.0.0.0/8 or dst net 224.0.0.0/24))
or (ip6 and not (dst host ::1 or dst net fe80::/10 or dst net ff02::/16))`

const startCapture = `systemd-run --quiet --unit capture -p StandardOutput=file:/run/capture -p StandardError=file:/run/capture.err \
  tcpdump -i any -l -n -T domain -Z root "$1"
timeout 60 sh -c 'until grep -qs "listening on" /run/capture.err; do sleep 0.1; done'`

// endCapture ends with two attempts that the capture must show. Both stay on the host.
const endCapture = `timeout 1 getent hosts control.lab.test || true
ip address add 192.0.2.1/32 dev lo; curl --silent --max-time 2 http://192.0.2.1:9 || true; ip address del 192.0.2.1/32 dev lo
timeout 60 sh -c 'until grep -q "> 192.0.2.1.9:" /run/capture; do sleep 0.1; done'
systemctl stop capture; grep -q '^0 packets dropped by kernel' /run/capture.err; cat /run/capture`

// coreDNSProbe is CoreDNS's test of its upstream server, which here is the node itself: a made-up
// name to detect a loop, and then the root to see whether the server is up.
var coreDNSProbe = regexp.MustCompile(`> 10\.213\.0\.1\d+\.53: \d+.* (HINFO\? \d+\.\d+\.|NS\? \.) `)

func nothingTriesToLeave(s *scenario) {
	for _, h := range s.lab.Hosts() {
		capture := s.sh(h, endCapture)
		s.contains(capture, "control.lab.test", "> 192.0.2.1.9:")
		probes := 0
		for line := range strings.Lines(capture) {
			if coreDNSProbe.MatchString(line) {
				probes++
			} else if !strings.Contains(line, "control.lab.test") && !strings.Contains(line, "192.0.2.1.") {
				s.Errorf("%s sent %s", h.Name, line)
			}
		}
		s.Logf("%s saw %d probes of CoreDNS", h.Name, probes)
	}
}

const removeEveryImage = `ctr -n k8s.io images ls -q | xargs ctr -n k8s.io images rm --sync >/dev/null`

// podsReturnWithoutImages removes every image of a node and then every pod of its DaemonSets. Nobody
// types a command there afterwards.
func (s *scenario) podsReturnWithoutImages(h *lab.Host) {
	s.Helper()
	const pinned = `ctr -n k8s.io images ls -q 'labels."io.cri-containerd.pinned"==pinned'`
	before := s.sh(h, pinned)
	s.contains(before, "/pause:", "/kube-proxy:", "/bootstrap:")
	s.sh(h, removeEveryImage)
	onNode := "--field-selector=spec.nodeName=" + h.Name
	s.kubectl("delete", "pods", "--all-namespaces", onNode, "--grace-period=1")
	s.eventually("the images and the pods of "+h.Name, func() error {
		if after := s.sh(h, pinned); after != before {
			return fmt.Errorf("pinned are\n%s\nand were\n%s", after, before)
		}
		ready := s.kubectl("get", "pods", "-n", "kube-system", onNode, "-l", "controller-revision-hash", "-o", "jsonpath={.items[*].status.containerStatuses[*].ready}")
		if ready != "true true" {
			return fmt.Errorf("kube-proxy and the network are ready: %q", ready)
		}
		return nil
	})
	s.contains(s.sh(h, "journalctl -u bootstrap-upkeep"), "imported a missing image")
}
