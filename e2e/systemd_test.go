//go:build e2e && full

package e2e

import (
	"fmt"
	"testing"

	"example.com/bootstrap/e2e/lab"
)

// etcdRunbooks is the topology of docs/runbooks/etcd-cluster-with-cfssl.md, and on top of it that of
// kubeadm-with-external-etcd.md. Its data directory has every character that means something to systemd.
const etcdRunbooks = `apiVersion: bootstrap/v1
name: lab
masters: [{id: 1, address: 10.213.0.11}]
etcd:
  hosts: [{id: 1, address: 10.213.0.51}, {id: 2, address: 10.213.0.52}, {id: 3, address: 10.213.0.53}]
  run: systemd
  dataDir: '%s'
  extraSANs: [10.213.0.99]
  extraArgs: {quota-backend-bytes: "1234567890"}
pki:
  algorithm: rsa
  size: 2048
  leafLifetime: 10y
  subject: {country: CN, state: Hubei, locality: Wuhan, organization: k8s, organizationalUnit: system}
kubernetes:
  endpoint: 10.213.0.99:6443
  imageRepository: mirror.lab.test/google_containers
` + movedKubelet

// movedKubelet is the document that gives the kubelet another folder.
const movedKubelet = `---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  kubeletExtraArgs: [{name: root-dir, value: /data/kubelet}]
`

// TestEtcdUnderSystemd runs members as units, each host with only its own part of the secrets, and then a
// master on them.
func TestEtcdUnderSystemd(t *testing.T) {
	const dataDir = `/srv/et cd $HOME %i "q" \b`
	s := bare(t, lab.Topology{Hosts: append(lab.Hosts("etcd1", "etcd2", "etcd3"), lab.HostSpec{Name: "master1", Kind: lab.Containerd})})
	one, two, three := s.host("etcd1"), s.host("etcd2"), s.host("etcd3")
	d := s.desk(fmt.Sprintf(etcdRunbooks, dataDir) + lab.KubeadmDocuments)
	var err error
	s.bundle, err = s.lab.Bundle(s.ctx, d.get("cluster.yaml"))
	s.ok(err)
	give := func(h, owner *lab.Host) {
		s.ok(h.WriteFile(s.ctx, lab.ClusterPath, d.get("cluster.yaml"), 0o644))
		s.ok(h.WriteFile(s.ctx, lab.SecretsPath, d.get(d.render(owner, "systemd")+lab.SecretsPath), 0o600))
	}

	s.step("AnotherHostsPartIsRefused", func(s *scenario) {
		give(two, one)
		s.refused(s.start(two), 2, "is for etcd-1, and this host is etcd-2")
	})
	// Once etcd has formed, the cluster's own spec would count and not this file.
	s.check("IPVSNeedsItsKernel", func(s *scenario) { ipvsNeedsItsKernel(s, d) })
	s.step("Forms", func(s *scenario) {
		s.installEtcd(two, "/usr/bin")
		s.sh(two, "echo own >>/usr/bin/etcd")
		for _, h := range s.lab.Hosts(lab.Etcd) {
			give(h, h)
		}
		s.finish(s.start(one), s.start(two), s.start(three))
		s.members(one)
		s.sh(two, "cmp /usr/bin/etcd /usr/local/bin/etcd")
		s.verifyUnits(one, "bootstrap-etcd.service")
		s.sh(one, `test "$(systemctl show -P MainPID bootstrap-etcd)" = "$(pidof etcd)"; test -d "$1/member"`, dataDir)
		s.contains(s.sh(one, memberEtcdctl+"ctl endpoint status -w json"), "1234567890")
	})
	s.check("NoPlainListener", func(s *scenario) {
		s.fails(one, "curl -fsS http://127.0.0.1:2379/version")
		s.fails(one, "curl -fsS --cacert /etc/bootstrap/pki/etcd/ca.crt https://127.0.0.1:2379/version", "certificate required")
	})
	s.check("Certificates", func(s *scenario) {
		out := s.sh(one, `cd /etc/bootstrap/pki/etcd; bootstrap certs check --ca ca.crt --cert member.pem --key member.pem --host 10.213.0.99 --host "$1"`, one.Address())
		s.contains(out, "RSA", "OU=system,O=k8s,L=Wuhan,ST=Hubei,C=CN")
		s.fails(one, "bootstrap certs issue --client app --out /root/app", "the key of etcd's CA is not among these secrets")
		d.run("certs", "issue", "--client", "app", "--secrets", "secrets.yaml", "--out", "app")
		for _, name := range []string{"ca.crt", "app.crt", "app.key"} {
			s.ok(one.WriteFile(s.ctx, "/root/"+name, d.get("app/"+name), 0o600))
		}
		s.sh(one, `cd /root; etcdctl --endpoints "https://$1:2379" --cacert ca.crt --cert app.crt --key app.key put from app`, three.Address())
	})
	s.check("CertsCheckJudgesOtherToolsFiles", func(s *scenario) { certsCheckJudgesOtherToolsFiles(s, one) })
	s.check("RerunRestartsNothing", func(s *scenario) {
		before := s.sh(one, "pidof etcd")
		s.refused(s.start(one), 0, "Nothing to change")
		s.contains(s.sh(one, "pidof etcd"), before)
	})
	w := s.write(one)
	s.step("Reboot", func(s *scenario) {
		s.ok(two.PowerOff(s.ctx))
		s.ok(two.PowerOn(s.ctx))
		s.members(one)
	})
	s.step("WipedMemberIsReplaced", func(s *scenario) {
		before := s.members(one)
		s.sh(three, `systemctl stop bootstrap-etcd; rm -r "$1"; systemctl start bootstrap-etcd`, dataDir)
		s.eventuallySh(three, `grep -q "has lost this member's data" < <(journalctl -u bootstrap-etcd)`)
		s.fails(three, "bootstrap doctor --report /root/report.tgz", "holds no data")
		s.contains(s.sh(three, "tar -xzOf /root/report.tgz bootstrap-report/journal/bootstrap-etcd.log"), "has lost this member's data")
		s.finish(s.start(three))
		s.replaced(before, s.members(one), 2)
	})
	s.step("NoWriteIsLost", func(s *scenario) { s.lostNothing(w) })
	s.step("DoctorNamesAStoppedUnit", func(s *scenario) {
		s.fails(three, "systemctl stop bootstrap-etcd; bootstrap doctor", "bootstrap-etcd.service has stopped")
		s.finish(s.start(three))
	})
	s.check("MasterBehindAVIP", func(s *scenario) { masterBehindAVIP(s, d) })
	s.step("Reset", func(s *scenario) {
		s.sh(three, `bootstrap reset --yes; test -z "$(pidof etcd)"; test -z "$(find /etc/systemd /etc/bootstrap -name 'bootstrap-etcd*' -o -name etcd.env)"`)
		s.sh(one, memberEtcdctl+`test "$(ctl member list | wc -l)" = 2`)
	})
}

func ipvsNeedsItsKernel(s *scenario, d desk) {
	h := s.host("master1")
	s.ok(h.WriteFile(s.ctx, lab.SecretsPath, d.get("secrets.yaml"), 0o600))
	s.ok(h.WriteFile(s.ctx, lab.ClusterPath, append(d.get("cluster.yaml"), "mode: ipvs\n"...), 0o644))
	if s.sh(h, "test -e /proc/net/ip_vs || echo lacks") == "" {
		s.refused(s.start(h, "--dry-run"), 0, "would start the control plane")
		return
	}
	s.refused(s.start(h, "--timeout", "1m"), 1, "ip_vs", "nothing was changed")
	s.sh(h, "test ! -e /var/lib/bootstrap/host.json")
}

func masterBehindAVIP(s *scenario, d desk) {
	h := s.host("master1")
	s.sh(h, "ip address add 10.213.0.99/32 dev eth0")
	s.ok(h.WriteFile(s.ctx, lab.SecretsPath, d.get("secrets.yaml"), 0o600))
	s.ok(h.WriteFile(s.ctx, lab.ClusterPath, d.get("cluster.yaml"), 0o644))
	s.finish(s.start(h))
	s.healthy(h, 3, 1)
	s.contains(s.sh(h, "grep server: /etc/kubernetes/admin.conf"), "10.213.0.99:6443")
	s.contains(s.kubectl("-n", "kube-system", "get", "deployment", "coredns", "-o", "wide"), "mirror.lab.test/google_containers/coredns:")
	s.sh(h, `test -n "$(ls /data/kubelet/pods)"; bootstrap reset --yes; test ! -e /data/kubelet/pods`)
}
