package overlay

import (
	"encoding/json"
	"net/netip"

	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/lease"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// These annotations are flannel's own, so that tools which know flannel read the nodes.
const (
	annotationPrefix = "flannel.alpha.coreos.com/"
	managedKey       = annotationPrefix + "kube-subnet-manager"
	backendTypeKey   = annotationPrefix + "backend-type"
	tunnel4Key       = annotationPrefix + "backend-data"
	tunnel6Key       = annotationPrefix + "backend-v6-data"
	address4Key      = annotationPrefix + "public-ip"
	address6Key      = annotationPrefix + "public-ipv6"
	// overwriteSuffix makes the key under which an administrator gives the address of a node behind NAT.
	overwriteSuffix = "-overwrite"
)

// families says which of them the pod network has.
type families struct{ v4, v6 bool }

func familiesOf(subnets []netip.Prefix) (f families) {
	for _, s := range subnets {
		f.v4, f.v6 = f.v4 || s.Addr().Is4(), f.v6 || s.Addr().Is6()
	}
	return f
}

// nodeFacts is all that is kept of a Node.
type nodeFacts struct {
	metav1.ObjectMeta
	// addresses are those between which its VXLAN packets can travel.
	addresses []netip.Addr
	// lease is nil until the node has announced its tunnels.
	lease *lease.Lease
}

// watchNodes returns the one watch of all Nodes, for the routes and for the fence. The caller runs it.
func watchNodes(source cache.ListerWatcher, f families) (cache.SharedInformer, error) {
	informer := cache.NewSharedInformer(source, &corev1.Node{}, 0)
	return informer, informer.SetTransform(f.reduceNode)
}

// reduceNode takes the InternalIPs, which a new node has before its network starts, and the tunnel ends that it
// announces. Those differ behind NAT, and in a family in which the kubelet knows no address.
func (f families) reduceNode(obj any) (any, error) {
	node, ok := obj.(*corev1.Node)
	if !ok {
		return obj, nil
	}
	texts := []string{node.Annotations[address4Key], node.Annotations[address6Key]}
	for _, a := range node.Status.Addresses {
		if a.Type == corev1.NodeInternalIP {
			texts = append(texts, a.Address)
		}
	}
	facts := &nodeFacts{ObjectMeta: metav1.ObjectMeta{Name: node.Name, ResourceVersion: node.ResourceVersion}, lease: f.leaseOf(node.Spec.PodCIDRs, node.Annotations)}
	for _, text := range texts {
		if a, err := netip.ParseAddr(text); err == nil && !a.IsUnspecified() {
			facts.addresses = append(facts.addresses, a.Unmap())
		}
	}
	return facts, nil
}

// leaseOf returns nil unless a Node has a subnet and a tunnel end in each family.
func (f families) leaseOf(podCIDRs []string, annotations map[string]string) *lease.Lease {
	l := &lease.Lease{Attrs: lease.LeaseAttrs{BackendType: annotations[backendTypeKey]}}
	end4, _ := netip.ParseAddr(annotations[address4Key])
	end6, _ := netip.ParseAddr(annotations[address6Key])
	for _, text := range podCIDRs {
		switch p, _ := netip.ParsePrefix(text); {
		case f.v4 && p.Addr().Is4() && end4.Is4():
			l.EnableIPv4, l.Subnet = true, ip.IP4Net{IP: ip.FromIP(p.Addr().AsSlice()), PrefixLen: uint(p.Bits())}
			l.Attrs.PublicIP, l.Attrs.BackendData = ip.FromIP(end4.AsSlice()), json.RawMessage(annotations[tunnel4Key])
		case f.v6 && p.Addr().Is6() && end6.Is6() && !end6.Is4In6():
			l.EnableIPv6, l.IPv6Subnet = true, ip.IP6Net{IP: ip.FromIP6(p.Addr().AsSlice()), PrefixLen: uint(p.Bits())}
			l.Attrs.PublicIPv6, l.Attrs.BackendV6Data = ip.FromIP6(end6.AsSlice()), json.RawMessage(annotations[tunnel6Key])
		}
	}
	if annotations[managedKey] != "true" || (families{l.EnableIPv4, l.EnableIPv6}) != f {
		return nil
	}
	return l
}

// onNodes calls changed for each Node, and then for each change. A Node that does not exist has no facts.
func onNodes(nodes cache.SharedInformer, changed func(was, is *nodeFacts)) error {
	_, err := nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(is any) { changed(&nodeFacts{}, is.(*nodeFacts)) },
		UpdateFunc: func(was, is any) { changed(was.(*nodeFacts), is.(*nodeFacts)) },
		DeleteFunc: func(was any) {
			if missed, ok := was.(cache.DeletedFinalStateUnknown); ok {
				was = missed.Obj
			}
			changed(was.(*nodeFacts), &nodeFacts{})
		},
	})
	return err
}

// allAddresses returns the addresses of every Node.
func allAddresses(nodes cache.SharedInformer) (addresses []netip.Addr) {
	for _, node := range nodes.GetStore().List() {
		addresses = append(addresses, node.(*nodeFacts).addresses...)
	}
	return addresses
}
