//go:build e2e && full

package lab

import (
	"errors"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"example.com/bootstrap/e2e/lab/internal/tool"
)

// TestLabOnAUsersEngine takes a laptop's path: an engine that is there already, a host image made in
// it from a base image, and the forwarder through the relay. A first lab supplies engine and base.
func TestLabOnAUsersEngine(t *testing.T) {
	ctx := t.Context()
	front := filepath.Join(t.TempDir(), "lab")
	check(t, tool.Run(exec.CommandContext(ctx, "go", "build", "-o", front, "../../cmd/lab")))
	outer := start(t, Topology{Hosts: Hosts("worker1")})
	base, err := outer.hostImage(ctx, HostSpec{})
	check(t, err)
	if outer.engine.private != "" {
		t.Setenv("DOCKER_HOST", "unix://"+outer.engine.private.path("docker.sock"))
	}
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("LAB_PARTS", "upstream")
	t.Setenv("LAB_BASE_IMAGE", base)

	l := start(t, Topology{Hosts: []HostSpec{{Name: "master1", DebianContainerd: true}, {Name: "master2", DebianContainerd: true}}})
	equal(t, "a private engine", l.engine.private, "")
	for _, h := range l.Hosts() {
		sh(t, h, `hostname >/srv/index.html; busybox httpd -p 6443 -h /srv </dev/null >/dev/null 2>&1`)
	}
	address, err := l.startForwarder([]string{front, "forward"})
	check(t, err)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for range l.Hosts() {
		response, err := client.Get("http://" + address)
		check(t, err)
		body, err := io.ReadAll(response.Body)
		check(t, errors.Join(err, response.Body.Close()))
		h := l.Host(strings.TrimSpace(string(body)))
		if h == nil {
			t.Fatalf("%q is no master's answer", body)
		}
		check(t, h.PowerOff(ctx))
	}

	check(t, Down(ctx, nil))
	for _, kind := range []string{"container", "network", "image"} {
		left, err := l.engine.words(ctx, kind, "ls", "--quiet", "--filter", "label="+label)
		check(t, err)
		equal(t, kind+"s left", len(left), 0)
	}
	if _, err := client.Get("http://" + address); err == nil {
		t.Error("the forwarder still answers")
	}
}
