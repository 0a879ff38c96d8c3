package vip

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/host"
)

// find returns the link on the address's subnet. Routes are many, so they are read again only after a while.
func (l *Link) find(address netip.Addr) (netlink.Link, error) {
	const rereadAfter = 10 * time.Second
	l.mu.Lock()
	defer l.mu.Unlock()
	if age := time.Since(l.readAt); address != l.address || age > rereadAfter || l.err != nil && age > time.Second {
		l.name, l.err = host.LinkOnSubnet(address)
		l.address, l.readAt = address, time.Now()
	}
	if l.err != nil {
		return nil, l.err
	}
	link, err := netlink.LinkByName(l.name)
	switch {
	case err != nil:
		return nil, fmt.Errorf("inspect %s: %w", l.name, err)
	case link.Attrs().EncapType != "ether" || link.Attrs().RawFlags&unix.IFF_NOARP != 0:
		return nil, fault.New(fmt.Sprintf("%s is reached through %s, which is not an Ethernet interface with ARP", address, l.name),
			"use a load balancer on this network, and name it in kubernetes.endpoint")
	case link.Attrs().RawFlags&unix.IFF_LOWER_UP == 0:
		return nil, fault.New(l.name+" has no carrier", "check the host's network connection")
	}
	return link, nil
}

// neighbours opens a socket on the link that find returns, and names that link.
func (l *Link) neighbours(address netip.Addr) (n *neighbours, name string, err error) {
	link, err := l.find(address)
	if err != nil {
		return nil, "", err
	}
	n, err = openNeighbours(link, address)
	return n, link.Attrs().Name, err
}

// Usable returns why the host can't have the address, or nil.
func (l *Link) Usable(address netip.Addr) error {
	_, err := l.find(address)
	return err
}

func (l *Link) probe(ctx context.Context, address netip.Addr, within time.Duration) error {
	if host.HasAddress(address) {
		return inUse(address, "this host has it as an address of its own")
	}
	// The agent's last run has left it here, and a second interface on this subnet would answer for it.
	if _, virtual, err := host.Addresses(); err != nil || virtual[address] != 0 {
		return err
	}
	n, name, err := l.neighbours(address)
	if err != nil {
		return err
	}
	defer n.close()
	owner, err := n.owner(ctx, address, within)
	if err != nil {
		return fmt.Errorf("ask on %s who has %s: %w", name, address, err)
	} else if owner != nil {
		return inUse(address, fmt.Sprintf("the host with the MAC address %s answers for it on %s", owner, name))
	}
	return nil
}

// lone returns the address as a subnet of its own, so that it brings no route with it.
func lone(address netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: netlink.NewIPNet(address.AsSlice())}
}

// Hold adds the address, or extends its lifetime. It is deprecated from the start, so that no outgoing connection takes
// it as its source. That is also how package host tells it from the host's own addresses.
func (l *Link) Hold(address netip.Addr, lifetime time.Duration) error {
	link, err := l.find(address)
	if err != nil {
		return err
	}
	a := lone(address)
	if a.ValidLft = int(lifetime.Seconds()); address.Is6() {
		// Probe has done the duplicate address detection, which takes the kernel a second.
		a.Flags = unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE
	}
	if err := netlink.AddrReplace(link, a); err != nil {
		return fmt.Errorf("add %s to %s: %w", address, link.Attrs().Name, err)
	}
	return nil
}

// Announce tells the neighbours that this host has the address.
func (l *Link) Announce(address netip.Addr) error {
	n, name, err := l.neighbours(address)
	if err != nil {
		return err
	}
	defer n.close()
	for _, f := range announcements(n.own, address) {
		if err := n.send(f); err != nil {
			return fmt.Errorf("announce %s on %s: %w", address, name, err)
		}
	}
	return nil
}

// Drop removes the address from whichever link has it, unless somebody else has put it there.
func (*Link) Drop(address netip.Addr) error {
	_, index, err := host.Addresses()
	if err != nil || index[address] == 0 {
		return err
	}
	err = netlink.AddrDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index[address]}}, lone(address))
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove %s: %w", address, err)
	}
	return nil
}
