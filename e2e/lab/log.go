package lab

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"time"
)

// logger writes whole lines from many goroutines.
type logger struct {
	mu sync.Mutex
	w  io.Writer
}

func newLogger(w io.Writer) *logger {
	if w == nil {
		w = io.Discard
	}
	return &logger{w: w}
}

func (l *logger) printf(format string, args ...any) {
	l.line("lab", time.Now().Format(time.TimeOnly)+" "+fmt.Sprintf(format, args...))
}

func (l *logger) line(source, text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = fmt.Fprintf(l.w, "%-8s | %s\n", source, text)
}

// lineWriter logs one stream line by line, under a host's name.
type lineWriter struct {
	log     *logger
	source  string
	pending []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.pending = append(w.pending, p...)
	for {
		line, rest, found := bytes.Cut(w.pending, []byte("\n"))
		if !found {
			return len(p), nil
		}
		w.log.line(w.source, string(line))
		w.pending = rest
	}
}

// flush logs a last line that has no end.
func (w *lineWriter) flush() {
	if len(w.pending) > 0 {
		w.log.line(w.source, string(w.pending))
		w.pending = nil
	}
}
