package kube

import (
	"errors"
	"net/netip"
	"regexp"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	fakecoordination "k8s.io/client-go/kubernetes/typed/coordination/v1/fake"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	fakecore "k8s.io/client-go/kubernetes/typed/core/v1/fake"
	clienttesting "k8s.io/client-go/testing"
)

// fewGroups fakes the API groups that this package uses. The whole fake clientset takes a minute to compile.
type fewGroups struct {
	kubernetes.Interface
	fake *clienttesting.Fake
}

func (g fewGroups) CoreV1() core.CoreV1Interface { return &fakecore.FakeCoreV1{Fake: g.fake} }

func (g fewGroups) CoordinationV1() coordination.CoordinationV1Interface {
	return &fakecoordination.FakeCoordinationV1{Fake: g.fake}
}

func holding(t *testing.T, objects ...runtime.Object) *Client {
	tracker, fake := clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder()), new(clienttesting.Fake)
	for _, object := range objects {
		if err := tracker.Add(object); err != nil {
			t.Fatal(err)
		}
	}
	fake.AddReactor("*", "*", clienttesting.ObjectReaction(tracker))
	return &Client{Interface: fewGroups{fake: fake}}
}

func TestAdmit(t *testing.T) {
	now, ours := time.Now(), netip.MustParseAddr("192.0.2.1")
	node := func(address string, heard time.Duration, labels map[string]string) []runtime.Object {
		return []runtime.Object{
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "w", Labels: labels}, Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}}}},
			&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "w", Namespace: corev1.NamespaceNodeLease}, Spec: coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: now.Add(-heard)}}},
		}
	}
	for name, c := range map[string]struct {
		objects []runtime.Object
		taken   bool
	}{
		"a new name":                     {nil, false},
		"rebuilt at its address":         {node("192.0.2.1", 0, nil), false},
		"rebuilt elsewhere, old is dead": {node("192.0.2.2", time.Minute, nil), false},
		"another host, alive":            {node("192.0.2.2", time.Second, nil), true},
		"a dead master":                  {node("192.0.2.1", time.Hour, map[string]string{MasterLabel: ""}), true},
	} {
		client := holding(t, c.objects...)
		token, err := client.Admit(t.Context(), "w", ours, false, now)
		left, _ := client.Node(t.Context(), "w")
		if errors.Is(err, ErrNameTaken) != c.taken || (left != nil) != c.taken || regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`).MatchString(token) == c.taken {
			t.Errorf("%s: %v, with node %v", name, err, left != nil)
		}
	}
}

func TestTwoHostsJoinUnderOneName(t *testing.T) {
	client, now := holding(t), time.Now()
	for i, c := range []struct {
		address string
		at      time.Time
		taken   bool
	}{{"192.0.2.1", now, false}, {"192.0.2.2", now, true}, {"192.0.2.1", now, false}, {"192.0.2.2", now.Add(time.Hour), false}} {
		if _, err := client.Admit(t.Context(), "w", netip.MustParseAddr(c.address), false, c.at); errors.Is(err, ErrNameTaken) != c.taken || !c.taken && err != nil {
			t.Errorf("join %d: %v", i, err)
		}
	}
}
