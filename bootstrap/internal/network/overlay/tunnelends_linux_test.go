package overlay

import (
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"

	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/lease"
	corev1 "k8s.io/api/core/v1"
)

// An event is a sign, then a digit each for the node's subnet, MAC address and host: "+122" is subnet 1 at host 2.
func TestANodeKeepsItsTunnelEnd(t *testing.T) {
	for name, tc := range map[string]struct {
		inherited    []tunnelEnd
		events, want string
	}{
		"ordinary changes":            {nil, "+111 +222 +131 +134 -222", "+111 +222 +131 +134 -222"},
		"a later claim":               {nil, "+111 +222 +212", "+111 +222"},
		"by way of the same host":     {nil, "+111 +211 +212", "+111 +211"},
		"the claimant is deleted":     {nil, "+111 +222 +212 -212", "+111 +222 -222"},
		"the claim is corrected":      {nil, "+111 +212 +222", "+111 +222"},
		"the holder is deleted":       {nil, "+111 +212 -111", "+111 -111 +212"},
		"a host joins under new name": {nil, "+111 +211", "+111 +211"},
		"a restart lists the claimant first": {
			[]tunnelEnd{{"02:00:00:00:00:01", netip.MustParseAddr("192.0.2.1")}}, "+212 +111 +212", "+212 +111",
		},
		"the kernel's entry is stale": {[]tunnelEnd{{"02:00:00:00:00:01", netip.MustParseAddr("192.0.2.9")}}, "+111 +212", "+111"},
	} {
		guard := guardEnds(nil, tc.inherited, slog.New(slog.DiscardHandler))
		var got []string
		for text := range strings.FieldsSeq(tc.events) {
			l := lease.Lease{EnableIPv4: true, Subnet: ip.IP4Net{IP: ip.MustParseIP4("10.244." + text[1:2] + ".0"), PrefixLen: 24}}
			l.Attrs.BackendData = fmt.Appendf(nil, `{"VNI":1,"VtepMAC":"02-00-00-00-00-0%c"}`, text[2])
			l.Attrs.PublicIP, l.Attrs.BackendType = ip.MustParseIP4("192.0.2."+text[3:]), text[1:]
			for _, event := range guard.filter(lease.Event{Type: map[byte]lease.EventType{'+': lease.EventAdded, '-': lease.EventRemoved}[text[0]], Lease: l}) {
				got = append(got, map[lease.EventType]string{lease.EventAdded: "+", lease.EventRemoved: "-"}[event.Type]+event.Lease.Attrs.BackendType)
			}
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%s: flannel gets %v, want %s", name, got, tc.want)
		}
	}
}

func TestTheAddressesOfANode(t *testing.T) {
	node := new(corev1.Node)
	node.Annotations = map[string]string{address4Key: "0.0.0.0", address6Key: "2001:db8::1"}
	node.Status.Addresses = []corev1.NodeAddress{
		{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}, {Type: corev1.NodeExternalIP, Address: "198.51.100.1"}, {Type: corev1.NodeHostName, Address: "a"},
	}
	reduced, err := families{}.reduceNode(node)
	if got := fmt.Sprint(reduced.(*nodeFacts).addresses); err != nil || got != "[2001:db8::1 192.0.2.1]" {
		t.Errorf("got %s, %v", got, err)
	}
}
