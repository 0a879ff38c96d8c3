package daemon

import (
	"errors"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/internal/agent"
	"example.com/bootstrap/bootstrap/internal/host"
	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/internal/atomicfile"
)

func (f fixture) generation(n int64, text string, secrets *pki.Secrets) state.Config {
	c, _, err := spec.Parse("cluster.yaml", []byte(text))
	return must(state.NewConfig(n, must(c, err), secrets))
}

func TestAnExpiredLeafIsGoodOnlyForItsOwnRenewal(t *testing.T) {
	// An older CA, under which a leaf can have come and gone.
	c, _, err := spec.Parse("cluster.yaml", []byte("masters: [{id: 1, address: 192.0.2.1}]\netcd: {hosts: [{id: 1, address: 192.0.2.5}]}"))
	secrets, then, root := new(pki.Secrets), time.Now().Add(-48*time.Hour), state.Root(t.TempDir())
	must(secrets.Fill("test", must(c, err).PKI, then))
	must(0, errors.Join(root.SaveConfig(must(state.NewConfig(2, c, secrets))), root.SaveHost(state.Host{Role: spec.Master, ID: 1})))
	l := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	f := fixture{New(root, "test", slog.New(slog.DiscardHandler)), must(root.Self()), l.Addr().String()}
	f.certify(spec.Master)
	// Only the routes, since a whole agent would call the etcd host.
	server := agent.NewServer(f.files.trust, f.admit)
	agent.Handle(server, peers.Config(), f.config)
	f.handleChanges(server)
	go func() { _ = server.Serve(t.Context(), l) }()
	expired := func(ca pki.CA, id int, address string) *agent.Client {
		leaf := pki.AgentLeaf(pki.Identity{Role: spec.EtcdRole, ID: id}, address)
		leaf.Lifetime = time.Hour
		return agent.NewClient(must(peers.Trust(must(ca.Issue(leaf, f.self.Cluster.PKI, then)), secrets.Agent, nil)))
	}
	current := expired(secrets.Agent, 1, "192.0.2.5")
	if leaves, err := agent.Call(t.Context(), current, f.address, peers.Leaves(), nil); err != nil ||
		secrets.Etcd.Fits(leaves[peers.MemberLeaf], pki.EtcdLeaf(f.self.Cluster, f.self.Cluster.Etcd.Hosts[0]), time.Now()) != nil {
		t.Errorf("a current member: %v", err)
	}
	if _, err := agent.Call(t.Context(), current, f.address, peers.Config(), struct{}{}); err == nil || !strings.Contains(err.Error(), "certificate ended") {
		t.Errorf("another route: %v", err)
	}
	for who, client := range map[string]*agent.Client{
		"a removed member":         expired(secrets.Agent, 2, "192.0.2.6"),
		"the id's earlier address": expired(secrets.Agent, 1, "192.0.2.4"),
		"another CA's leaf":        expired(secrets.Etcd, 1, "192.0.2.5"),
	} {
		if _, err := agent.Call(t.Context(), client, f.address, peers.Leaves(), nil); err == nil {
			t.Errorf("%s got leaves", who)
		}
	}
}

func TestOnlyALaterGenerationOfThisClusterIsTaken(t *testing.T) {
	f := start(t, nil)
	const grown = "name: grown\nmasters: [{id: 1, address: 192.0.2.1}]"
	publish := func(config state.Config) error {
		_, err := agent.Call(t.Context(), f.as(spec.Master, 2, nil), f.address, peers.Publish(), config)
		return err
	}
	for what, config := range map[string]state.Config{
		"another cluster's":   f.generation(2, grown, start(t, nil).self.Secrets),
		"one without keys":    f.generation(2, grown, f.self.Secrets.Part(nil)),
		"one without a place": f.generation(2, "masters: [{id: 2, address: 192.0.2.2}]", f.self.Secrets),
		"a damaged one":       {Generation: 2, Cluster: "masters: ["},
	} {
		if err := publish(config); !agent.Refused(err) || must(f.root.Config()) != f.self.Config {
			t.Errorf("%s: %v", what, err)
		}
	}
	unlock, third := must(host.Lock(f.root.Path(state.LockFile))), f.generation(3, grown, f.self.Secrets)
	if err := publish(third); err == nil || agent.Refused(err) {
		t.Errorf("while a command runs: %v", err)
	}
	unlock()
	must(0, publish(third))
	must(0, publish(f.generation(2, "masters: [{id: 1, address: 192.0.2.1}]", f.self.Secrets)))
	if must(f.root.Config()) != third {
		t.Error("an earlier generation took the place of a later")
	}
}

func TestTheBundleGoesOnlyToItsTicket(t *testing.T) {
	f := start(t, nil)
	fetch := func(ticket string) error {
		body, err := agent.Open(t.Context(), agent.NewPinnedClient(f.self.Secrets.Agent.Fingerprint()), f.address, peers.Bundle(), ticket)
		if err == nil {
			err = body.Close()
		}
		return err
	}
	ticket := f.root.Path("/run/bootstrap/ticket")
	must(0, atomicfile.Write(f.root.Path(state.StageDir+"/bundle/bundle.tar"), []byte("bundle"), 0o644))
	must(0, atomicfile.Write(ticket, []byte("right"), 0o600))
	if right, wrong := fetch("right"), fetch("wrong"); right != nil || !agent.Refused(wrong) {
		t.Errorf("the right ticket: %v; a wrong one: %v", right, wrong)
	}
	if must(0, os.Remove(ticket)); !agent.Refused(fetch("")) || !agent.Refused(fetch("right")) {
		t.Error("the bundle is served after the offer has ended")
	}
}
