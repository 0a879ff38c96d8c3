package main

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// onDesk makes the working directory a folder with a new cluster's files and a stand-in for the program.
func onDesk(t *testing.T) {
	t.Chdir(t.TempDir())
	cli(t, "init", "--masters", "192.0.2.1,192.0.2.2,192.0.2.3").want(t, 0)
	if err := os.WriteFile("program", []byte("\x7fELF"), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestRender(t *testing.T) {
	onDesk(t)
	render := func(more ...string) outcome {
		return cli(t, append([]string{"render", "-f", "cluster.yaml", "--role", "master", "--id", "1", "--format", "compose", "--binary", "program", "--out", "out"}, more...)...)
	}
	render("--dry-run").want(t, 0, "would write")
	render("--binary", "cluster.yaml").want(t, 2, "not a Linux program")
	if _, err := os.Stat("out"); err == nil {
		t.Fatal("a dry run or a refusal made the folder")
	}
	render().want(t, 0, "wrote", "docker compose -f /etc/bootstrap/compose.yaml up -d")
	for path, mode := range map[string]os.FileMode{"etc": 0o755, "etc/bootstrap/secrets.yaml": 0o600, "usr/local/bin/bootstrap": 0o755} {
		if info, err := os.Stat(filepath.Join("out", path)); err != nil || info.Mode().Perm() != mode {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
	if again := render("-o", "json").want(t, 0, `"changed": false`); strings.Contains(again.stdout, `"changed": true`) {
		t.Errorf("a second run changed a file:\n%s", again.stdout)
	}
	render("--id", "2").want(t, 1, "holds the files of master-1", "nothing was written")
	render("-f", "out/etc/bootstrap/cluster.yaml").want(t, 1, "would replace")

	// A worker's user data needs no more than the token beside the cluster file.
	if err := os.Remove("secrets.yaml"); err != nil {
		t.Fatal(err)
	}
	render().want(t, 2, "secrets.yaml")
	worker := []string{"render", "-f", "cluster.yaml", "--role", "worker", "--format", "cloud-init", "--out", "workers"}
	cli(t, worker...).want(t, 0, "workers/user-data")
	cli(t, append(worker, "--label", "no value")...).want(t, 2, "--label")
}

func TestCertsIssue(t *testing.T) {
	onDesk(t)
	issue := func(client string, more ...string) outcome {
		return cli(t, append([]string{"certs", "issue", "--client", client, "--secrets", "secrets.yaml", "--out", "clients"}, more...)...)
	}
	issue("app", "--dry-run").want(t, 0, "Would write")
	issue("app", "--ttl", "2d").want(t, 0, "https://192.0.2.3:2379")
	issue("other").want(t, 0)
	issue("app").want(t, 1, "never overwrites")
	for _, name := range []string{"../app", "ca", ""} {
		issue(name).want(t, 2, "hint:")
	}
	pair, err := tls.LoadX509KeyPair("clients/app.crt", "clients/app.key")
	if err != nil {
		t.Fatal(err)
	}
	if c := pair.Leaf; c.Subject.CommonName != "app" || !slices.Equal(c.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) || time.Until(c.NotAfter).Round(time.Hour) != 48*time.Hour {
		t.Errorf("got %s for %v until %s", c.Subject, c.ExtKeyUsage, c.NotAfter)
	}
	// It is etcd's CA's, and could not pass for a member.
	if out := cli(t, "certs", "check", "--ca", "clients/ca.crt", "--cert", "clients/app.crt", "-o", "json").want(t, 1, "lacks server").stdout; strings.Contains(out, `"check": "chain"`) {
		t.Error(out)
	}
}
