package manifests

import (
	_ "embed"
	"fmt"
	"strings"
	"time"
)

//go:embed first-boot.sh
var firstBootScript string

// FirstBoot is the script that cloud-init runs: it finds the program and a runtime, and runs a role command.
type FirstBoot struct {
	// Dir holds the script, as "run". It is removed after success.
	Dir, BinDir string
	// PerBootLink is where a link has cloud-init run the script at every boot, until then.
	PerBootLink string
	// Bundle is a path, or empty on a host that runs Image. SHA256 is its checksum, or empty.
	Bundle, SHA256, Image string
	// Remote has Bundle downloaded as the file "curlrc" in Dir says, or Image pulled as its folder "hosts" does.
	Remote bool
	Wait   time.Duration
	// Args follow "bootstrap".
	Args []string
}

// Script returns the script, without comments, for user data has little room. Every text in it is literal.
func (f FirstBoot) Script() []byte {
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	out := fmt.Appendf(nil, "#!/bin/sh\ndir=%s\nagain=%s\nbin=%s\nbundle=%s\nsha256=%s\nimage=%s\nremote=%t\nwait=%d\nset --",
		quote(f.Dir), quote(f.PerBootLink), quote(f.BinDir), quote(f.Bundle), quote(f.SHA256), quote(f.Image), f.Remote, f.Wait/time.Second)
	for _, arg := range f.Args {
		out = append(out, " "+quote(arg)...)
	}
	out = append(out, '\n')
	for line := range strings.Lines(firstBootScript) {
		if text := strings.TrimSpace(line); text != "" && !strings.HasPrefix(text, "#") {
			// YAML can't show text with tabs as a block.
			out = append(out, strings.ReplaceAll(line, "\t", " ")...)
		}
	}
	return out
}
