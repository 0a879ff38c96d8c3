package agent

import (
	"slices"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

func TestAProxyNeedsOnlyThePin(t *testing.T) {
	f := start(t, &state.Incarnation{ID: "ours"})
	answer := must(rpc.Call(t.Context(), rpc.NewPinnedClient(f.self.Secrets.Agent.Fingerprint()), f.address, roster.Route(), struct{}{}))
	if r := answer.Roster; answer.Serves != "ours" || r.Incarnation != "ours" || r.Generation != 1 || !slices.Equal(r.Masters, []string{"192.0.2.1:6443"}) {
		t.Errorf("got %+v", answer)
	}
}

func TestProxiesHearOfARestoreBeforeTheMasterHasFollowed(t *testing.T) {
	c, _, err := spec.Parse("cluster.yaml", []byte("masters: [{id: 1, address: 192.0.2.1}, {id: 2, address: 192.0.2.2}, {id: 3, address: 192.0.2.3}]"))
	self := state.Self{Cluster: must(c, err), Config: state.Config{Generation: 7}, Host: state.Host{Incarnation: &state.Incarnation{ID: "old"}}}
	next := &state.Incarnation{ID: "new", Lineage: []string{"old"}, Restore: &state.Restore{}, Founders: []state.Founder{{ID: 3}}}
	abandoned := []string{"192.0.2.1:6443", "192.0.2.2:6443"}

	if a := mastersAnswer(self, next); a.Serves != "old" || !a.Roster.Succeeds("old") || a.Roster.Generation != 0 || !slices.Equal(a.LeftOut, abandoned) {
		t.Errorf("committed: %+v", a)
	}
	self.Host.Incarnation = next
	if a := mastersAnswer(self, next); a.Serves != "new" || !a.Roster.Succeeds("old") || len(a.Roster.Masters) != 3 || !slices.Equal(a.LeftOut, abandoned) {
		t.Errorf("arrived: %+v", a)
	}
}

func TestOnlyACrowdOfProxiesIsToldToAskLater(t *testing.T) {
	const usual = 20 * time.Second
	for proxies, want := range map[int]time.Duration{5: usual, 90: usual, 200: 40 * time.Second, 1000: time.Minute} {
		var (
			desk proxyDesk
			last time.Duration
		)
		due := make([]time.Duration, proxies)
		for range 10 * proxies {
			i := slices.Index(due, slices.Min(due))
			last = max(desk.pause(time.Unix(0, int64(due[i]))), usual)
			due[i] += last
		}
		if last != want {
			t.Errorf("%d proxies ask every %s, want %s", proxies, last, want)
		}
	}
}
