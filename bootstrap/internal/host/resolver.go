package host

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"example.com/bootstrap/bootstrap/internal/plan"
)

const (
	hostResolver     = "/etc/resolv.conf"
	upstreamResolver = "/run/systemd/resolve/resolv.conf"
	resolverFile     = stateDir + "/resolv.conf"
)

// forPods returns a resolv.conf without the servers that a pod can't use, and counts both kinds.
// To CoreDNS a loopback server is CoreDNS itself: it sees the loop and exits.
func forPods(conf string) (text string, usable, dropped int) {
	var out strings.Builder
	for line := range strings.Lines(conf) {
		if field := strings.Fields(line); len(field) > 1 && field[0] == "nameserver" {
			addr, err := netip.ParseAddr(field[1])
			if err != nil || addr.IsLoopback() || addr.IsUnspecified() || addr.Is6() && addr.IsLinkLocalUnicast() {
				dropped++
				continue
			}
			usable++
		}
		out.WriteString(line)
	}
	return out.String(), usable, dropped
}

// resolver returns the file for the kubelet, with content only if it is ours to write.
func (h *Host) resolver(n Needs) (f file, upstream bool) {
	for _, path := range []string{hostResolver, upstreamResolver} {
		if _, usable, dropped := forPods(h.read(path)); usable > 0 && dropped == 0 {
			return file{path: path}, true
		}
	}
	for _, path := range []string{hostResolver, upstreamResolver} {
		if text, usable, _ := forPods(h.read(path)); usable > 0 {
			return file{resolverFile, []byte(header + text), 0o644}, true
		}
	}
	// CoreDNS needs some server to start. This one is no loop and no stranger: the host refuses or answers.
	return file{resolverFile, fmt.Appendf([]byte(header), "nameserver %s\n", n.Address), 0o644}, false
}

// Resolver returns the resolv.conf that the kubelet is to give pods, and the step that writes it
// where none of the host's will do. n.Address must be set.
func (h *Host) Resolver(n Needs) (path string, step plan.Step) {
	f, _ := h.resolver(n)
	return f.path, plan.Step{
		Name:   StepResolver,
		Change: "write " + resolverFile + ", a resolver file without loopback servers, for pods",
		Done:   func(context.Context) (bool, error) { return f.data == nil || h.has(f), nil },
		Do: func(context.Context) error {
			if f.data == nil {
				return nil
			}
			return h.write(f)
		},
	}
}

func (h *Host) checkResolver(n Needs, r *report) {
	if _, upstream := h.resolver(n); !upstream {
		r.warn("resolver", hostResolver+" names no server that a pod can reach, so pods may resolve only the cluster's own names",
			"add a nameserver that is not on loopback to "+hostResolver+", then run this command again")
	}
}
