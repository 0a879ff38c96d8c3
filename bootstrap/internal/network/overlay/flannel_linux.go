package overlay

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"

	"github.com/flannel-io/flannel/pkg/backend"
	"github.com/flannel-io/flannel/pkg/backend/vxlan"
	"github.com/flannel-io/flannel/pkg/subnet"

	"example.com/bootstrap/bootstrap/fault"
)

const (
	// flannelOverhead is what flannel takes off the MTU that it is given, in either family.
	flannelOverhead = 50
	vxlanPort       = 8472
)

// flannelConfig is flannel's net-conf.json.
type flannelConfig struct {
	EnableIPv4, EnableIPv6 bool
	Network                netip.Prefix `json:",omitzero"`
	IPv6Network            netip.Prefix `json:",omitzero"`
	Backend                struct {
		Type      string
		Port, MTU int
	}
}

func newFlannelConfig(subnets []netip.Prefix, podMTU int) flannelConfig {
	var c flannelConfig
	c.Backend.Type, c.Backend.Port, c.Backend.MTU = "vxlan", vxlanPort, podMTU+flannelOverhead
	for _, s := range subnets {
		if s.Addr().Is4() {
			c.EnableIPv4, c.Network = true, s
		} else {
			c.EnableIPv6, c.IPv6Network = true, s
		}
	}
	return c
}

// startFlannel makes the tunnel devices and announces this node to the others. The node must have
// its subnets. Running the result keeps the routes to the other nodes.
func startFlannel(ctx context.Context, manager *leases, subnets []netip.Prefix, up uplink, log *slog.Logger) (backend.Network, error) {
	text, err := json.Marshal(newFlannelConfig(subnets, up.podMTU()))
	if err != nil {
		return nil, err
	}
	if manager.config, err = subnet.ParseConfig(string(text)); err != nil {
		return nil, fmt.Errorf("start flannel: %w", err)
	}
	tunnels, err := vxlan.New(guardEnds(manager, kernelEnds(), log), &backend.ExternalInterface{
		Iface: &up.Interface, IfaceName: up.Name,
		IfaceAddr: up.v4.AsSlice(), ExtAddr: up.v4.AsSlice(),
		IfaceV6Addr: up.v6.AsSlice(), ExtV6Addr: up.v6.AsSlice(),
	})
	if err != nil {
		return nil, fmt.Errorf("start flannel: %w", err)
	}
	var unused sync.WaitGroup // only other backends start anything on it
	network, err := tunnels.RegisterNetwork(ctx, &unused, manager.config)
	if err != nil {
		return nil, fault.WithHint(fmt.Errorf("set up VXLAN on %s: %w", up.Name, err),
			"the kernel needs its vxlan module, and UDP port %d must be free", vxlanPort)
	}
	if err := manager.markAvailable(ctx); err != nil {
		return nil, fmt.Errorf("mark the node's network available: %w", err)
	}
	return network, nil
}
