//go:build e2e && full

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"example.com/bootstrap/e2e/lab"
)

// TestRenderedMembers starts three members from rendered files, with no role command and no agent.
func TestRenderedMembers(t *testing.T) {
	const compose = "docker compose -f /etc/bootstrap/compose.yaml "
	for _, f := range []struct{ format, run, start, stop, log string }{
		{"systemd", "systemd", "systemctl daemon-reload; systemctl enable --now bootstrap-etcd", "systemctl stop bootstrap-etcd", "journalctl -u bootstrap-etcd"},
		{"compose", "container", compose + "up -d", compose + "down", compose + "logs"},
	} {
		t.Run(f.format, func(t *testing.T) {
			hosts := lab.Hosts("etcd1", "etcd2", "etcd3")
			for i := range hosts {
				hosts[i].Kind = lab.Docker
			}
			s := bare(t, lab.Topology{Hosts: hosts})
			one, two, three := s.host("etcd1"), s.host("etcd2"), s.host("etcd3")
			c := s.etcdHostsFile()
			c.Etcd.Run = f.run
			d := s.desk(string(c.File()))
			ship := func(h *lab.Host) {
				d.ship(h, f.format)
				if f.format == "compose" {
					// These hosts lack CAP_SYS_RESOURCE, and the docs say what to do then.
					s.sh(h, `grep -q 'oom_score_adj: -999' "$1"; sed -i /oom_score_adj/d "$1"`, "/etc/bootstrap/compose.yaml")
				}
			}
			equip := func(h *lab.Host) {
				ship(h)
				s.installEtcd(h, "/usr/local/bin")
				if f.format == "compose" {
					archive, err := s.lab.Parts.EtcdImageArchive(s.ctx, c.Etcd.Version, "registry.k8s.io/etcd:"+c.Etcd.Version+"-0")
					s.ok(err)
					s.sh(h, `rm /usr/local/bin/etcd; docker load -qi "$1"`, s.shared(filepath.Split(archive)))
					s.installCompose(h)
				}
			}
			says := func(h *lab.Host, text string) {
				s.eventuallySh(h, "log=$("+f.log+` 2>&1); grep -qF "$1" <<<"$log"`, text)
			}
			allHealthy := func() {
				s.eventuallySh(one, `eval "$(bootstrap etcdctl-env)"; test "$(etcdctl endpoint health 2>&1 | grep -c ' is healthy')" = 3`)
			}

			s.step("FilesPassTheToolsOwnChecks", func(s *scenario) {
				for _, h := range s.lab.Hosts() {
					equip(h)
				}
				if f.format == "systemd" {
					s.verifyUnits(one, "bootstrap-etcd.service")
				} else if out := s.sh(one, compose+"config --quiet 2>&1"); out != "" {
					s.Fatalf("docker compose config says:\n%s", out)
				}
				s.sh(one, `test "$(grep -c 'BEGIN.*PRIVATE KEY' /etc/bootstrap/secrets.yaml)" = 2`)
			})
			s.step("NobodyStartsBeforeAllHaveAnswered", func(s *scenario) {
				s.sh(one, f.start)
				s.sh(two, f.start)
				for _, h := range []*lab.Host{one, two} {
					says(h, "no answer from etcd-3")
					s.sh(h, noData)
				}
			})
			if f.format == "systemd" {
				s.step("AFirstStartThatFailsIsGivenBack", func(s *scenario) {
					s.sh(three, "mv /usr/local/bin/etcd /root; "+f.start)
					says(three, "put the etcd binary at /usr/local/bin/etcd")
					s.sh(three, "mv /root/etcd /usr/local/bin")
				})
			}
			s.step("HealthyByEtcdctl", func(s *scenario) {
				s.sh(three, f.start)
				allHealthy()
				s.sh(two, memberEtcdctl+"ctl put kept yes")
			})
			s.step("ShippedAgainAndRebooted", func(s *scenario) {
				ship(one)
				s.ok(one.PowerOff(s.ctx))
				s.ok(one.PowerOn(s.ctx))
				allHealthy()
			})
			s.step("WipedDataNeverStartsAsNew", func(s *scenario) {
				for _, wipe := range []string{"/var/lib/bootstrap/etcd/member", "/var/lib/bootstrap /etc/bootstrap"} {
					s.sh(three, f.stop+"; journalctl -q --rotate --vacuum-time=1us; rm -rf "+wipe)
					ship(three)
					s.sh(three, f.start)
					says(three, "a member starts as new only once")
					s.sh(three, noData)
				}
			})
			s.step("RebuiltHostAsksItsPeers", func(s *scenario) {
				s.sh(one, f.stop)
				s.sh(two, f.stop)
				s.ok(three.Wipe(s.ctx))
				equip(three)
				s.sh(three, f.start)
				says(three, "no answer from etcd-1")
				s.sh(one, f.start)
				says(three, "etcd-1 knows that etcd-3 has started before")
				s.sh(two, f.start)
				s.sh(three, noData)
			})
			s.step("RoleCommandsTakeOver", func(s *scenario) {
				const ids = memberEtcdctl + `ctl member list | grep -v etcd-3; pidof etcd`
				s.eventuallySh(one, memberEtcdctl+"ctl endpoint health")
				before := s.sh(one, ids)
				var err error
				s.bundle, err = s.lab.Bundle(s.ctx, c.File())
				s.ok(err)
				var runs []*lab.Process
				for _, h := range s.lab.Hosts() {
					if f.format == "compose" || h == three {
						s.sh(h, f.stop)
					}
					runs = append(runs, s.start(h))
				}
				s.finish(runs...)
				s.members(three)
				after := s.sh(one, ids)
				if f.format == "compose" {
					before, after = before[:strings.LastIndex(before, "\n")], after[:strings.LastIndex(after, "\n")]
				}
				if before != after {
					s.Fatalf("the members, or the process under systemd, changed from\n%s\nto\n%s", before, after)
				}
				s.contains(s.sh(three, memberEtcdctl+"ctl get kept --consistency s"), "yes")
			})
		})
	}
}

// TestRenderedMaster builds a control plane from rendered units and kubeadm alone.
func TestRenderedMaster(t *testing.T) {
	s := bare(t, lab.Topology{Hosts: []lab.HostSpec{{Name: "master1", Kind: lab.Docker}}})
	h := s.host("master1")
	d := s.desk(string(s.lab.ClusterFile()))
	bin, err := s.lab.Parts.Kubernetes(s.ctx, s.lab.Topology().Kubernetes)
	s.ok(err)
	s.bundle, err = s.lab.Bundle(s.ctx, s.lab.ClusterFile())
	s.ok(err)

	s.check("ComposeFileIsValid", func(s *scenario) {
		s.installCompose(h)
		s.ok(h.WriteFile(s.ctx, "/root/compose.yaml", d.get(d.render(h, "compose")+"/etc/bootstrap/compose.yaml"), 0o644))
		s.contains(s.sh(h, "docker compose -f /root/compose.yaml config --services"), "etcd", "proxy")
	})
	s.step("UnitsAndKubeadmFileAreValid", func(s *scenario) {
		d.ship(h, "systemd")
		s.installEtcd(h, "/usr/local/bin")
		s.sh(h, `install -m755 "$@" /usr/local/bin`, s.shared(bin, "kubeadm"), s.shared(bin, "kubelet"), s.shared(bin, "kubectl"))
		s.verifyUnits(h, "bootstrap-etcd.service", "bootstrap-proxy.service", "kubelet.service")
		s.contains(s.sh(h, "kubeadm config validate --config /var/lib/bootstrap/kubeadm/init.yaml"), "ok")
	})
	s.step("KubeadmBuildsTheCluster", func(s *scenario) {
		// The host's preparation is the user's: the images, a containerd that agrees with the kubelet, and a
		// resolver that is not on loopback, where CoreDNS would find itself.
		s.sh(h, `sed -i '/bin_dir/s|=.*|= "/opt/cni/bin"|' /etc/containerd/config.toml
bootstrap bundle load "$1"
pause=$(ctr -n k8s.io images list -q | grep '/pause:')
sed -i "/restrict_oom_score_adj/a sandbox_image = \"$pause\"" /etc/containerd/config.toml
printf '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]\nruntime_type = "io.containerd.runc.v2"\noptions = {SystemdCgroup = true}\n' >>/etc/containerd/config.toml
systemctl restart containerd
sysctl -w net.ipv4.ip_forward=1
echo "nameserver $2" >/etc/resolv.conf
systemctl daemon-reload; systemctl enable --now bootstrap-etcd bootstrap-proxy; systemctl enable kubelet
kubeadm init --config /var/lib/bootstrap/kubeadm/init.yaml --ignore-preflight-errors=SystemVerification,Swap,NumCPU
export KUBECONFIG=/etc/kubernetes/admin.conf
kubectl apply -f /var/lib/bootstrap/kubeadm/network.json
kubectl wait --for=condition=Ready node/master1 --timeout=4m
kubectl create secret generic kept --from-literal=word=yes`, s.bundle, h.Address())
	})
	s.step("RoleCommandTakesOver", func(s *scenario) {
		s.finish(s.start(h))
		s.healthy(h, 1, 1)
		s.kubectl("get", "secret", "kept")
		s.fails(h, "systemctl cat bootstrap-proxy", "No files found")
	})
}
