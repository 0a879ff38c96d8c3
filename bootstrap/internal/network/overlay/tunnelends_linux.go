package overlay

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"

	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// tunnelEnd is an entry of the kernel's forwarding table: frames for the MAC address go to the host's address.
type tunnelEnd struct {
	mac  string
	host netip.Addr
}

// takes reports whether writing e would replace other.
func (e tunnelEnd) takes(other tunnelEnd) bool {
	return e.mac == other.mac && e.host.Is4() == other.host.Is4() && e.host != other.host
}

// announcement is what one Node says of its tunnels.
type announcement struct {
	lease lease.Lease
	ends  []tunnelEnd
}

func newAnnouncement(l lease.Lease) announcement {
	a := announcement{lease: l}
	add := func(data json.RawMessage, host net.IP) {
		address, _ := netip.AddrFromSlice(host)
		// Flannel refuses what has no MAC address.
		if mac, err := net.ParseMAC(tunnelMAC(data)); err == nil {
			a.ends = append(a.ends, tunnelEnd{mac.String(), address.Unmap()})
		}
	}
	if l.EnableIPv4 {
		add(l.Attrs.BackendData, l.Attrs.PublicIP.ToIP())
	}
	if l.EnableIPv6 {
		add(l.Attrs.BackendV6Data, l.Attrs.PublicIPv6.ToIP())
	}
	return a
}

func (a announcement) takes(ends []tunnelEnd) bool {
	return slices.ContainsFunc(a.ends, func(e tunnelEnd) bool { return slices.ContainsFunc(ends, e.takes) })
}

// endGuard keeps a Node that announces another's MAC address from getting that one's traffic. An admission policy
// can't, since it sees one Node at a time. The first to announce an address keeps it.
type endGuard struct {
	subnet.Manager
	log *slog.Logger
	// inherited are the entries that the kernel had at the start. They count as first.
	inherited []tunnelEnd
	// passed and held are keyed by the Nodes' subnets.
	passed, held map[string]announcement
}

func guardEnds(manager subnet.Manager, inherited []tunnelEnd, log *slog.Logger) *endGuard {
	return &endGuard{manager, log, inherited, map[string]announcement{}, map[string]announcement{}}
}

// WatchLeases implements subnet.Manager.
func (g *endGuard) WatchLeases(ctx context.Context, receiver chan []lease.LeaseWatchResult) error {
	results := make(chan []lease.LeaseWatchResult)
	go func() {
		defer close(receiver)
		for batch := range results {
			var events []lease.Event
			for _, result := range batch {
				for _, event := range result.Events {
					events = append(events, g.filter(event)...)
				}
			}
			if len(events) > 0 {
				receiver <- []lease.LeaseWatchResult{{Events: events}}
			}
		}
	}()
	return g.Manager.WatchLeases(ctx, results)
}

// filter returns what flannel is to act on. An announcement that is held back follows once its rival has gone.
func (g *endGuard) filter(event lease.Event) (events []lease.Event) {
	key := subnetsOf(event.Lease)
	delete(g.held, key)
	if event.Type == lease.EventAdded {
		g.held[key] = newAnnouncement(event.Lease)
	} else if last, ok := g.passed[key]; ok {
		delete(g.passed, key)
		events = append(events, lease.Event{Type: lease.EventRemoved, Lease: last.lease})
	}
	for waiting, a := range g.held {
		if rival := g.rivalOf(waiting, a); rival == "" {
			delete(g.held, waiting)
			g.passed[waiting] = a
			events = append(events, lease.Event{Type: lease.EventAdded, Lease: a.lease})
		} else if waiting == key {
			g.log.Error("a node announces the MAC address of another's tunnel, and is ignored", "subnets", key, "other", rival)
		}
	}
	return events
}

// rivalOf returns the subnets of a Node that has a better right to one of a's MAC addresses, or "".
func (g *endGuard) rivalOf(key string, a announcement) string {
	for other, b := range g.passed {
		if other != key && a.takes(b.ends) && (a.takes(g.inherited) || !b.takes(g.inherited)) {
			return other
		}
	}
	return ""
}

func subnetsOf(l lease.Lease) (text string) {
	if l.EnableIPv4 {
		text = l.Subnet.String() + " "
	}
	if l.EnableIPv6 {
		text += l.IPv6Subnet.String()
	}
	return text
}

// kernelEnds returns the entries that an earlier process has written.
func kernelEnds() (ends []tunnelEnd) {
	for _, name := range []string{"flannel.1", "flannel-v6.1"} {
		link, err := netlink.LinkByName(name)
		if err != nil {
			continue
		}
		entries, _ := netlink.NeighList(link.Attrs().Index, unix.AF_BRIDGE) // Without them, the order of the Nodes decides.
		for _, entry := range entries {
			if host, ok := netip.AddrFromSlice(entry.IP); ok {
				ends = append(ends, tunnelEnd{entry.HardwareAddr.String(), host.Unmap()})
			}
		}
	}
	return ends
}

// checkTunnels fails if a tunnel sends from another address than the node's, which the other nodes would refuse.
// When flannel makes a deleted device again, it takes the interface's first address. A restart corrects that.
func (u uplink) checkTunnels() error {
	for name, want := range map[string]netip.Addr{"flannel.1": u.v4, "flannel-v6.1": u.v6} {
		link, _ := netlink.LinkByName(name) // Flannel sees to one that is missing.
		if tunnel, ok := link.(*netlink.Vxlan); ok && want.IsValid() && tunnel.SrcAddr != nil && !tunnel.SrcAddr.Equal(want.AsSlice()) {
			return fmt.Errorf("%s sends from %s, and not from the node's address %s", name, tunnel.SrcAddr, want)
		}
	}
	return nil
}
