package backup

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/internal/state"
)

func TestRetentionUnderAnyHistory(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		keep, incarnation, now := 1+random.IntN(3), 0, time.Unix(1e9, 0)
		stranger := Entry{Name: "stranger", Owner: "them", Reason: Scheduled, Incarnation: "0"}
		held, last := []Entry{stranger}, map[string]Entry{}
		for revision := range int64(60) {
			if random.IntN(10) == 0 {
				incarnation++
			}
			// The clock may go back.
			now = now.Add(time.Duration(random.IntN(10)-2) * time.Hour)
			fresh := Entry{fmt.Sprint(revision), now, []string{Scheduled, Scheduled, Changed, Manual, "apply"}[random.IntN(5)], revision, fmt.Sprint(incarnation), "us", 0}
			held, last[fresh.Incarnation] = append(held, fresh), fresh
			old := expired(held, fresh, keep)
			held = slices.DeleteFunc(held, func(e Entry) bool { return slices.Contains(old, e) })
			for _, e := range last {
				if !slices.Contains(held, e) || !slices.Contains(held, stranger) {
					t.Fatalf("seed %d: %+v, or another cluster's, was pruned", seed, e)
				}
			}
			if len(held) > 1+2*keep+len(last) {
				t.Fatalf("seed %d: %d are left, with keep: %d and %d incarnations", seed, len(held), keep, len(last))
			}
		}
	}
}

func TestOneKindPushesOutNoOther(t *testing.T) {
	var held []Entry
	for i, reason := range []string{"apply", Scheduled, Scheduled, Changed, Changed, Scheduled} {
		held = append(held, Entry{Name: fmt.Sprint(i), Time: time.Unix(int64(i), 0), Reason: reason})
	}
	if old := expired(held, held[5], 2); !slices.Equal(old, []Entry{held[3], held[1]}) {
		t.Errorf("%v", old)
	}
}

func TestNames(t *testing.T) {
	self, _ := master(t)
	self.Cluster.Name = "my_lab.1"
	now := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	name := nameOf(self, "tls migrate", 42, now)
	if e, ok := parse(name+".db", ".db", 7); !ok || e != (Entry{name, now, "tls-migrate", 42, "abc", owner(self.Secrets), 7}) {
		t.Errorf("%s is %+v", name, e)
	}
	for _, foreign := range []string{"etcd.db", name, name + ".db.bak", "../" + name + ".db"} {
		if _, ok := parse(foreign, ".db", 0); ok {
			t.Errorf("%s is taken for ours", foreign)
		}
	}
}

func TestWhenABackupIsDue(t *testing.T) {
	self, _ := master(t)
	now := time.Now()
	for name, c := range map[string]struct {
		change func(*Record)
		due    string
	}{
		"nothing new":     {func(*Record) {}, ""},
		"the first":       {func(r *Record) { *r = Record{} }, Scheduled},
		"its time":        {func(r *Record) { r.Timed = now.Add(-6 * time.Hour) }, Scheduled},
		"a wrong clock":   {func(r *Record) { r.Timed = now.AddDate(1, 0, 0) }, Scheduled},
		"a failure":       {func(r *Record) { r.Failure = &Failure{} }, Changed},
		"a restore":       {func(r *Record) { r.Good.Incarnation = "before" }, Changed},
		"a new spec":      {func(r *Record) { r.Generation = 0 }, Changed},
		"a revocation":    {func(r *Record) { r.Revoked = 0 }, Changed},
		"this host, late": {func(r *Record) { r.Generation, r.Revoked = 2, 2 }, ""},
	} {
		r := Record{Good: &Entry{Incarnation: "abc"}, Generation: 1, Revoked: 1, Timed: now.Add(-time.Hour)}
		c.change(&r)
		if at, reason := r.next(self, state.Ledger{Revoked: []string{"t"}}, now); c.due == "" && !at.Equal(now.Add(5*time.Hour)) || c.due != "" && (at.After(now) || reason != c.due) {
			t.Errorf("%s: %s in %s", name, reason, at.Sub(now))
		}
	}
}
