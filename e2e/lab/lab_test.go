//go:build e2e && full

package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/bootstrap/e2e/lab/internal/tool"
)

// These tests are of the lab itself: a scenario's faults must be real.

func start(t *testing.T, topology Topology) *Lab {
	t.Helper()
	release, err := Acquire(t.Context(), t.Output())
	check(t, err)
	t.Cleanup(release)
	l, err := Create(t.Context(), topology, t.Output())
	if l != nil {
		t.Cleanup(func() {
			check(t, Down(context.Background(), nil))
			if _, err := os.Stat(l.stateDir); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("the state is still there: %v", err)
			}
		})
	}
	check(t, err)
	return l
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sh(t *testing.T, h *Host, script string) string {
	t.Helper()
	out, err := h.Sh(t.Context(), script)
	check(t, err)
	return strings.TrimSpace(out)
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func reaches(t *testing.T, from *Host, address string) bool {
	t.Helper()
	result, err := from.Exec(t.Context(), Cmd{Args: []string{"busybox", "ping", "-c", "1", "-W", "3", address}})
	check(t, err)
	return result.Code == 0
}

func TestLabHosts(t *testing.T) {
	ctx := t.Context()
	l := start(t, Topology{Family: DualStack, Hosts: []HostSpec{
		{Name: "master1", SecondNetwork: true},
		{Name: "master2", SecondNetwork: true, Tmpfs: map[string]int64{"/var/lib/small": 1 << 20}},
	}})
	one, two := l.Host("master1"), l.Host("master2")
	bare, err := l.Add(ctx, HostSpec{Name: "worker1", Kind: NoRuntime})
	check(t, err)

	t.Run("kinds", func(t *testing.T) {
		const script = `for p in docker ctr kubelet; do command -v $p || true; done | xargs`
		equal(t, "Docker", sh(t, one, script), "/usr/bin/docker /usr/bin/ctr")
		equal(t, "containerd", sh(t, two, script), "/usr/bin/ctr")
		equal(t, "no runtime", sh(t, bare, script), "")
	})
	t.Run("exec", func(t *testing.T) {
		result, err := one.Exec(ctx, Cmd{
			Args: []string{"sh", "-c", `cat; echo "$A" >&2; exit 3`}, Env: []string{"A=a b"}, Stdin: strings.NewReader("in"),
		})
		check(t, err)
		equal(t, "result", result, Result{"in", "a b\n", 3})
	})
	t.Run("small disk", func(t *testing.T) {
		if err := two.WriteFile(ctx, "/var/lib/small/big", make([]byte, 2<<20), 0o600); err == nil {
			t.Error("2 MiB fit in 1")
		}
	})
	t.Run("partition", func(t *testing.T) {
		addresses := []string{two.Address(), two.Addresses()[1].String(), two.SecondAddress()}
		check(t, one.Partition(ctx, two))
		for _, address := range addresses {
			equal(t, "partitioned "+address, reaches(t, one, address), false)
		}
		equal(t, "a third host", reaches(t, one, bare.Address()), true)
		check(t, one.Heal(ctx))
		for _, address := range addresses {
			equal(t, "healed "+address, reaches(t, one, address), true)
		}
	})
	t.Run("dial", func(t *testing.T) { testDial(t, l, two) })
	t.Run("power and wipe", func(t *testing.T) {
		check(t, one.WriteFile(ctx, "/etc/new/file", []byte("kept"), 0o640))
		sh(t, one, `echo 10.213.0.12 other >>/etc/hosts`)
		check(t, one.PowerOff(ctx))
		if _, err := one.Exec(ctx, Cmd{Args: []string{"true"}}); err == nil {
			t.Error("a host that is off ran a command")
		}
		dir := t.TempDir()
		check(t, l.Evidence(ctx, dir))
		journal, err := os.ReadFile(filepath.Join(dir, "master2", "journal.txt"))
		check(t, err)
		equal(t, "the journal names containerd", strings.Contains(string(journal), "containerd"), true)

		check(t, one.PowerOn(ctx))
		equal(t, "after a boot", sh(t, one, `stat -c %a /etc/new/file; grep -c other /etc/hosts`), "640\n1")
		check(t, one.Wipe(ctx))
		_, err = one.ReadFile(ctx, "/etc/new/file")
		equal(t, "the file is gone", errors.Is(err, fs.ErrNotExist), true)
		equal(t, "the wiped host's address", reaches(t, one, one.Address()), true)
	})
	t.Run("forms", func(t *testing.T) {
		for form, h := range map[Form]*Host{Socket: one, Privileged: one, Isolated: one, Ctr: two, Plain: bare} {
			result, err := h.Invoke(ctx, Invocation{Form: form, Args: []string{"version"}})
			check(t, errors.Join(err, result.Err()))
			equal(t, string(form)+" prints", result.Stdout != "", true)
		}
	})
}

// testDial takes both ways in: the one that fits this engine, and the relay that Docker Desktop needs.
func testDial(t *testing.T, l *Lab, h *Host) {
	check(t, h.WriteFile(t.Context(), "/srv/index.html", []byte("hello"), 0o644))
	sh(t, h, `busybox httpd -p 8080 -h /srv </dev/null >/dev/null 2>&1`)
	relay := func(ctx context.Context, _, address string) (net.Conn, error) {
		target, err := netip.ParseAddrPort(address)
		if err != nil {
			return nil, err
		}
		return l.dialThroughRelay(ctx, target)
	}
	for name, dial := range map[string]dialFunc{"direct": l.DialContext, "relay": relay} {
		client := http.Client{Transport: &http.Transport{DialContext: dial}}
		for _, address := range []string{h.Address(), h.Addresses()[1].String(), h.SecondAddress()} {
			response, err := client.Get("http://" + net.JoinHostPort(address, "8080"))
			check(t, err)
			body, err := io.ReadAll(response.Body)
			check(t, errors.Join(err, response.Body.Close()))
			equal(t, name+" "+address, string(body), "hello")
		}
		if _, err := dial(t.Context(), "tcp", h.Address()+":8081"); err == nil || !strings.Contains(err.Error(), "refused") {
			t.Errorf("%s: a closed port: got %v", name, err)
		}
	}
}

func TestLabIPv6Only(t *testing.T) {
	l := start(t, Topology{Family: IPv6, Hosts: Hosts("master2", "worker1")})
	h := l.Host("master2")
	equal(t, "IPv4 addresses", sh(t, h, `ip -4 -o address show scope global`), "")
	equal(t, "the default route", sh(t, h, `ip -6 route show default | cut -d' ' -f3`), "fd00:213::1")
	equal(t, "the other host", reaches(t, h, l.Host("worker1").Address()), true)
}

func TestLabCloudInit(t *testing.T) {
	l := start(t, Topology{Hosts: []HostSpec{{Name: "worker1", CloudInit: true}}})
	h := l.Host("worker1")
	check(t, h.BootWithUserData(t.Context(), []byte("#cloud-config\nruncmd: ['echo ran >/root/note']\n")))
	check(t, tool.Wait(t.Context(), "cloud-init", 3*time.Minute, func(ctx context.Context) error {
		if note, err := h.ReadFile(ctx, "/root/note"); string(note) != "ran\n" {
			return errors.Join(fmt.Errorf("the note is %q", note), err)
		}
		return nil
	}))
}
