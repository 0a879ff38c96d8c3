package kubeadm

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"example.com/bootstrap/bootstrap/internal/spec"
)

func TestTheKubeletRestartsOnlyForItsOwnSettings(t *testing.T) {
	config := func(change string) []byte {
		c, _, err := spec.Parse("cluster.yaml", []byte("masters: [{id: 1, address: 192.0.2.1}]\n"+change))
		if err != nil {
			t.Fatal(err)
		}
		data, err := InitConfig(c, Node{Name: "one", Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}}, Files{})
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	for change, same := range map[string]bool{
		"kubernetes: {extraSANs: [api.example]}":                                                   true,
		"etcd: {hosts: [{id: 1, address: 192.0.2.5}]}":                                             true,
		"kubernetes: {version: 1.34.2}":                                                            false,
		"---\n{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, maxPods: 9}": false,
	} {
		if SameKubelet(config(""), config(change)) != same {
			t.Errorf("%s: want %t", change, same)
		}
	}
	if SameKubelet(nil, config("")) {
		t.Error("no file is the same as one")
	}
}

func TestTwoRunsHaveEachClusterWidePhaseOnce(t *testing.T) {
	c := cluster(t)
	skipped := func(args []string) []string { return strings.Split(args[len(args)-1], ",") }
	stored, tokens := ClusterWideAgain(c, "file")
	for _, phase := range slices.Concat(skipped(stored), skipped(tokens)) {
		inBoth := slices.Contains(skipped(stored), phase) && slices.Contains(skipped(tokens), phase)
		if inBoth != slices.Contains(skipped(ClusterWide(c, "file")), phase) {
			t.Errorf("%s is skipped by both runs: %v", phase, inBoth)
		}
	}
	// kubeadm would store the add-ons as disabled.
	if slices.Contains(skipped(stored), "addon") || !slices.Contains(skipped(tokens), "upload-config") {
		t.Errorf("the configuration is stored without the add-ons: %q and %q", stored, tokens)
	}
}
