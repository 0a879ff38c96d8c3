// Package resident keeps the long-running commands small. They share one large program with every other
// command, and its start touches far more than they use afterwards.
package resident

import (
	"context"
	"runtime/debug"
	"time"
)

const (
	// settled is when a service's start is taken to be over.
	settled   = 20 * time.Second
	trimEvery = 10 * time.Minute
)

// Keep gives back unused memory, soon after the start and then now and again, until ctx ends.
func Keep(ctx context.Context) {
	for pause := settled; ; pause = trimEvery {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		debug.FreeOSMemory()
		releaseProgram()
	}
}
