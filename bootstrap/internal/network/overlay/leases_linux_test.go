package overlay

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/lease"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

func TestANodeAnnouncesItselfAsFlannelDoes(t *testing.T) {
	const (
		head = `{"metadata":{"annotations":{`
		mac4 = `"flannel.alpha.coreos.com/backend-data":"{\"VNI\":1,\"VtepMAC\":\"02:00:00:00:00:04\"}",`
		kind = `"flannel.alpha.coreos.com/backend-type":"vxlan",`
		mac6 = `"flannel.alpha.coreos.com/backend-v6-data":"{\"VNI\":1,\"VtepMAC\":\"02:00:00:00:00:06\"}",`
		ours = `"flannel.alpha.coreos.com/kube-subnet-manager":"true",`
	)
	attrs := &lease.LeaseAttrs{
		BackendType: "vxlan", PublicIP: ip.MustParseIP4("10.0.0.1"), PublicIPv6: ip.FromIP6(net.ParseIP("2001:db8::1")),
		BackendData: []byte(`{"VNI":1,"VtepMAC":"02:00:00:00:00:04"}`), BackendV6Data: []byte(`{"VNI":1,"VtepMAC":"02:00:00:00:00:06"}`),
	}
	for _, c := range []struct {
		families                  families
		overwrite, subnets, patch string
	}{
		{families{v4: true}, "", "10.244.3.0/24 ", head + mac4 + kind + ours + `"flannel.alpha.coreos.com/public-ip":"10.0.0.1"}}}`},
		{families{v6: true}, "", "fd44:0:0:3::/64", head + kind + mac6 + ours + `"flannel.alpha.coreos.com/public-ipv6":"2001:db8::1"}}}`},
		{families{true, true}, "192.0.2.7", "10.244.3.0/24 fd44:0:0:3::/64",
			head + mac4 + kind + mac6 + ours + `"flannel.alpha.coreos.com/public-ip":"192.0.2.7","flannel.alpha.coreos.com/public-ipv6":"2001:db8::1"}}}`},
		{families{v4: true}, "a name", "", ""},
	} {
		var patch string
		m := &leases{families: c.families, own: &corev1.Node{}, patchStatus: func(_ context.Context, _ string, text []byte) (*corev1.Node, error) {
			patch = string(text)
			return &corev1.Node{}, nil
		}}
		m.own.Spec.PodCIDRs = []string{"fd44:0:0:3::/64", "10.244.3.0/24"}
		m.own.Annotations = map[string]string{address4Key + overwriteSuffix: c.overwrite, tunnel6Key: string(attrs.BackendV6Data)}
		own, err := m.AcquireLease(t.Context(), attrs)
		if patch != c.patch || (err != nil) != (c.patch == "") || err == nil && subnetsOf(*own) != c.subnets {
			t.Errorf("%+v: patched %s, and got %+v, %v", c, patch, own, err)
		}
		// The first has been announced only now.
		if v4, v6 := m.GetStoredMacAddresses(t.Context()); (v4 == "02:00:00:00:00:04") != strings.Contains(c.patch, mac4) || v6 != "02:00:00:00:00:06" {
			t.Errorf("the stored MAC addresses are %q and %q", v4, v6)
		}
	}
}

func TestFlannelHearsOnlyOfChangedTunnels(t *testing.T) {
	node := func(name, subnet, address string) *corev1.Node {
		return &corev1.Node{Spec: corev1.NodeSpec{PodCIDRs: []string{subnet}}, ObjectMeta: metav1.ObjectMeta{
			Name: name, ResourceVersion: "1", Annotations: map[string]string{managedKey: "true", address4Key: address},
		}}
	}
	changes := watch.NewFakeWithChanSize(10, false)
	nodes, err := watchNodes(plainSource{&cache.ListWatch{
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
			return &corev1.NodeList{Items: []corev1.Node{*node("a", "10.244.1.0/24", "10.0.0.1"), *node("b", "10.244.2.0/24", "")}}, nil
		},
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return changes, nil },
	}}, families{v4: true})
	if err != nil {
		t.Fatal(err)
	}
	go nodes.RunWithContext(t.Context())
	results := make(chan []lease.LeaseWatchResult)
	go func() { _ = (&leases{nodes: nodes}).WatchLeases(t.Context(), results) }()
	for _, step := range []struct {
		change func()
		want   []string
	}{
		{func() {}, []string{"+10.244.1.0/24 10.0.0.1"}},
		{func() {
			changes.Modify(node("a", "10.244.1.0/24", "10.0.0.1"))
			changes.Modify(node("b", "10.244.2.0/24", "::1"))
			changes.Modify(node("b", "10.244.2.0/24", "10.0.0.2"))
		}, []string{"+10.244.2.0/24 10.0.0.2"}},
		{func() { changes.Modify(node("a", "10.244.1.0/24", "10.0.0.9")) }, []string{"+10.244.1.0/24 10.0.0.9"}},
		{func() { changes.Modify(node("a", "10.244.7.0/24", "10.0.0.9")) }, []string{"-10.244.1.0/24 10.0.0.9", "+10.244.7.0/24 10.0.0.9"}},
		{func() { changes.Delete(node("b", "10.244.2.0/24", "10.0.0.2")) }, []string{"-10.244.2.0/24 10.0.0.2"}},
	} {
		step.change()
		var got []string
		for _, e := range (<-results)[0].Events {
			got = append(got, fmt.Sprint(map[lease.EventType]string{lease.EventAdded: "+", lease.EventRemoved: "-"}[e.Type], e.Lease.Subnet.String(), " ", e.Lease.Attrs.PublicIP.String()))
		}
		if !slices.Equal(got, step.want) {
			t.Fatalf("got %q, want %q", got, step.want)
		}
	}
}
