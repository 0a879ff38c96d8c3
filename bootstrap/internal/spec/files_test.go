package spec

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const oneListed = "masters: [{id: 1, address: 10.0.0.11}]\nfiles:\n"

func namingFlags(component, settings string) string {
	return "---\n{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, " + component + ": {" + settings + "}}\n"
}

func TestAFilesTextIsKeptExactly(t *testing.T) {
	pieces := []string{"a", " ", "  ", "\t", "\n", "\n", "\r\n", "\r", "---", "...", "# ", ": ", "- ", "|", "\"", "'", "\\", "null", "1e3", "<<", "é", "😀", "\u2028", "\u00a0", "\ufeff", "“", "%", "https://a/?b"}
	random := rand.New(rand.NewPCG(1, 2))
	c := mustParse(t, oneListed+namingFlags("scheduler", ""))
	for range 40 {
		c.Files = nil
		for i := range maxFiles {
			var text strings.Builder
			for range 1 + random.IntN(6) {
				text.WriteString(pieces[random.IntN(len(pieces))])
			}
			c.Files = append(c.Files, File{Path: fmt.Sprintf("/srv/%02d", i), Content: text.String()})
		}
		for i, f := range mustParse(t, mustMarshal(t, c)).Files {
			if f.Content != c.Files[i].Content {
				t.Fatalf("%q is read back as %q", c.Files[i].Content, f.Content)
			}
		}
	}
}

func TestFilesThatAreRefused(t *testing.T) {
	at := func(path string) string { return "- {path: '" + path + "', content: hush}\n" }
	large := func(path, role string, kib int) string {
		return fmt.Sprintf("- {path: %s, roles: [%s], content: %s}\n", path, role, strings.Repeat("hush", kib<<8))
	}
	const policy = "extraArgs: [{name: audit-policy-file, value: /srv/a}, {name: audit-log-path, value: '-'}]"
	for text, says := range map[string]string{
		at("/etc/kubernetes/pki/oidc-ca.crt") + at("/var/lib/kubelet/seccomp/a.json") + at("/etc/sysctl.d/a.conf"): "",
		at("audit.yaml"):                                                 "not an absolute path",
		at("/srv/a/../b"):                                                "write /srv/b",
		at("/srv/a b"):                                                   "has a character",
		at("/srv/"):                                                      "is a folder",
		at("/etc/kubernetes"):                                            "is a folder",
		at("/srv/a") + at("/srv/a"):                                      "duplicate path",
		at("/srv/a") + at("/srv/a/b"):                                    "inside the other",
		at("/etc/bootstrap/secrets.yaml"):                                "belongs to bootstrap",
		at("/etc/sysctl.d/99-zz-bootstrap.conf"):                         "belongs to bootstrap",
		at("/etc/kubernetes/manifests/a.yaml"):                           "belongs to kubeadm",
		at("/etc/kubernetes/pki/sa.key"):                                 "belongs to kubeadm",
		at("/etc/kubernetes/admin.conf"):                                 "kubeconfigs",
		at("/data/etcd/a") + "etcd: {dataDir: /data/etcd}\n":             "data of etcd",
		at("/run/a"):                                                     "reboot",
		at("/etc/shadow"):                                                "operating system",
		"- {path: /srv/a}\n":                                             "missing or empty",
		"- {path: /srv/a, content: {password: hush}}\n":                  "content: |",
		"- {path: /srv/a, content: \"hush\\0\"}\n":                       "control character",
		"- {path: /srv/a, content: hush, roles: [workers]}\n":            "worker",
		strings.Repeat(at("/srv/a"), maxFiles+1):                         "the limit is 64",
		large("/srv/a", "master", 80) + large("/srv/b", "worker", 48):    "",
		large("/srv/a", "master", 129):                                   "the limit is 128 KiB",
		large("/srv/a", "worker", 49):                                    "the limit is 48 KiB",
		at("/srv/a") + namingFlags("apiServer", policy):                  "",
		at("/srv/b") + namingFlags("apiServer", policy):                  "add to files",
		large("/srv/a", "worker", 1) + namingFlags("apiServer", policy):  "add the role master",
		at("/srv/a") + "pools: {gpu: {kubelet: {resolvConf: /srv/a}}}\n": "add the role worker",
		at("/srv/a") + namingFlags("apiServer", policy+", extraVolumes: [{name: v, hostPath: /opt, mountPath: /srv}]"): "remove that volume",
	} {
		_, err := loadText(t, oneListed+text)
		if (err == nil) != (says == "") || err != nil && (!strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hush")) {
			t.Errorf("%.200s\nwant %q, got %.500v", text, says, err)
		}
	}
}

func TestAComponentGetsTheFilesThatItNames(t *testing.T) {
	c := mustParse(t, oneListed+`
- {path: /srv/in/admission.yaml, content: "kubeConfigFile: /srv/hook.yaml"}
- {path: /srv/hook.yaml, content: "{certificate-authority: in/../ca.crt, loop: '/srv/in/admission.yaml'}"}
- {path: /srv/ca.crt, content: a}
- {path: /srv/ca, content: a}
- {path: /srv/generated, content: a}
- {path: /opt/keys/tls.key, content: a}
- {path: /srv/variable, content: a}
`+namingFlags("apiServer", `extraArgs: [{name: admission-control-config-file, value: /srv/in/admission.yaml}, {name: tls-sni-cert-key, value: "/a,/keys/tls.key:name"}],
  extraEnvs: [{name: SSL_CERT_FILE, value: /srv/variable}], extraVolumes: [{name: keys, hostPath: /opt/keys, mountPath: /keys}]`))
	got := slices.Sorted(maps.Keys(c.PodFiles(apiServer, "/srv/generated")))
	if want := "[/keys/tls.key /srv/ca.crt /srv/generated /srv/hook.yaml /srv/in/admission.yaml /srv/variable]"; fmt.Sprint(got) != want {
		t.Errorf("the API server gets %s, want %s", got, want)
	}
	if files := c.PodFiles(scheduler); len(files) > 0 {
		t.Errorf("the scheduler gets %v", files)
	}
}

func TestAFilesContentIsNotShown(t *testing.T) {
	const public = "- {path: /srv/b, roles: [worker, master], content: b}\n"
	from := mustParse(t, oneListed+"- {path: /srv/a, content: hush1}\n"+public)
	to := mustParse(t, oneListed+public+"- {path: /srv/a, roles: [master], content: hush2}\n")
	if got, want := fmt.Sprint(Changes(from, to)), "[{files[/srv/a].content (5 bytes, not shown) (5 bytes, not shown)}]"; got != want {
		t.Errorf("the changes are %s, want %s", got, want)
	}
	if text := mustMarshal(t, to.ForWorkers()); strings.Contains(text, "/srv/a") || len(mustParse(t, text).FilesFor(Worker)) != 1 {
		t.Errorf("a worker gets:\n%s", text)
	}
	if text := mustMarshal(t, to.WithoutContents()); strings.Contains(text, "hush") {
		t.Errorf("a report shows:\n%s", text)
	}
	if mode := FileMode(mustMarshal(t, to)); mode != 0o600 {
		t.Errorf("the cluster file has the mode %s", mode)
	}
}

func TestAFileThatAPoolNamesIsNeededOnlyOnWorkers(t *testing.T) {
	const file = "masters: [{id: 1, address: 10.0.0.11}]\npools: {a: {kubelet: {resolvConf: /srv/r}}}\nfiles: [{path: /srv/r, content: x, roles: [ROLE]}]\n"
	for role, refused := range map[string]bool{"worker": false, "master": true} {
		path := filepath.Join(t.TempDir(), "cluster.yaml")
		if err := os.WriteFile(path, []byte(strings.Replace(file, "ROLE", role, 1)), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, _, err := Load(path); (err != nil) != refused || refused && !strings.Contains(err.Error(), "no worker gets") {
			t.Errorf("with the role %s: %v", role, err)
		}
	}
}
