package rollout

import (
	"errors"
	"testing"
	"time"
)

func TestABatchSharesOneLook(t *testing.T) {
	var (
		shared sharedLook
		looks  int
	)
	found := errors.New("found")
	look := func() error {
		looks++
		return found
	}
	if err := sideBySide(make([]int, 100), func(int, int) error {
		if err := shared.get(time.Hour, look); !errors.Is(err, found) {
			return errors.New("a caller did not get the result")
		}
		return nil
	}); err != nil || looks != 1 {
		t.Errorf("%d looks, error %v", looks, err)
	}
	shared.ended = shared.ended.Add(-2 * time.Hour)
	if _ = shared.get(time.Hour, look); looks != 2 {
		t.Error("an old result was used")
	}
}
