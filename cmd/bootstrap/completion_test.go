package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestCompletionOffers(t *testing.T) {
	for line, want := range map[string]string{
		"bun":                          "bundle",
		"bundle ":                      "create load verify",
		"bundle create --ar":           "--arch",
		"bundle create --arch a":       "amd64 arm64",
		"bundle create --offline --dr": "--dry-run",
		"bundle verify ":               "",
		"status -o ":                   "json text",
		"master --bundle ":             "",
		"completion ":                  "bash fish zsh",
		"host-":                        "",
		"nonsense ":                    "",
	} {
		got := cli(t, append([]string{"complete", "--"}, strings.Split(line, " ")...)...).want(t, 0).stdout
		if got = strings.Join(strings.Fields(got), " "); got != want {
			t.Errorf("%q is completed to %q, want %q", line, got, want)
		}
	}
	for _, cmd := range commands() {
		words := strings.Fields(cmd.name)
		if offered := slices.Contains(offers(words), words[len(words)-1]); offered == cmd.hidden {
			t.Errorf("%s: hidden %t, offered %t", cmd.name, cmd.hidden, offered)
		}
	}
	cli(t, "completion", "csh").want(t, 2, "bash, zsh or fish")
}

func TestBashPassesTheWordsUpToTheCursor(t *testing.T) {
	script := cli(t, "completion", "bash").want(t, 0).stdout + `
bootstrap() { printf '<%s>\n' "$@"; }
COMP_WORDS=(bootstrap bundle 'a b' '' --later) COMP_CWORD=3
_bootstrap bootstrap; printf '%s,' "${COMPREPLY[@]}"`
	out, err := exec.CommandContext(t.Context(), "bash", "-c", script).CombinedOutput()
	if want := "<complete>,<-->,<bundle>,<a b>,<>,"; string(out) != want {
		t.Errorf("got %q, %v; want %q", out, err, want)
	}
}
