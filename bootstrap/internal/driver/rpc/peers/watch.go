package peers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/plan"
)

const (
	// TaskBound ends a task that hangs, so that a later one can run.
	TaskBound = 30 * time.Minute
	// UnknownKind begins the error of a host that does not know a kind of task. Every release words it so.
	UnknownKind = "this host's release has no task"
	// StaysUp begins the error of a host that has not rebooted and will not.
	StaysUp = "the host was not rebooted"
	// StillUp is the error of a host that is about to reboot.
	StillUp = "the host has not gone down yet"
	// RelayVariable holds the task of a pod on a worker.
	RelayVariable = "RELAYED_TASK"
)

// ErrSilent is the error of Watch for a host that stopped answering.
var ErrSilent = errors.New("it no longer answers")

// Watch reports a task's progress, as who's unless that is empty, until the task ends, and returns its error. It gives up once
// look has failed for as long as patience.
func Watch(ctx context.Context, who string, patience time.Duration, look func(context.Context) (TaskState, error)) error {
	prefix := ""
	if who != "" {
		prefix = who + ": "
	}
	tick := time.NewTicker(200 * time.Millisecond)
	defer tick.Stop()
	for told, heard := 0, time.Now(); ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tick.C:
		}
		s, err := look(ctx)
		if err != nil {
			if time.Since(heard) > patience {
				return fmt.Errorf("%w: %w", ErrSilent, err)
			}
			continue
		}
		for heard = time.Now(); told < len(s.Events); told++ {
			if e := s.Events[told]; e.Kind == plan.Warning {
				plan.WarnFrom(ctx, who, e.Message)
			} else {
				plan.Infof(ctx, "%s%s", prefix, e.Message)
			}
		}
		switch {
		case s.Hint != "":
			return fault.New(s.Error, s.Hint)
		case s.Error != "":
			return errors.New(s.Error)
		case s.Ended:
			return nil
		}
	}
}
