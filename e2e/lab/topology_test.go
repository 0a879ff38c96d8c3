package lab

import (
	"slices"
	"strings"
	"testing"
)

func TestCheckoutConfigHasEveryKindAndForm(t *testing.T) {
	topology, err := LoadKindConfig("../../kind-config.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, h := range (&Lab{record: record{Topology: topology}}).Hosts() {
		got = append(got, h.Name+" "+h.Address()+" "+string(h.NaturalForm()))
	}
	want := []string{
		"master1 10.213.0.11 socket", "master2 10.213.0.12 ctr", "master3 10.213.0.13 privileged",
		"worker1 10.213.0.101 ctr", "worker2 10.213.0.102 privileged",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

const kindHeader = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n"

func TestKindConfigGivesFamilyAndVersion(t *testing.T) {
	topology, err := parseKindConfig([]byte(kindHeader + "networking: {ipFamily: ipv6}\nnodes: [{image: 'kindest/node:v1.31.4@sha256:00'}]"))
	if err != nil {
		t.Fatal(err)
	}
	file := string((&Lab{record: record{Topology: topology}}).ClusterFile())
	for _, want := range []string{"address: fd00:213::11", "version: 1.31.4", "podSubnet: fd00:244::/56", "maxPerCore: 0"} {
		if !strings.Contains(file, want) {
			t.Errorf("the cluster file lacks %q:\n%s", want, file)
		}
	}
}

func TestKindConfigRefusals(t *testing.T) {
	for _, c := range []struct{ config, want string }{
		{"", "not a Cluster"},
		{kindHeader + "nodes: [{role: worker}]", "control-plane"},
		{kindHeader + "nodes: [{role: etcd}]", `"etcd"`},
		{kindHeader + "nodes: [{extraMounts: []}]\nnetworking: {podSubnet: x}", `["extraMounts" "podSubnet"]`},
		{kindHeader + "nodes: [{image: 'node:latest'}]", "node:latest"},
		{kindHeader + "nodes: [{image: 'node:v1.33.4'}, {image: 'node:v1.34.3'}]", "1.33.4 and 1.34.3"},
		{kindHeader + "networking: {ipFamily: v6}", `"v6"`},
		{kindHeader + "nodes: [" + strings.Repeat("{},", 40) + "]", "master40"},
	} {
		if _, err := parseKindConfig([]byte(c.config)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want an error with %s", c.config, err, c.want)
		}
	}
}

func TestRunningLabGrowsOnlyByWorkers(t *testing.T) {
	running := Topology{Hosts: Hosts("master1", "worker1")}
	for _, c := range []struct {
		next Topology
		ok   bool
	}{
		{running, true},
		{Topology{Hosts: Hosts("master1", "worker1", "worker2")}, true},
		{Topology{Hosts: Hosts("master1")}, false},
		{Topology{Hosts: Hosts("master1", "master2", "worker1")}, false},
		{Topology{Hosts: running.Hosts, Kubernetes: "1.33.4"}, false},
		{Topology{Hosts: running.Hosts, Online: true}, false},
	} {
		if err := grows(running, c.next); (err == nil) != c.ok {
			t.Errorf("%+v: got %v", c.next, err)
		}
	}
}
