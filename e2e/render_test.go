//go:build e2e && full

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"example.com/bootstrap/e2e/lab"
	"example.com/bootstrap/e2e/lab/parts"
)

// desk is the user's own machine: a folder with a cluster's files, in which offline commands run.
type desk struct {
	s       *scenario
	dir     string
	product parts.Product
}

func (s *scenario) desk(clusterFile string) desk {
	s.Helper()
	product, err := s.lab.Product(s.ctx)
	s.ok(err)
	d := desk{s, s.TempDir(), product}
	d.put("cluster.yaml", clusterFile)
	d.run("init", "-f", "cluster.yaml")
	return d
}

func (d desk) put(name, text string) {
	d.s.Helper()
	d.s.ok(os.WriteFile(filepath.Join(d.dir, name), []byte(text), 0o600))
}

func (d desk) get(name string) []byte {
	d.s.Helper()
	data, err := os.ReadFile(filepath.Join(d.dir, name))
	d.s.ok(err)
	return data
}

func (d desk) try(args ...string) (output string, code int) {
	d.s.Helper()
	cmd := exec.CommandContext(d.s.ctx, d.product.Native, args...)
	cmd.Dir = d.dir
	out, err := cmd.CombinedOutput()
	if !errors.As(err, new(*exec.ExitError)) {
		d.s.ok(err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func (d desk) run(args ...string) string {
	d.s.Helper()
	out, code := d.try(args...)
	if code != 0 {
		d.s.Fatalf("%s exited with %d:\n%s", args, code, out)
	}
	return out
}

// render returns the folder that it rendered a host's files in.
func (d desk) render(h *lab.Host, format string, more ...string) string {
	d.s.Helper()
	out := h.Name + "-" + format
	args := []string{"render", "-f", "cluster.yaml", "--role", string(h.Role()), "--format", format, "--out", out, "--binary", d.product.Linux}
	if h.Role() != lab.Worker {
		args = append(args, "--id", strconv.Itoa(h.ID()))
	}
	d.run(append(args, more...)...)
	return out
}

// ship renders a host's files and copies them there, as docs/render.md does.
func (d desk) ship(h *lab.Host, format string) {
	d.s.Helper()
	pack := exec.CommandContext(d.s.ctx, "tar", "-C", filepath.Join(d.dir, d.render(h, format)), "-cf", "-", ".")
	stream, err := pack.StdoutPipe()
	d.s.ok(err)
	d.s.ok(pack.Start())
	result, err := h.Exec(d.s.ctx, lab.Cmd{Args: []string{"tar", "-xp", "--no-same-owner", "--no-overwrite-dir", "-C", "/"}, Stdin: stream})
	d.s.ok(errors.Join(err, result.Err()))
	d.s.ok(pack.Wait())
}

// shared makes a program of this machine readable in the hosts.
func (s *scenario) shared(dir, name string) string {
	s.Helper()
	path, err := s.lab.Share(filepath.Join(dir, name), name)
	s.ok(err)
	return path
}

// installEtcd gives a host the real etcd and etcdctl, as a user would.
func (s *scenario) installEtcd(h *lab.Host, dest string) {
	s.Helper()
	dir, err := s.lab.Parts.Etcd(s.ctx, s.lab.Topology().Etcd)
	s.ok(err)
	s.sh(h, `install -m755 "$1" "$2" "$3"`, s.shared(dir, "etcd"), s.shared(dir, "etcdctl"), dest)
}

// installCompose makes `docker compose` work on a host.
func (s *scenario) installCompose(h *lab.Host) {
	s.Helper()
	program, err := s.lab.Parts.DockerCompose(s.ctx)
	s.ok(err)
	s.sh(h, `mkdir -p /usr/local/lib/docker/cli-plugins; ln -sf "$1" /usr/local/lib/docker/cli-plugins/`, s.shared(filepath.Split(program)))
}

func (s *scenario) eventuallySh(h *lab.Host, script string, args ...string) {
	s.Helper()
	s.eventually(h.Name+": "+script, func() error {
		_, err := h.Sh(s.ctx, script, args...)
		return err
	})
}

// verifyUnits fails on warnings too, which systemd-analyze only prints.
func (s *scenario) verifyUnits(h *lab.Host, units ...string) {
	s.Helper()
	if out := s.sh(h, `cd /etc/systemd/system; systemd-analyze verify "$@" 2>&1`, units...); out != "" {
		s.Fatalf("systemd-analyze verify says:\n%s", out)
	}
}

// etcdHostsFile declares the lab's etcd hosts, and a master that never comes.
func (s *scenario) etcdHostsFile() lab.Cluster {
	c := s.lab.Cluster()
	c.Masters = []lab.Member{{ID: 1, Address: "10.213.0.11"}}
	return c
}

const memberEtcdctl = `pki=/etc/bootstrap/pki/etcd; ctl() { etcdctl --cacert $pki/ca.crt --cert $pki/member.pem --key $pki/member.pem "$@"; }; `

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
			equip := func(h *lab.Host) {
				d.ship(h, f.format)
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
				s.eventuallySh(one, memberEtcdctl+`test "$(ctl endpoint health --cluster 2>&1 | grep -c ' is healthy')" = 3`)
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
				d.ship(one, f.format)
				s.ok(one.PowerOff(s.ctx))
				s.ok(one.PowerOn(s.ctx))
				allHealthy()
			})
			s.step("WipedDataNeverStartsAsNew", func(s *scenario) {
				for _, wipe := range []string{"/var/lib/bootstrap/etcd/member", "/var/lib/bootstrap /etc/bootstrap"} {
					s.sh(three, f.stop+"; journalctl -q --rotate --vacuum-time=1us; rm -rf "+wipe)
					d.ship(three, f.format)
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

	s.step("ComposeFileIsValid", func(s *scenario) {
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
		// The host's preparation is the user's: the images, and a containerd that agrees with the kubelet.
		s.sh(h, `sed -i '/bin_dir/s|=.*|= "/opt/cni/bin"|' /etc/containerd/config.toml
bootstrap bundle load "$1"
pause=$(ctr -n k8s.io images list -q | grep '/pause:')
sed -i "/restrict_oom_score_adj/a sandbox_image = \"$pause\"" /etc/containerd/config.toml
printf '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]\nruntime_type = "io.containerd.runc.v2"\noptions = {SystemdCgroup = true}\n' >>/etc/containerd/config.toml
systemctl restart containerd
sysctl -w net.ipv4.ip_forward=1
systemctl daemon-reload; systemctl enable --now bootstrap-etcd bootstrap-proxy; systemctl enable kubelet
kubeadm init --config /var/lib/bootstrap/kubeadm/init.yaml --ignore-preflight-errors=SystemVerification,Swap,NumCPU
export KUBECONFIG=/etc/kubernetes/admin.conf
kubectl apply -f /var/lib/bootstrap/kubeadm/network.json
kubectl wait --for=condition=Ready node/master1 --timeout=4m`, s.bundle)
	})
}
