package health

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/network/overlay"
	"example.com/bootstrap/bootstrap/internal/spec"
)

func testNode(i int, ready corev1.ConditionStatus, why string) corev1.Node {
	return corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", i)}, Status: corev1.NodeStatus{
		Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprint("10.0.0.", i)}},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready, Message: why}},
	}}
}

// ring is a view of nodes that have each tried their neighbours.
func ring(nodes int, reach func(from, to int) overlay.Reach) *view {
	v := new(view)
	for i := range nodes {
		v.nodes = append(v.nodes, testNode(i, corev1.ConditionTrue, ""))
	}
	for i := range v.nodes {
		v.probes = append(v.probes, &nodeProbe{node: &v.nodes[i], address: v.address(&v.nodes[i]), outcome: new(overlay.Outcome)})
	}
	v.ready = v.probes
	for i, p := range v.probes {
		for step := 1; step <= neighbours && step < nodes; step++ {
			to := (i + step) % nodes
			p.links, p.outcome.Targets = append(p.links, v.probes[to]), append(p.outcome.Targets, reach(i, to))
		}
	}
	return v
}

func TestThePodNetworkBlamesWhatTheFailuresHaveInCommon(t *testing.T) {
	when := func(failed bool, r overlay.Reach) overlay.Reach {
		if failed {
			return r
		}
		return overlay.Reach{}
	}
	silent := overlay.Reach{Tunnel: "no answer"}
	for want, reach := range map[string]func(from, to int) overlay.Reach{
		"": func(_, _ int) overlay.Reach { return overlay.Reach{} },
		"pods on node n3 can't reach those on other nodes": func(from, to int) overlay.Reach { return when(from == 3 || to == 3, silent) },
		"pods on node n1 can't reach those on node n2":     func(from, to int) overlay.Reach { return when(from == 1 && to == 2, silent) },
		"on any other node":        func(_, _ int) overlay.Reach { return silent },
		"node n4 does not forward": func(_, to int) overlay.Reach { return when(to == 4, overlay.Reach{Pods: "no answer"}) },
		"node n2 has no route": func(from, to int) overlay.Reach {
			return when(from == 2 || to == 2, overlay.Reach{Tunnel: "no answer", Unrouted: from == 2})
		},
	} {
		for _, nodes := range []int{5, 300} {
			s := judged(t, checkPodNetwork, ring(nodes, reach))
			if len(s.Problems) != min(len(want), 1) || want != "" && !strings.Contains(s.Problems[0].Message, want) {
				t.Errorf("%d nodes: want %q, got %+v", nodes, want, s.Problems)
			}
		}
	}
}

func TestOnlyAWorkerIsOfferedNodeRemove(t *testing.T) {
	v := &view{nodes: []corev1.Node{testNode(1, corev1.ConditionUnknown, "silent"), testNode(2, corev1.ConditionUnknown, "silent")}}
	v.nodes[0].Labels = map[string]string{kube.MasterLabel: ""}
	s := judged(t, checkNodes, v)
	if len(s.Problems) != 2 || strings.Contains(s.Problems[0].Hint, "node remove") || !strings.Contains(s.Problems[0].Hint, "bootstrap apply") ||
		!strings.Contains(s.Problems[1].Hint, "node remove n2") {
		t.Errorf("%+v", s.Problems)
	}
}

func TestARemovedMasterThatIsBackIsNamed(t *testing.T) {
	v := ring(2, func(_, _ int) overlay.Reach { return overlay.Reach{} })
	v.probes[1].pods = []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"tier": "control-plane", "component": "kube-apiserver"}}}}
	if s := judged(t, checkNodes, v); len(s.Problems) != 1 || !strings.Contains(s.Problems[0].Message, "node n1 runs an API server") {
		t.Errorf("%+v", s.Problems)
	}
}

func TestANodeThatWaitsForTheUsersNetworkStopsNoChange(t *testing.T) {
	for caller, want := range map[Use]int{ForStatus: 1, ForGate: 0} {
		v := &view{caller: caller, nodes: []corev1.Node{testNode(1, corev1.ConditionFalse, "reason:NetworkPluginNotReady")}}
		v.self.Cluster = &spec.Cluster{Network: spec.Network{Plugin: spec.None}}
		if s := judged(t, checkNodes, v); len(s.Problems) != want || want > 0 && !strings.Contains(s.Problems[0].Hint, "install your pod network") {
			t.Errorf("caller %d: %+v", caller, s.Problems)
		}
	}
}

func TestACertificateFaultIsKnownByTheAPIServersWords(t *testing.T) {
	own, other := &x509.Certificate{DNSNames: []string{"n1"}}, &x509.Certificate{IPAddresses: []net.IP{net.IPv4(10, 0, 0, 2)}}
	for err, want := range map[error]certificateFault{
		own.VerifyHostname("10.0.0.1"):   selfSigned,
		x509.UnknownAuthorityError{}:     selfSigned,
		other.VerifyHostname("10.0.0.1"): otherAddress,
		other.VerifyHostname("n1"):       otherAddress,
		tls.AlertError(80):               noCertificate,
		context.DeadlineExceeded:         "",
	} {
		if got := (&nodeProbe{logs: []peers.Answer[struct{}]{{Err: err}}}).certificateFault(); got != want {
			t.Errorf("%v: %q, want %q", err, got, want)
		}
	}
}

func TestAPortIsOpenedOnlyToNamedHosts(t *testing.T) {
	if got, want := OpenPort([]string{"fd00::1", "fd00::2"}, "fd00::3", "udp", 8472).Command, "ip6tables -I INPUT -p udp --dport 8472 -s fd00::1,fd00::2 -j ACCEPT"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	for _, from := range [][]string{nil, slices.Repeat([]string{"10.0.0.1"}, 100)} {
		if way := OpenPort(from, "10.0.0.2", "tcp", 2380); way.Command != "" {
			t.Errorf("%d sources: %q", len(from), way.Command)
		}
	}
}

func TestOnlyStatusEntersASampleAndSaysSo(t *testing.T) {
	v := ring(200, func(_, _ int) overlay.Reach { return overlay.Reach{} })
	v.reports = []peers.Answer[peers.Report]{{Peer: peers.Peer{Role: spec.Master}, Reply: peers.Report{Name: "n150"}}}
	for caller, want := range map[Use]int{ForStatus: mostEntered, ForDoctor: 200, ForMetrics: 200, ForGate: 200} {
		v.caller = caller
		v.probes = v.toEnter()
		tested := slices.DeleteFunc(v.nodeTable(), func(n Node) bool { return n.Untested })
		if len(v.probes) != want || len(tested) != want || !slices.Contains(v.probes, v.ready[150]) {
			t.Errorf("caller %d enters %d nodes and reports %d, want %d with the master", caller, len(v.probes), len(tested), want)
		}
	}
}

func TestThePodsOfANodeThatIsNotEnteredAreChecked(t *testing.T) {
	v := ring(2, func(_, _ int) overlay.Reach { return overlay.Reach{} })
	v.probes, v.self.Cluster = nil, &spec.Cluster{Network: spec.Network{Plugin: spec.Flannel}}
	for i := range v.nodes {
		v.nodes[i].Labels = map[string]string{corev1.LabelOSStable: "linux"}
	}
	s := judged(t, checkNodes, v)
	if len(s.Problems) != 2 || !strings.Contains(s.Problems[0].Message, "no bootstrap-net pod") || s.Problems[0].Kind == "" || s.Problems[0].Kind != s.Problems[1].Kind {
		t.Errorf("%+v, want two problems of one kind", s.Problems)
	}
}
