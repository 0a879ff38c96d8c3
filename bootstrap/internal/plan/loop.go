package plan

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	"example.com/bootstrap/bootstrap/fault"
)

// OnWake is the Every of a Loop that runs only when it is woken.
const OnWake time.Duration = math.MaxInt64

// logAgainAfter is how long a Loop keeps quiet about the error that it logged last.
const logAgainAfter = 10 * time.Minute

// beat is the clock by which the frequent loops run. To wake an idle process costs more than most of their rounds, so a
// pause of one or two beats ends on a beat, and they all share one wake-up.
const beat = 500 * time.Millisecond

// Loop is work that a daemon repeats for as long as it runs.
type Loop struct {
	// Name is the action, as the log names it when a round fails.
	Name  string
	Round Func
	// Every is the pause before each round.
	Every time.Duration
	// Due takes the place of Every for a pause that varies. No retry waits longer than it says either.
	Due func() time.Duration
	// AtOnce leaves out the first pause.
	AtOnce bool
	// Retry, if set, is the pause after a round that has failed. It doubles with each further failure, up to MaxRetry.
	Retry, MaxRetry time.Duration
	// Wake ends a pause early. It may be nil.
	Wake <-chan struct{}
}

type quiet struct{ error }

// Quiet marks a round's failure that is retried but not logged. A nil err stays nil.
func Quiet(err error) error {
	if err == nil {
		return nil
	}
	return quiet{err}
}

// Repeat runs the loops side by side. It returns once ctx has ended, and all their rounds have.
func Repeat(ctx context.Context, log *slog.Logger, loops ...Loop) {
	var wg sync.WaitGroup
	for _, l := range loops {
		wg.Go(func() { l.run(ctx, log) })
	}
	wg.Wait()
}

func (l Loop) run(ctx context.Context, log *slog.Logger) {
	var (
		retry    time.Duration
		logged   string
		loggedAt time.Time
	)
	for atOnce := l.AtOnce; atOnce || l.pause(ctx, retry); atOnce = false {
		err := l.Round(ctx)
		if err == nil || ctx.Err() != nil {
			retry = 0
			continue
		}
		retry = max(l.Retry, min(2*retry, l.MaxRetry))
		if errors.As(err, new(quiet)) || err.Error() == logged && time.Since(loggedAt) < logAgainAfter {
			continue
		}
		logged, loggedAt = err.Error(), time.Now()
		details := []any{"error", err}
		if hint := fault.Hint(err); hint != "" {
			details = append(details, "hint", hint)
		}
		log.Error(l.Name, details...)
	}
}

// pause reports false if ctx has ended.
func (l Loop) pause(ctx context.Context, retry time.Duration) bool {
	d := cmp.Or(retry, l.Every)
	if l.Due != nil {
		d = min(l.Due(), cmp.Or(retry, OnWake))
	}
	if retry == 0 && (d == beat || d == 2*beat) {
		d -= time.Duration(time.Now().UnixNano()) % beat
	}
	select {
	case <-ctx.Done():
	case <-l.Wake:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
