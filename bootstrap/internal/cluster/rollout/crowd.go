package rollout

import (
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// nodesAtOnce bounds the requests that a look at many nodes has in flight.
const nodesAtOnce = 32

// sideBySide calls do for every item, and returns the first error.
func sideBySide[T any](items []T, do func(i int, item T) error) error {
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	for i, item := range items {
		group.Go(func() error { return do(i, item) })
	}
	return group.Wait()
}

// sharedLook lets the workers of a batch share what each would otherwise ask of the whole cluster.
type sharedLook struct {
	mu    sync.Mutex
	ended time.Time
	err   error
}

// get calls look, unless another caller's has ended less than maxAge before this call, or during it.
func (s *sharedLook) get(maxAge time.Duration, look func() error) error {
	oldest := time.Now().Add(-maxAge)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended.Before(oldest) {
		s.err = look()
		s.ended = time.Now()
	}
	return s.err
}
