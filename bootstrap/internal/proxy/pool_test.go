package proxy

import (
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/internal/roster"
)

const testPatience = 20 * time.Second

func testPool(t *testing.T, config Config) (*pool, []*backend) {
	p := newPool(slog.New(slog.DiscardHandler), testPatience)
	p.configure(config, nil)
	return p, p.syncBackends(t.Context())
}

func usable(p *pool) (addresses []string) {
	choices, _ := p.choose()
	for _, c := range choices {
		addresses = append(addresses, c.backend.address)
	}
	return addresses
}

func shows(incarnation string, generation int64, lineage ...string) result {
	return result{roster: &roster.Roster{Incarnation: incarnation, Generation: generation, Lineage: lineage, Masters: []string{"a:1"}}}
}

// Each case is a run of probes of one server, ten seconds apart, that ends in a verdict on new
// connections and on those that it had after the first probe.
func TestVerdicts(t *testing.T) {
	var (
		own         = shows("one", 1)
		missing     = result{missing: true}
		etcdDown    = result{health: notReady, rosterErr: errors.New("500")}
		timeout     = result{health: silent, err: errors.New("timeout")}
		refused     = result{health: down, err: errors.New("refused")}
		unreachable = result{health: down, err: errors.New("no route"), unreachable: true}
		one         = Config{Incarnation: "one"}
	)
	for _, tc := range []struct {
		name      string
		config    Config
		probes    []result
		used, cut bool
	}{
		{"own incarnation", one, []result{own}, true, false},
		{"another incarnation", one, []result{own, shows("two", 9)}, false, true},
		{"successor", one, []result{own, shows("three", 0, "one", "two")}, true, false},
		{"predecessor", one, []result{shows("two", 1, "one"), own}, false, true},
		{"first seen is adopted", Config{}, []result{own, shows("two", 2)}, false, true},
		{"no roster yet", one, []result{missing, missing, missing, missing}, true, false},
		{"no roster though published", Config{Published: true}, []result{missing}, false, false},
		{"roster gone for a moment", one, []result{own, missing, own}, true, false},
		{"roster gone for good", one, []result{own, missing, missing, missing}, false, true},
		{"etcd down after verifying", one, []result{own, etcdDown, etcdDown, etcdDown}, true, false},
		{"etcd down before verifying", one, []result{etcdDown}, false, false},
		{"slow now and then", one, []result{own, timeout, timeout, {}, timeout, timeout}, true, false},
		{"hung", one, []result{own, timeout, timeout, timeout}, false, true},
		{"draining", one, []result{own, refused, refused}, false, false},
		{"one lost dial", one, []result{own, unreachable, own}, true, false},
		{"powered off", one, []result{own, timeout, unreachable}, false, true},
		{"back but unread", one, []result{own, refused, timeout}, false, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			tc.config.Masters = []string{"a:1"}
			p, backends := testPool(t, tc.config)
			b, now := backends[0], time.Unix(1, 0)
			session := b.session
			for _, r := range tc.probes {
				p.record(b, r, now)
				now = now.Add(testPatience / 2)
			}
			if used, cut := len(usable(p)) == 1, session.Err() != nil; used != tc.used || cut != tc.cut {
				t.Errorf("used %t, cut %t; want %t, %t", used, cut, tc.used, tc.cut)
			}
		})
	}
}

func TestChoiceOrder(t *testing.T) {
	p, b := testPool(t, Config{Masters: []string{"a:1", "b:1", "c:1"}})
	firsts := func() []string {
		return slices.Compact(slices.Sorted(slices.Values([]string{usable(p)[0], usable(p)[0], usable(p)[0]})))
	}
	for _, step := range []struct {
		results [3]result
		want    []string
	}{
		{[3]result{{}, {}, {}}, []string{"a:1", "b:1", "c:1"}},
		{[3]result{{}, {local: true}, {}}, []string{"b:1"}},
		{[3]result{{}, {local: true, health: notReady}, {}}, []string{"a:1", "c:1"}},
		{[3]result{{health: notReady}, {local: true, health: notReady}, {health: notReady}}, []string{"b:1"}},
	} {
		for i, r := range step.results {
			r.missing = true
			p.record(b[i], r, time.Unix(1, 0))
		}
		if got := firsts(); !slices.Equal(got, step.want) {
			t.Errorf("%+v: first choices %v, want %v", step.results, got, step.want)
		}
	}
}

func TestHighestGenerationNamesTheMasters(t *testing.T) {
	p, b := testPool(t, Config{Masters: []string{"seed:1"}})
	learn := func(generation int64, masters ...string) []*backend {
		p.record(b[0], result{roster: &roster.Roster{Generation: generation, Incarnation: "one", Masters: masters}}, time.Unix(1, 0))
		return p.syncBackends(t.Context())
	}
	second := learn(2, "two:1")[0]
	if added := learn(1, "one:1"); len(added) != 0 || second.life.Err() != nil {
		t.Error("an older roster was followed")
	}
	if added := learn(3, "three:1"); len(added) != 1 || second.session.Err() == nil || b[0].life.Err() != nil {
		t.Error("a newer roster must replace the learnt masters and keep the seed")
	}
}

func TestSeeding(t *testing.T) {
	learnt := state{Seed: "one", Incarnation: "two", Masters: []string{"a:1"}}
	for seed, want := range map[string]string{"one": "two", "two": "two", "other": "other", "": ""} {
		if got := learnt.seeded(seed); got.Incarnation != want || got.sawRoster() != (want == "two") {
			t.Errorf("seed %q: %+v", seed, got)
		}
	}
}
