package lab

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"example.com/bootstrap/e2e/lab/internal/tool"
	"example.com/bootstrap/e2e/lab/parts"
)

// Host is one machine of a lab.
type Host struct {
	HostSpec
	lab *Lab
}

func (h *Host) container() string { return label + "-" + h.Name }

// Address returns the address to declare for the host: IPv4 unless the lab is IPv6-only.
func (h *Host) Address() string { return h.Addresses()[0].String() }

// Addresses returns the host's addresses on the first network, IPv4 first.
func (h *Host) Addresses() []netip.Addr {
	return firstNetwork.addresses(h.lab.Topology().Family, h.number())
}

// SecondAddress is Address on the second network, for a host that is on it.
func (h *Host) SecondAddress() string {
	return secondNetwork.addresses(h.lab.Topology().Family, h.number())[0].String()
}

// Running reports whether the host is powered on.
func (h *Host) Running(ctx context.Context) (bool, error) {
	state, err := h.lab.engine.state(ctx, h.container())
	return state == "running", err
}

// PowerOn boots the host, unless it is on, and returns when its container runtime answers.
func (h *Host) PowerOn(ctx context.Context) error {
	state, err := h.lab.engine.state(ctx, h.container())
	if err == nil && state == "" {
		err = h.create(ctx)
	}
	if err == nil && state != "running" {
		h.lab.log.printf("starting %s (%s, %s)", h.Name, h.Address(), h.Kind)
		err = h.lab.engine.run(ctx, "start", h.container())
	}
	if err != nil {
		return fmt.Errorf("power on %s: %w", h.Name, err)
	}
	return h.awaitBoot(ctx)
}

// awaitScript waits for a unit's first start to end. It doesn't mind a unit that fails or is gone,
// since a scenario may have broken it on purpose.
const awaitScript = `until systemctl is-active --quiet basic.target 2>/dev/null; do sleep 0.2; done
while [ -n "$(systemctl list-jobs --no-legend dbus.service containerd.service docker.service)" ]; do sleep 0.2; done`

func (h *Host) awaitBoot(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	if _, err := h.Sh(bounded, awaitScript); err != nil {
		return fmt.Errorf("boot %s: %w\nits console:\n%s", h.Name, err, tool.Tail(h.console(ctx)))
	}
	return nil
}

func (h *Host) console(ctx context.Context) string {
	out, err := tool.Output(h.lab.engine.command(ctx, "logs", h.container()))
	if err != nil {
		return err.Error()
	}
	return out
}

// PowerOff kills every process of the host at once. Its disk stays.
func (h *Host) PowerOff(ctx context.Context) error {
	if running, err := h.Running(ctx); err != nil || !running {
		return err
	}
	h.lab.log.printf("powering off %s", h.Name)
	if err := h.lab.engine.run(ctx, "kill", h.container()); err != nil {
		return err
	}
	return h.lab.engine.run(ctx, "wait", h.container())
}

// Favour lets the host have the machine's cores before the others, as if it had its own.
func (h *Host) Favour(ctx context.Context) error {
	return h.lab.engine.run(ctx, "update", "--cpu-shares", "65536", h.container())
}

// Wipe replaces the host by a new, empty one with the same name and addresses, and boots it.
func (h *Host) Wipe(ctx context.Context) error {
	state, err := h.lab.engine.state(ctx, h.container())
	if err == nil && state != "" {
		h.lab.log.printf("wiping %s", h.Name)
		err = h.lab.engine.run(ctx, "rm", "--force", "--volumes", h.container())
	}
	if err != nil {
		return err
	}
	return h.PowerOn(ctx)
}

func (h *Host) create(ctx context.Context) error {
	l, t := h.lab, h.lab.Topology()
	image, err := l.hostImage(ctx, h.CloudInit)
	if err != nil {
		return err
	}
	if err := l.ensureNetwork(ctx, firstNetwork); err != nil {
		return err
	}
	args := []string{
		"create", "--name", h.container(), "--hostname", h.Name, "--label", label, "--tty",
		// This is --privileged for a machine that lacks CAP_SYS_RESOURCE, less the real devices.
		"--cap-add", "ALL", "--cap-drop", "SYS_RESOURCE", "--device-cgroup-rule", "a *:* rwm",
		"--security-opt", "seccomp=" + l.path("seccomp.json"), "--security-opt", "apparmor=unconfined",
		"--security-opt", "systempaths=unconfined", "--security-opt", "label=disable", "--cgroupns", "private",
		"--tmpfs", "/run:exec,mode=755", "--tmpfs", "/tmp:exec,mode=1777", "--volume", "/var",
		"--volume", l.path("share") + ":" + ShareDir + ":ro",
		"--network", firstNetwork.name(), "--network-alias", h.Name, "--dns-search", ".",
		"--env", "LAB_KIND=" + string(h.Kind), "--env", "LAB_FAMILY=" + string(t.Family),
		"--env", "LAB_GATEWAY4=" + firstNetwork.ipv4(gatewayNumber).String(),
		"--env", "LAB_GATEWAY6=" + firstNetwork.ipv6(gatewayNumber).String(),
	}
	args = append(args, addressFlags(firstNetwork, t.Family, h.number())...)
	if h.Kind != NoRuntime && !h.DebianContainerd {
		dir, err := l.shareContainerd(ctx)
		if err != nil {
			return err
		}
		args = append(args, "--env", "LAB_CONTAINERD="+dir)
	}
	if !t.Online {
		// Docker's resolver then asks the host itself for other names, and is refused at once.
		args = append(args, "--dns", "127.0.0.1")
	}
	for dir, size := range h.Tmpfs {
		args = append(args, "--tmpfs", fmt.Sprintf("%s:exec,mode=755,size=%d", dir, size))
	}
	if err := l.engine.run(ctx, append(args, image, "/bin/bash", ShareDir+"/boot")...); err != nil {
		return err
	}
	if !h.SecondNetwork {
		return nil
	}
	return l.connectSecond(ctx, h.container(), h.number())
}

// shareContainerd returns the directory in which hosts find the programs of containerd 2.
func (l *Lab) shareContainerd(ctx context.Context) (string, error) {
	const name = "containerd-" + parts.ContainerdVersion
	dir, err := l.Parts.Containerd(ctx)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(l.path("share", name), 0o755); err != nil {
		return "", err
	}
	for _, program := range parts.ContainerdPrograms() {
		if _, err := l.Share(filepath.Join(dir, program), name+"/"+program); err != nil {
			return "", err
		}
	}
	return ShareDir + "/" + name, nil
}

func (l *Lab) ensureNetwork(ctx context.Context, n network) error {
	defer l.exclusive(n.name())()
	return l.engine.ensureNetwork(ctx, n, l.Topology())
}

func (l *Lab) connectSecond(ctx context.Context, container string, number int) error {
	if err := l.ensureNetwork(ctx, secondNetwork); err != nil {
		return err
	}
	args := append([]string{"network", "connect"}, addressFlags(secondNetwork, l.Topology().Family, number)...)
	return l.engine.run(ctx, append(args, secondNetwork.name(), container)...)
}

// hostImage returns the name of the hosts' image, which it puts in the engine if need be.
func (l *Lab) hostImage(ctx context.Context, cloudInit bool) (string, error) {
	defer l.exclusive("host image")()
	var extra []string
	if cloudInit {
		extra = []string{"cloud-init"}
	}
	rootfs, err := l.Parts.RootFS(ctx, extra...)
	if err != nil {
		return "", err
	}
	image := label + "-host:" + parts.Key(rootfs)
	if ids, err := l.engine.words(ctx, "image", "ls", "--quiet", image); err != nil || len(ids) > 0 {
		return image, err
	}
	l.log.printf("importing the host image")
	return image, l.engine.run(ctx, "import", "--change", "LABEL "+label+"=host", rootfs, image)
}

// BootWithUserData restarts a CloudInit host as a new instance with that user data. It does not wait
// for cloud-init; `cloud-init status --wait` does.
func (h *Host) BootWithUserData(ctx context.Context, userData []byte) error {
	if !h.CloudInit {
		return fmt.Errorf("%s has no cloud-init: its HostSpec does not ask for it", h.Name)
	}
	const seed = "/var/lib/cloud/seed/nocloud/"
	if err := h.WriteFile(ctx, seed+"user-data", userData, 0o600); err != nil {
		return err
	}
	metaData := fmt.Appendf(nil, "instance-id: %s-%d\n", h.Name, time.Now().UnixNano())
	if err := h.WriteFile(ctx, seed+"meta-data", metaData, 0o600); err != nil {
		return err
	}
	if err := h.PowerOff(ctx); err != nil {
		return err
	}
	return h.PowerOn(ctx)
}

// Partition drops all packets between the host and peers, or all other hosts if none is given, until
// Heal or a power cycle. Calls add up. The test process can still reach the host.
func (h *Host) Partition(ctx context.Context, peers ...*Host) error {
	if len(peers) == 0 {
		peers = h.lab.Hosts()
	}
	var rules strings.Builder
	rules.WriteString(`table inet lab_partition {
	chain in { type filter hook prerouting priority -500; }
	chain out { type filter hook postrouting priority 500; }
}
`)
	for _, peer := range peers {
		if peer.Name == h.Name {
			continue
		}
		for _, n := range []network{firstNetwork, secondNetwork} {
			for family, address := range map[string]netip.Addr{"ip": n.ipv4(peer.number()), "ip6": n.ipv6(peer.number())} {
				fmt.Fprintf(&rules, "add rule inet lab_partition in %s saddr %s drop\n", family, address)
				fmt.Fprintf(&rules, "add rule inet lab_partition out %s daddr %s drop\n", family, address)
			}
		}
	}
	h.lab.log.printf("partitioning %s", h.Name)
	_, err := h.output(ctx, Cmd{Args: []string{"nft", "--file", "-"}, Stdin: strings.NewReader(rules.String())})
	return err
}

// Heal undoes every Partition that was called on this host.
func (h *Host) Heal(ctx context.Context) error {
	h.lab.log.printf("healing %s", h.Name)
	_, err := h.Run(ctx, "nft", "add table inet lab_partition; delete table inet lab_partition")
	return err
}
