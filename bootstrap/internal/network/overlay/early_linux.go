package overlay

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
)

const (
	// apiServiceVar is set by the kubelet in every pod, to the address of the Service kubernetes.
	apiServiceVar = "KUBERNETES_PORT_443_TCP_ADDR"
	// earlyPeriod is the time that kube-proxy is given to write its first rules.
	earlyPeriod = 2 * time.Minute
	// earlyInterval is half of TCP's shortest pause between two tries.
	earlyInterval = 500 * time.Millisecond
)

// earlyDials matches the connections to a Service's address that have had no answer, and that no rule
// has sent on to an endpoint.
type earlyDials struct{ service net.IP }

// MatchConntrackFlow implements netlink.CustomConntrackFilter.
func (e earlyDials) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	tcp, ok := flow.ProtoInfo.(*netlink.ProtoInfoTCP)
	return ok && tcp.State == nl.TCP_CONNTRACK_SYN_SENT && flow.Forward.DstIP.Equal(e.service) && flow.Reverse.SrcIP.Equal(e.service)
}

// justBooted reports whether no earlier pod of ours has set this node up since it booted.
func justBooted() bool {
	_, errV4 := net.InterfaceByName("flannel.1")
	_, errV6 := net.InterfaceByName("flannel-v6.1")
	return errV4 != nil && errV6 != nil
}

// freeEarlyDials helps pods that dial the API's Service before kube-proxy has written its rules, as CoreDNS
// does on a new or rebooted node. The kernel decides on NAT at a connection's first packet, so such a dial
// would hang for its whole timeout of 30 s. Once the kernel has forgotten it, its next try meets the rules.
func freeEarlyDials(ctx context.Context, service net.IP, log *slog.Logger) {
	family := netlink.InetFamily(netlink.FAMILY_V6)
	if service.To4() != nil {
		family = netlink.FAMILY_V4
	}
	ctx, cancel := context.WithTimeout(ctx, earlyPeriod)
	defer cancel()
	ticker := time.NewTicker(earlyInterval)
	defer ticker.Stop()
	for {
		last := serviceAnswers(ctx, service)
		_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, earlyDials{service})
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			log.Warn("pods that started before kube-proxy may take 30 s to reach the API", "error", err)
			return
		}
		if last {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// serviceAnswers reports whether kube-proxy has written its rules. Listing the kernel's connections is costly, and needless after that.
func serviceAnswers(ctx context.Context, service net.IP) bool {
	conn, err := (&net.Dialer{Timeout: earlyInterval / 2}).DialContext(ctx, "tcp", net.JoinHostPort(service.String(), "443"))
	return err == nil && conn.Close() == nil
}
