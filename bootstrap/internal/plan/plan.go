// Package plan runs steps in the order of their dependencies, bounds their waits and reports progress.
package plan

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// Step is one change, with the question whether it is still to be made.
type Step struct {
	Name string
	// Needs names the steps that must end first. They come earlier in the list.
	Needs []string
	// Change says in one line what Do changes. A step without one only waits or reads.
	Change string
	// Done only reads. Nil means that Do always runs.
	Done func(context.Context) (bool, error)
	// Do must finish its job when run again after being killed at any point.
	Do func(context.Context) error
}

// After returns s with further needs.
func (s Step) After(needs ...string) Step {
	s.Needs = append(s.Needs[:len(s.Needs):len(s.Needs)], needs...)
	return s
}

// Outcome is what became of one step.
type Outcome struct {
	Step   string `json:"step"`
	Change string `json:"change,omitempty"`
	// Changed is true where the step made its change, or in a preview would make it.
	Changed bool `json:"changed"`
	// Start and End are seconds since the first step began.
	Start float64 `json:"start"`
	End   float64 `json:"end"`
}

// Check refuses a list in which a name repeats or a need does not come earlier, so no list has a cycle.
func Check(steps []Step) error {
	seen := make(map[string]bool, len(steps))
	for _, s := range steps {
		for _, need := range s.Needs {
			if !seen[need] {
				return fmt.Errorf("step %q needs %q, which does not come before it", s.Name, need)
			}
		}
		if seen[s.Name] {
			return fmt.Errorf("step %q is listed twice", s.Name)
		}
		seen[s.Name] = true
	}
	return nil
}

// Run runs each step as soon as its needs have ended. The first failure cancels the others.
func Run(ctx context.Context, steps []Step) ([]Outcome, error) {
	if err := Check(steps); err != nil {
		return nil, err
	}
	ended := make(map[string]chan struct{}, len(steps))
	for _, s := range steps {
		ended[s.Name] = make(chan struct{})
	}
	outcomes := make([]Outcome, len(steps))
	begin := time.Now()
	group, running := errgroup.WithContext(ctx)
	for i, s := range steps {
		group.Go(func() error {
			for _, need := range s.Needs {
				select {
				case <-ended[need]:
				case <-running.Done():
					// The step that was awaited has the better error.
					return nil
				}
			}
			start := time.Since(begin)
			changed, err := run(running, s)
			if err != nil {
				return fmt.Errorf("%s: %w", s.Name, err)
			}
			outcomes[i] = Outcome{s.Name, s.Change, changed, start.Seconds(), time.Since(begin).Seconds()}
			close(ended[s.Name])
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for i, o := range outcomes {
		if o.Step == "" {
			return nil, fmt.Errorf("stopped before %s: %w", steps[i].Name, context.Cause(ctx))
		}
	}
	return outcomes, nil
}

func run(ctx context.Context, s Step) (changed bool, err error) {
	ctx = context.WithValue(ctx, stepKey{}, s.Name)
	if err := context.Cause(ctx); err != nil {
		return false, err
	}
	if s.Done != nil {
		if done, err := s.Done(ctx); done || err != nil {
			return false, err
		}
	}
	if s.Change == "" {
		return false, s.Do(ctx)
	}
	start := time.Now()
	emit(ctx, Event{Kind: Started, Message: s.Change})
	if err := s.Do(ctx); err != nil {
		return false, err
	}
	emit(ctx, Event{Kind: Finished, Message: fmt.Sprintf("done in %.1fs", time.Since(start).Seconds())})
	return true, nil
}

// Preview says which steps Run would carry out. It calls no Do. A Done that fails counts as work to do
// where one of the step's needs is itself still to do: the question could not be asked yet.
func Preview(ctx context.Context, steps []Step) ([]Outcome, error) {
	if err := Check(steps); err != nil {
		return nil, err
	}
	pending := map[string]bool{}
	outcomes := make([]Outcome, 0, len(steps))
	for _, s := range steps {
		for _, need := range s.Needs {
			pending[s.Name] = pending[s.Name] || pending[need]
		}
		done := s.Change == ""
		if !done && s.Done != nil {
			var err error
			if done, err = s.Done(ctx); err != nil && !pending[s.Name] {
				return nil, fmt.Errorf("%s: %w", s.Name, err)
			}
		}
		pending[s.Name] = pending[s.Name] || !done
		outcomes = append(outcomes, Outcome{Step: s.Name, Change: s.Change, Changed: !done})
	}
	return outcomes, nil
}
