package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

// matches returns the first group of each match in the files.
func matches(t *testing.T, glob, pattern string) (found []string) {
	t.Helper()
	files, _ := filepath.Glob(glob) // The patterns are valid.
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
			found = append(found, string(match[1]))
		}
	}
	return found
}

// A test in cmd/bootstrap keeps the reference equal to the program's own list of commands.
func TestEveryCommandIsTimed(t *testing.T) {
	commands := matches(t, "../../docs/reference/commands.md", `(?m)^## (.+)$`)
	timers := append(matches(t, "../*_test.go", `(?m)^func (Test\w+)`), partNames(func(part) bool { return true })...)
	var timed []string
	for _, c := range timedCommands() {
		timed = append(timed, c.name)
	}
	for name, by := range timedElsewhere() {
		if timed = append(timed, name); !slices.Contains(timers, by) {
			t.Errorf("%s is said to be timed by %s, which is neither a part nor a scenario", name, by)
		}
	}
	for _, name := range commands {
		if !slices.Contains(timed, name) {
			t.Errorf("nothing times `%s`: add it to timedCommands or timedElsewhere", name)
		}
	}
	for _, name := range timed {
		if !slices.Contains(commands, name) {
			t.Errorf("`%s` is timed, and is not a command", name)
		}
	}
}
