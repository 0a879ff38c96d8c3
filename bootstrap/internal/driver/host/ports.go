package host

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"example.com/bootstrap/bootstrap/internal/spec"
)

type port struct {
	number int
	// protocol is "tcp" or "udp".
	protocol string
	// program listens on the port. It is empty for the kernel and for what is only opened.
	program string
	// public says that other hosts connect.
	public bool
	// last ends a range.
	last int
}

func (p port) String() string { return p.span("-") + "/" + p.protocol }

func (p port) span(separator string) string {
	if p.last != 0 {
		return fmt.Sprint(p.number, separator, p.last)
	}
	return fmt.Sprint(p.number)
}

const vxlanPort = 8472

func ports(n Needs) []port {
	var all []port
	tcp := func(program string, public bool, numbers ...int) {
		for _, number := range numbers {
			all = append(all, port{number: number, protocol: "tcp", program: program, public: public})
		}
	}
	if n.etcdMember() {
		tcp("etcd", !n.Adopted, spec.EtcdClientPort, spec.EtcdPeerPort)
	}
	if n.Role != spec.Worker {
		tcp("bootstrap", true, spec.AgentPort)
	}
	if n.Role == spec.Master {
		tcp("kube-apiserver", true, spec.APIServerPort)
		tcp("kube-controller-manager", false, 10257)
		tcp("kube-scheduler", false, 10259)
	}
	if !n.node() {
		return all
	}
	tcp("bootstrap", false, spec.ProxyPort)
	tcp("kubelet", true, 10250)
	tcp("kubelet", false, 10248)
	tcp("kube-proxy", true, 10256)
	tcp("kube-proxy", false, 10249)
	switch n.Cluster.Network.Plugin {
	case spec.Flannel:
		all = append(all, port{number: vxlanPort, protocol: "udp", public: true})
	case spec.Calico:
		tcp("", true, 179, 5473)
		all = append(all, port{number: 4789, protocol: "udp", public: true})
	}
	return append(all,
		port{number: 30000, last: 32767, protocol: "tcp", public: true},
		port{number: 30000, last: 32767, protocol: "udp", public: true})
}

func publicPorts(n Needs) []port {
	return slices.DeleteFunc(ports(n), func(p port) bool { return !p.public })
}

// listeners maps each TCP port that is listened on to its socket, as /proc/PID/fd names it.
func (h *Host) listeners() map[int]string {
	sockets := map[int]string{}
	for line := range strings.Lines(h.read("/proc/net/tcp") + h.read("/proc/net/tcp6")) {
		const listening = "0A"
		field := strings.Fields(line)
		if len(field) < 10 || field[3] != listening {
			continue
		}
		var number int
		if _, err := fmt.Sscanf(field[1][strings.LastIndex(field[1], ":")+1:], "%X", &number); err == nil {
			sockets[number] = "socket:[" + field[9] + "]"
		}
	}
	return sockets
}

// socketOwners maps every open socket to the id of a process that holds it.
func (h *Host) socketOwners() map[string]string {
	owners := map[string]string{}
	for _, fd := range h.glob("/proc/[0-9]*/fd/*") {
		if target, _ := os.Readlink(h.path(fd)); strings.HasPrefix(target, "socket:") {
			owners[target] = path.Base(path.Dir(path.Dir(fd)))
		}
	}
	return owners
}

func (h *Host) checkPorts(n Needs, r *report) {
	sockets := h.listeners()
	var owners map[string]string
	for _, p := range ports(n) {
		socket, taken := sockets[p.number]
		if !taken || p.program == "" {
			continue
		}
		if owners == nil {
			owners = h.socketOwners()
		}
		pid := owners[socket]
		name := h.value("/proc/" + pid + "/comm")
		// The kernel keeps 15 characters of a command's name.
		expected := name == p.program[:min(len(p.program), 15)]
		if ours := n.Joined || n.Resumed; expected && (ours || p.program == "bootstrap") || ours && name == "" || pid == strconv.Itoa(os.Getpid()) {
			continue
		}
		holder := "another process"
		if name != "" {
			holder = fmt.Sprintf("%s (pid %s)", name, pid)
		}
		r.add(severe(!n.Joined), "ports", fmt.Sprintf("port %s, which %s needs, is taken by %s", p, p.program, holder),
			"stop and disable what holds it; if that is left from an earlier cluster, reset the host")
	}
}
