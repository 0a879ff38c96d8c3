package overlay

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/tools/cache"
)

// patchBound is how long a Node's API may fail before the pod ends, and the kubelet starts it again.
const patchBound = 30 * time.Second

// leases is the part of subnet.Manager that flannel's VXLAN backend calls. flannel's own manager would watch and keep
// every Node whole a second time, and sleeps for a second before it routes anything.
type leases struct {
	subnet.Manager
	config   *subnet.Config
	families families
	// own is this node's Node, as it was when it had got its subnets, and then with what it has announced.
	own   *corev1.Node
	nodes cache.SharedInformer
	// patchStatus takes a strategic merge patch. The pod may write its Node only through the status.
	patchStatus func(ctx context.Context, name string, patch []byte) (*corev1.Node, error)
}

// GetNetworkConfig implements subnet.Manager.
func (m *leases) GetNetworkConfig(context.Context) (*subnet.Config, error) { return m.config, nil }

// GetStoredMacAddresses implements subnet.Manager. After a reboot, and when flannel makes a deleted tunnel
// again, the tunnels get the addresses that the other nodes know.
func (m *leases) GetStoredMacAddresses(context.Context) (v4, v6 string) {
	return tunnelMAC([]byte(m.own.Annotations[tunnel4Key])), tunnelMAC([]byte(m.own.Annotations[tunnel6Key]))
}

// tunnelMAC returns "" if data names none.
func tunnelMAC(data []byte) string {
	var backend struct{ VtepMAC string }
	_ = json.Unmarshal(data, &backend)
	return backend.VtepMAC
}

// AcquireLease implements subnet.Manager. It announces this node's tunnels.
func (m *leases) AcquireLease(ctx context.Context, attrs *lease.LeaseAttrs) (*lease.Lease, error) {
	announced := map[string]string{managedKey: "true", backendTypeKey: attrs.BackendType}
	if m.families.v4 {
		announced[tunnel4Key], announced[address4Key] = string(attrs.BackendData), cmp.Or(m.own.Annotations[address4Key+overwriteSuffix], attrs.PublicIP.String())
	}
	if m.families.v6 {
		announced[tunnel6Key], announced[address6Key] = string(attrs.BackendV6Data), cmp.Or(m.own.Annotations[address6Key+overwriteSuffix], attrs.PublicIPv6.String())
	}
	own := m.families.leaseOf(m.own.Spec.PodCIDRs, announced)
	if own == nil {
		return nil, fmt.Errorf("an annotation of node %s that ends in %s is not an address of its family", m.own.Name, overwriteSuffix)
	}
	own.Attrs, m.own = *attrs, m.own.DeepCopy()
	for key, value := range announced {
		metav1.SetMetaDataAnnotation(&m.own.ObjectMeta, key, value)
	}
	return own, m.patch(ctx, new(applycore.NodeApplyConfiguration).WithAnnotations(announced))
}

// markAvailable clears the condition with which a cloud provider keeps pods off a node that has no routes yet.
func (m *leases) markAvailable(ctx context.Context) error {
	now := metav1.Now()
	return m.patch(ctx, new(applycore.NodeApplyConfiguration).WithStatus(applycore.NodeStatus().WithConditions(
		applycore.NodeCondition().WithType(corev1.NodeNetworkUnavailable).WithStatus(corev1.ConditionFalse).
			WithReason("FlannelIsUp").WithMessage("The pod network runs on this node").WithLastTransitionTime(now).WithLastHeartbeatTime(now))))
}

func (m *leases) patch(ctx context.Context, fields *applycore.NodeApplyConfiguration) error {
	patch, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	// Giving up leaves the last refusal in err.
	_ = wait.PollUntilContextTimeout(ctx, time.Second, patchBound, true, func(ctx context.Context) (bool, error) {
		_, err = m.patchStatus(ctx, m.own.Name, patch)
		return err == nil, nil
	})
	return err
}

// WatchLeases implements subnet.Manager.
func (m *leases) WatchLeases(ctx context.Context, receiver chan []lease.LeaseWatchResult) error {
	defer close(receiver)
	changes := make(chan []lease.Event)
	if err := onNodes(m.nodes, func(was, is *nodeFacts) {
		if events := leaseEvents(was.lease, is.lease); len(events) > 0 {
			select {
			case changes <- events:
			case <-ctx.Done():
			}
		}
	}); err != nil {
		return err
	}
	for {
		select {
		case events := <-changes:
			receiver <- []lease.LeaseWatchResult{{Events: events}}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// leaseEvents tells flannel of one Node's change. If the watch has missed that a Node was replaced, its subnets change too.
func leaseEvents(was, is *lease.Lease) (events []lease.Event) {
	if was != nil && (is == nil || subnetsOf(*was) != subnetsOf(*is)) {
		events = append(events, lease.Event{Type: lease.EventRemoved, Lease: *was})
	}
	if is != nil && !reflect.DeepEqual(was, is) {
		events = append(events, lease.Event{Type: lease.EventAdded, Lease: *is})
	}
	return events
}
