package member

import (
	"strings"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot"
	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot/snapshottest"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// etcd's own library writes the logs here, so the ids in them are the real ones. No member answers.
func TestAMarkerIsMadeAgainOnlyForProvedData(t *testing.T) {
	c, _, err := spec.Parse("cluster.yaml", []byte("masters: [{id: 1, address: 192.0.2.1}, {id: 2, address: 192.0.2.2}, {id: 3, address: 192.0.2.3}]\n"))
	secrets := new(pki.Secrets)
	if err == nil {
		_, err = secrets.Fill(c.Name, c.PKI, time.Now())
	}
	if err != nil {
		t.Fatal(err)
	}
	formed := func(nonce string) *state.Incarnation {
		var founders []state.Founder
		for _, m := range c.Masters {
			founders = append(founders, state.Founder{ID: m.ID, PeerURL: m.PeerURL(), Nonce: nonce})
		}
		return state.Form(founders)
	}
	ours, other := formed("ours"), formed("other")
	var initial []string
	for _, m := range c.Masters {
		initial = append(initial, m.MemberName()+"="+m.PeerURL())
	}
	for name, tc := range map[string]struct {
		of     *state.Incarnation
		member spec.Host
		proved bool
	}{
		"this member's":                           {ours, c.Masters[0], true},
		"another member's":                        {ours, c.Masters[1], false},
		"another cluster's at the same addresses": {other, c.Masters[0], false},
	} {
		self := state.Self{Root: state.Root(t.TempDir()), Host: state.Host{Role: spec.Master, ID: 1}, Cluster: c, Secrets: secrets}
		target := snapshot.Target{Name: tc.member.MemberName(), PeerURL: tc.member.PeerURL(), InitialCluster: strings.Join(initial, ","), Token: tc.of.ID}
		if err := snapshot.Restore(t.Context(), snapshottest.Of(t, "key", "value"), dataDir(self), target); err != nil {
			t.Fatal(err)
		}
		marker, err := RecoverMarker(t.Context(), self, nil, ours)
		if (err == nil) != tc.proved || tc.proved && (marker.Incarnation != ours || marker.Member != 1 || marker.Permit != nil || ours.Holds(marker.Nonce)) {
			t.Errorf("%s: %+v, %v", name, marker, err)
		}
	}
}
