package lab

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// Host is one machine of a lab. It is a container, or a virtual machine that runs in one.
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
	return h.awaitBoot(ctx, "")
}

// PowerOff kills every process of the host at once. Its disk stays, but a virtual machine loses what
// it had not written there yet.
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
	return h.Reboot(ctx)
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
