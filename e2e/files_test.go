//go:build e2e && full

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"example.com/bootstrap/e2e/lab"
)

const (
	listedPolicy   = "/etc/kubernetes/audit-policy.yaml"
	listedClients  = "/etc/kubernetes/kubelet-clients.crt"
	listedNote     = "/etc/site/note.txt"
	listedPassword = "only-masters-know-this"
	// noteText has CRLF, no final line break, and lines that mean something in YAML.
	noteText = "  a: b\r\n---\r\n# \"né\"\t"

	// serveOIDC prints the provider's CA.
	serveOIDC = `mkdir -p /srv/oidc; cd /srv/oidc; key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 9 -not_before 20250101000000Z"
openssl req -x509 $key -keyout ca.key -out ca.crt -subj /CN=oidc-ca
openssl req -x509 $key -keyout tls.key -out tls.crt -subj /CN=oidc -CA ca.crt -CAkey ca.key -addext "subjectAltName=IP:$3" -addext basicConstraints=CA:false
systemd-run --quiet --same-dir --unit oidc "$1" serve "$2" tls.crt tls.key
cat ca.crt`
	admissionText = `apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins: [{name: PodSecurity, path: pod-security.yaml}]
`
	podSecurityText = `apiVersion: pod-security.admission.config.k8s.io/v1
kind: PodSecurityConfiguration
defaults: {warn: restricted}
exemptions: {namespaces: [kube-system]}
`
)

type listedFile struct {
	Path    string   `json:"path"`
	Content string   `json:"content"`
	Roles   []string `json:"roles,omitempty"`
	Digest  string   `json:"-"`
}

// listedFiles is a cluster file with files, and with flags that name them.
type listedFiles struct {
	base  []byte
	files map[string]listedFile
	flags map[string]string
}

func (l listedFiles) put(path, content string, roles ...string) {
	l.files[path] = listedFile{Path: path, Content: content, Roles: roles}
}

func (l listedFiles) text() []byte {
	files, _ := json.Marshal(slices.Collect(maps.Values(l.files)))
	const document = "---\n{apiVersion: kubeadm.k8s.io/v1beta4, kind: "
	text := fmt.Sprintf("files: %s\n%s%sJoinConfiguration, nodeRegistration: {kubeletExtraArgs: [{name: client-ca-file, value: %s}]}}\n", files, l.base, document, listedClients)
	var args []string
	for _, name := range slices.Sorted(maps.Keys(l.flags)) {
		args = append(args, fmt.Sprintf("{name: %s, value: %q}", name, l.flags[name]))
	}
	if len(args) > 0 {
		text += document + "ClusterConfiguration, apiServer: {extraArgs: [" + strings.Join(args, ", ") + "]}}\n"
	}
	return []byte(text)
}

func policyFor(resource, level string) string {
	return fmt.Sprintf("# %s\napiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- {level: %s, resources: [{resources: [%s]}]}\n", listedPassword, level, resource)
}

// audits checks that a master's API server logs the requests for one resource, and not those for another.
func (s *scenario) audits(h *lab.Host, logged, ignored string) {
	s.Helper()
	name := fmt.Sprint("audited-", time.Now().UnixNano())
	s.sh(h, `for resource in "$3" "$2"; do kubectl --server "https://$1:6443" get "$resource" "$4" --ignore-not-found; done`, h.Address(), logged, ignored, name)
	s.eventually("the audit event on "+h.Name, func() error {
		events, err := h.Sh(s.ctx, `grep -rh "$1" /var/log/pods/kube-system_kube-apiserver-*`, name)
		if err == nil && (!strings.Contains(events, logged+"/"+name) || strings.Contains(events, ignored+"/"+name)) {
			s.Fatalf("%s should log %s and not %s:\n%s", h.Name, logged, ignored, events)
		}
		return err
	})
}

func (s *scenario) hasFile(h *lab.Host, path, content string) {
	s.Helper()
	s.equal(path+" on "+h.Name, s.sh(h, `stat -c %a "$1"; od -An -v -tx1 "$1" | tr -d ' \n'`, path), fmt.Sprintf("600\n%x", content))
}

// textForms returns a marker, and each form in which a master's secrets hold a text of files that are only for masters.
func (s *scenario) textForms(master *lab.Host, marker string) []string {
	s.Helper()
	var (
		config struct {
			Record struct{ Cluster, Secrets string }
		}
		cluster struct{ Files []listedFile }
		secrets struct{ Texts map[string]string }
	)
	s.ok(json.Unmarshal([]byte(s.sh(master, "cat /var/lib/bootstrap/config.json")), &config))
	s.ok(yaml.Unmarshal([]byte(config.Record.Cluster), &cluster))
	s.ok(yaml.Unmarshal([]byte(config.Record.Secrets), &secrets))
	forms := []string{marker}
	for _, f := range cluster.Files {
		if len(f.Roles) == 0 && secrets.Texts[f.Digest] != "" {
			forms = append(forms, secrets.Texts[f.Digest])
		}
	}
	if len(forms) == 1 {
		s.Fatalf("the secrets of %s hold no text of a master's file", master.Name)
	}
	return forms
}

// restartsOf returns the restarts of a plan, as "HOST COMPONENT".
func restartsOf(p changePlan) string {
	var all []string
	for _, action := range p.Actions {
		for _, host := range action.On {
			for _, component := range action.Restarts {
				all = append(all, host+" "+component)
			}
		}
	}
	return strings.Join(slices.Sorted(slices.Values(all)), ", ")
}

// TestFiles adds, changes, breaks, repairs and removes listed files, and logs in through an OIDC provider.
func TestFiles(t *testing.T) {
	s := bare(t, lab.Topology{Hosts: onContainerd("etcd1", "master1", "master2", "worker1")})
	etcd, one, two, worker := s.host("etcd1"), s.host("master1"), s.host("master2"), s.host("worker1")
	dir, err := s.lab.Parts.OIDC(s.ctx)
	s.ok(err)
	oidc, issuer := s.shared(dir, "oidc"), "https://"+etcd.Address()+":9998"
	providerCA := s.sh(etcd, serveOIDC, oidc, issuer, etcd.Address())

	s.use(s.lab.ClusterFile())
	var secrets struct{ Kubernetes struct{ Cert string } }
	s.ok(yaml.Unmarshal(s.files.Secrets, &secrets))
	c := listedFiles{s.files.Cluster, map[string]listedFile{}, map[string]string{}}
	c.put(listedClients, secrets.Kubernetes.Cert, "worker")
	c.put(listedNote, noteText, "worker", "etcd")
	c.put("/etc/site/password", listedPassword)
	s.files.Cluster = c.text()
	s.sh(worker, `mkdir /etc/site; echo theirs >"$1"; chmod 640 "$1"; chown 7:8 "$1"`, listedNote)
	s.converge(s.lab.Hosts()...)

	const servers = "master-1 kube-apiserver, master-2 kube-apiserver"
	timed := func(s *scenario, what string, work func()) {
		began := time.Now()
		work()
		s.Logf("MEASURED | %s | %s |", what, time.Since(began).Round(100*time.Millisecond))
	}
	logsIn := func(s *scenario, h *lab.Host) {
		s.Helper()
		token := s.sh(etcd, `SSL_CERT_FILE=/srv/oidc/ca.crt "$1" login "$2" test-user2 verysecure`, oidc, issuer)
		s.eventually("the login at "+h.Name, func() error {
			who, err := h.Sh(s.ctx, `kubectl --kubeconfig /dev/null --server "https://$1:6443" --certificate-authority /etc/kubernetes/pki/ca.crt --token "$2" auth whoami`, h.Address(), token)
			if err == nil {
				s.contains(who, "lab:id2")
			}
			return err
		})
	}
	s.check("WrittenByRole", func(s *scenario) {
		s.hasFile(worker, listedNote, noteText)
		s.hasFile(etcd, listedNote, noteText)
		s.hasFile(two, "/etc/site/password", listedPassword)
		s.sh(one, `test ! -e "$1"`, listedNote)
		s.sh(etcd, "test ! -e /etc/site/password")
	})
	s.step("TheEtcdHostNeedsNoCopies", func(s *scenario) {
		// The lab has copied the masters' two files there. The command's warnings say to delete them.
		s.sh(etcd, `rm "$@"; bootstrap etcd`, lab.ClusterPath, lab.SecretsPath)
		s.hasFile(etcd, listedNote, noteText)
	})
	s.step("Add", func(s *scenario) {
		s.fails(one, "ls "+listedPolicy)
		c.put(listedPolicy, policyFor("configmaps", "Metadata"))
		c.put("/etc/kubernetes/pki/oidc-ca.crt", providerCA)
		c.put("/etc/kubernetes/admission/config.yaml", admissionText)
		c.put("/etc/kubernetes/admission/pod-security.yaml", podSecurityText)
		maps.Copy(c.flags, map[string]string{
			"audit-policy-file": listedPolicy, "audit-log-path": "-", "admission-control-config-file": "/etc/kubernetes/admission/config.yaml",
			"oidc-issuer-url": issuer, "oidc-client-id": "kubernetes", "oidc-username-prefix": "lab:", "oidc-ca-file": "/etc/kubernetes/pki/oidc-ca.crt",
		})
		s.equal("the restarts", restartsOf(s.appliesAsPlanned(one, c.text())), servers)
		s.audits(two, "configmaps", "services")
	})
	s.check("OIDCLogin", func(s *scenario) {
		logsIn(s, one)
		s.fails(etcd, fmt.Sprintf("SSL_CERT_FILE=/srv/oidc/ca.crt %s login %s test-user2 wrong", oidc, issuer), "did not accept")
	})
	s.check("AFileThatAFileNames", func(s *scenario) {
		s.contains(s.sh(one, "kubectl run plain --image example.test/none --dry-run=server 2>&1"), `would violate PodSecurity "restricted`)
	})
	saved := s.saveSnapshot(one)
	s.step("Change", func(s *scenario) {
		c.put(listedPolicy, policyFor("services", "Metadata"))
		c.put("/etc/site/etcd.txt", "new on etcd hosts", "etcd")
		timed(s, "change an audit policy, 2 masters", func() { s.equal("the restarts", restartsOf(s.appliesAsPlanned(two, c.text())), servers) })
		s.audits(one, "services", "configmaps")
		s.hasFile(etcd, "/etc/site/etcd.txt", "new on etcd hosts")
		s.contains(s.sh(one, "bootstrap config get"), "resources: [services]", listedPassword, "new on etcd hosts")
	})
	good := c.files[listedPolicy].Content
	s.check("ABadPolicyIsRolledBack", func(s *scenario) {
		c.put(listedPolicy, policyFor("services", "Everything"))
		bad := c.text()
		c.put(listedPolicy, good)
		timed(s, "a bad audit policy and its rollback", func() {
			out := s.refused(s.apply(one, bad), 1, "kube-apiserver does not stay up", "Everything", "old settings again", "the change was rolled back")
			if strings.Contains(out.Stdout+out.Stderr, listedPassword) {
				s.Errorf("apply shows the file:\n%s%s", out.Stdout, out.Stderr)
			}
		})
		for _, h := range []*lab.Host{one, two} {
			s.hasFile(h, listedPolicy, good)
			s.audits(h, "services", "configmaps")
			s.sh(h, "! grep -rl Everything /var/lib/bootstrap/files")
		}
		s.settledOn(two, c.text())
	})
	s.check("ABadFileOfAWorkersKubeletIsRolledBack", func(s *scenario) {
		c.put(listedClients, "no certificate\n", "worker")
		bad := c.text()
		c.put(listedClients, secrets.Kubernetes.Cert, "worker")
		s.equal("the restarts", restartsOf(s.planOf(one, bad)), "worker1 kubelet")
		s.refused(s.apply(one, bad), 1, "the kubelet does not stay up", "the change was rolled back")
		s.hasFile(worker, listedClients, secrets.Kubernetes.Cert)
	})
	s.check("NoWorkerHasAMastersFile", func(s *scenario) {
		s.equal("the worker's files with it", s.sh(worker, `grep -rlsF "$1" /etc/bootstrap /etc/kubernetes /etc/site /var/lib/bootstrap/*.json /var/lib/bootstrap/{copies,staged} /run/bootstrap || true`, listedPassword), "")
		s.equal("the output with it", s.sh(one, `bootstrap doctor --report /root/report.tgz >/dev/null || true
{ kubectl get -A configmaps,pods,jobs,nodes -o yaml; bootstrap status -o json; tar -xzOf /root/report.tgz; } >/root/shown; grep -F "$1" /root/shown || true`, listedPassword), "")
		s.equal("the cluster file's mode", s.sh(two, "stat -c %a /etc/bootstrap/cluster.yaml"), "600")
	})
	s.check("NoTextInEtcdOrBackups", func(s *scenario) {
		forms, latest := strings.Join(s.textForms(one, listedPassword), "\n"), s.saveSnapshot(one)
		const find = `text=$1; shift; grep -rlaF -e "$text" "$@" || test $? = 1`
		s.equal("the etcd host's files with it", s.sh(etcd, find, forms, "/etc/bootstrap", "/etc/site", "/var/lib/bootstrap"), "")
		s.equal("the backups with it", s.sh(one, find, forms, path.Dir(latest.Path)), "")
		// The same search finds the path, so the data is readable in both places.
		s.contains(s.sh(etcd, find, "/etc/site/password", "/var/lib/bootstrap"), "member/snap/db")
		s.contains(s.sh(one, find, "/etc/site/password", path.Dir(latest.Path)), latest.Path, ".backup.json")
	})
	s.check("Repair", func(s *scenario) {
		s.sh(two, `echo edited >"$1"; rm -r /var/lib/bootstrap/files`, listedPolicy)
		s.sh(worker, `rm "$1"`, listedNote)
		s.fails(two, "bootstrap doctor", listedPolicy, "/var/lib/bootstrap/files/")
		s.finish(s.start(two), s.start(worker))
		s.hasFile(two, listedPolicy, good)
		s.hasFile(worker, listedNote, noteText)
		s.sh(two, "grep -rq edited /var/lib/bootstrap/damaged; grep -rq audit.k8s.io /var/lib/bootstrap/files")
	})
	s.step("RebuiltMaster", func(s *scenario) {
		s.rebuild(two)
		s.finish(s.start(two))
		s.hasFile(two, listedPolicy, good)
		s.audits(two, "services", "configmaps")
		logsIn(s, two)
	})
	s.step("Restore", func(s *scenario) {
		s.ok(one.WriteFile(s.ctx, "/root/recovery.key", s.files.RecoveryKey, 0o600))
		s.contains(s.sh(one, `bootstrap snapshot unpack "$1" --recovery-key /root/recovery.key --dir /root/unpacked; cat /root/unpacked/cluster.yaml`, saved.Path), "resources: [configmaps]", listedPassword)
		s.refused(s.launch(one, "snapshot", "restore", saved.Name, "--yes"), 0, "files["+listedPolicy+"].content")
		s.healthy(one, 1, 3)
		s.audits(two, "services", "configmaps")
	})
	s.step("EveryMasterRebuiltFromTheFirstFiles", func(s *scenario) {
		s.rebuild(one)
		s.rebuild(two)
		s.finish(s.start(one), s.start(two))
		s.hasFile(one, listedPolicy, good)
		s.audits(two, "services", "configmaps")
	})
	s.step("Remove", func(s *scenario) {
		clear(c.flags)
		maps.DeleteFunc(c.files, func(path string, _ listedFile) bool { return path != listedClients })
		s.equal("the restarts", restartsOf(s.appliesAsPlanned(one, c.text())), servers)
		for _, h := range []*lab.Host{etcd, one, two} {
			s.equal("what is left on "+h.Name, s.sh(h, `grep -rlsF -e "$1" -e 'a: b' /etc/site /etc/kubernetes /var/lib/bootstrap/files || true`, listedPassword), "")
		}
		s.equal("the worker's own file", s.sh(worker, `stat -c '%a %u:%g' "$1"; cat "$1"; ls -A /etc/site`, listedNote), "640 7:8\ntheirs\nnote.txt")
	})
}
