package state

import (
	"math"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"

	"example.com/bootstrap/bootstrap/internal/pki"
)

// The files under testdata/v1 stand for what hosts have stored. They are never edited.
func TestVersion1Opens(t *testing.T) {
	const root = Root("testdata/v1")
	self, err := root.Self()
	if h := self.Host; err != nil || h.Identity().String() != "master-1" || !h.Joined || h.Engine != "docker" || h.Address.String() != "10.0.0.11" ||
		!h.Incarnation.Holds("N1") || self.Config.Generation != 3 || self.Cluster.Name != "demo" {
		t.Fatalf("%+v, %v", self, err)
	}
	marker, err := LoadMarker(root.Path(Dir + "/etcd"))
	if err != nil || marker.Member != 1 || marker.Permit.Learner != math.MaxUint64 || !reflect.DeepEqual(marker.Incarnation, self.Host.Incarnation) {
		t.Errorf("%+v, %v", marker, err)
	}
	if ledger, err := root.Ledger(); err != nil || !ledger.IsRevoked("a") || ledger.Tokens[0].Expires.Year() != 2030 {
		t.Errorf("%+v, %v", ledger, err)
	}
}

// Hosts of different releases must compute one record from the same nonces.
func TestFormationIDIsFixed(t *testing.T) {
	if got := Form([]Founder{{2, "https://b:2380", "y"}, {1, "https://a:2380", "x"}}).ID; got != "223eb925bd222b7223204e0fade2da06" {
		t.Fatal(got)
	}
}

func TestWhatCannotBeReadIsRefusedUnquoted(t *testing.T) {
	for text, says := range map[string]string{
		`{"version":2,"record":{}}`: "format 2", `{"record":{}}`: "damaged", ``: "damaged",
		`{"version":1,"record":{"generation":"SECRET"}}`: "damaged", `{"version":1,"record":{"secrets":"SECRET`: "damaged",
	} {
		if _, err := Decode[Config]("file", []byte(text)); err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestOnlyASuccessorIsAdmitted(t *testing.T) {
	first, restored := &Incarnation{ID: "1"}, &Incarnation{ID: "2", Lineage: []string{"1"}}
	if !first.Admits(restored) || restored.Admits(first) || first.Admits(&Incarnation{ID: "3"}) {
		t.Fatal("incarnations are mixed up")
	}
}

func TestRevocationsOnlyAccumulate(t *testing.T) {
	root := Root(t.TempDir())
	if err := os.MkdirAll(root.Path(Dir), 0o755); err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	for _, id := range []string{"a", "b", "c", "a"} {
		wg.Go(func() {
			if _, err := root.MergeLedger(Ledger{Tokens: []pki.TokenInfo{{ID: id}}, Revoked: []string{id}}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if err := root.Forget(); err != nil {
		t.Fatal(err)
	}
	if got, err := root.MergeLedger(Ledger{Tokens: []pki.TokenInfo{{ID: "a"}}}); err != nil || strings.Join(got.Revoked, "") != "abc" || len(got.Tokens) != 3 {
		t.Fatalf("%+v, %v", got, err)
	}
}
