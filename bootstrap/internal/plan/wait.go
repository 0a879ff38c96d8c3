package plan

import (
	"context"
	"errors"
	"fmt"
	"time"

	"example.com/bootstrap/internal/fault"
)

const (
	firstPoll = 50 * time.Millisecond
	lastPoll  = 500 * time.Millisecond
	// A wait says nothing at first, then names each new cause, and repeats itself now and then.
	quietFor    = 2 * time.Second
	repeatAfter = 30 * time.Second
)

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Permanent marks an error that waiting will not cure. A nil err stays nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{err}
}

// Wait calls check until it returns nil or a Permanent error, or ctx ends. It reports what it awaits
// and why, and its error keeps the last cause that check gave.
func Wait(ctx context.Context, what string, check func(context.Context) error) error {
	var (
		last, told error
		toldAt     = time.Now()
	)
	for pause := firstPoll; ; pause = min(pause*5/4, lastPoll) {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if errors.As(err, new(permanent)) {
			return err
		}
		// A check that the end of ctx cut short knows less than the one before it.
		if ctx.Err() == nil || last == nil {
			last = err
		}
		quiet := time.Since(toldAt)
		if quiet > repeatAfter || quiet > quietFor && (told == nil || told.Error() != last.Error()) {
			emit(ctx, Event{Kind: Waiting, Message: fmt.Sprintf("waiting for %s: %v", what, last), Hint: fault.Hint(last)})
			told, toldAt = last, time.Now()
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w while waiting for %s: %w", context.Cause(ctx), what, last)
		case <-time.After(pause):
		}
	}
}
