package main

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestPartsCoverEachScenarioOnce(t *testing.T) {
	all, err := scenarios(fstest.MapFS{
		"a_test.go":     {Data: []byte("//go:build e2e\nfunc TestMain(m *testing.M) {\nfunc TestC(t *testing.T) {\nfunc TestA(t *testing.T) {")},
		"lab/b_test.go": {Data: []byte("//go:build e2e && full\nfunc TestB(t *testing.T) {")},
		"unit_test.go":  {Data: []byte("package e2e\nfunc TestUnit(t *testing.T) {")},
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ pattern, part, want string }{
		{".", "1/1", "TestA TestB TestC"}, {".", "1/2", "TestA TestC"}, {".", "2/2", "TestB"}, {"C/Step", "1/1", "TestC"},
		{"Typo", "1/1", ""}, {".", "3/2", ""}, {".", "0/2", ""}, {".", "1", ""}, {".", "1/2x", ""},
	} {
		picked, err := pick(all, c.pattern, c.part)
		if got := strings.Join(picked, " "); got != c.want || (err == nil) == (c.want == "") {
			t.Errorf("RUN=%s PART=%s picks %q, want %q: %v", c.pattern, c.part, got, c.want, err)
		}
	}
}

func TestResumeLeavesOutOnlyWhatPassedOnThoseCommits(t *testing.T) {
	path := filepath.Join(t.TempDir(), "scenarios.json")
	run := func(commit, events string) *record {
		r, err := openRecord(path)
		if err == nil {
			err = follow(strings.NewReader(events), t.Output(), func(name string, res result) error {
				res.Commit = commit
				return r.set(name, res)
			})
		}
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	run("old", `{"Action":"pass","Test":"Old"}`)
	run("new", `{"Action":"pass","Test":"Passed"} {"Action":"fail","Test":"Failed"} {"Action":"pass","Test":"Cut"} {"Action":"skip","Test":"Skipped"}`)
	run("new", `{"Action":"run","Test":"Cut"} {"Action":"pass","Test":"Cut/Step"}`)
	got := run("new", "").notPassedOn([]string{"Old", "Passed", "Failed", "Cut", "Skipped", "Never"}, []string{"new"})
	if want := []string{"Old", "Failed", "Cut", "Skipped", "Never"}; !slices.Equal(got, want) {
		t.Errorf("would run %q, want %q", got, want)
	}
}
