package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"example.com/bootstrap/bootstrap"
)

// progress writes events as timestamped lines. On a terminal, what is still under way shares one
// live line instead.
type progress struct {
	mu  sync.Mutex
	out io.Writer
	// width is 0 where out is no terminal.
	width   int
	running []string
	drawn   bool
}

func newProgress(out io.Writer) *progress {
	p := &progress{out: out}
	if f, ok := out.(*os.File); ok {
		p.width, _, _ = term.GetSize(int(f.Fd()))
	}
	return p
}

func (p *progress) report(e bootstrap.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	line := e.Message
	if e.Step != "" {
		line = e.Step + ": " + line
	}
	if e.Kind == "warning" {
		line = "warning: " + line
	}
	if e.Hint != "" {
		line += "\n  hint: " + e.Hint
	}
	if p.width <= 0 {
		_, _ = fmt.Fprintf(p.out, "%s %s\n", time.Now().Format("15:04:05.000"), line)
		return
	}
	p.erase()
	if e.Kind == "started" {
		p.running = append(p.running, e.Step)
	} else {
		_, _ = fmt.Fprintln(p.out, line)
	}
	if e.Kind == "finished" {
		p.running = slices.DeleteFunc(p.running, func(s string) bool { return s == e.Step })
	}
	if len(p.running) > 0 {
		_, _ = fmt.Fprintf(p.out, "%.*s", p.width-1, "running: "+strings.Join(p.running, ", "))
		p.drawn = true
	}
}

// clear takes the live line away before other output.
func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
}

func (p *progress) erase() {
	if p.drawn {
		_, _ = fmt.Fprint(p.out, "\r\x1b[K")
		p.drawn = false
	}
}
