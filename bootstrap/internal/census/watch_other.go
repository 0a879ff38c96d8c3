//go:build !linux

package census

import (
	"context"
	"errors"
	"time"
)

// Watch works only on Linux.
func Watch(context.Context, int, []Listener, time.Duration) ([]Client, error) {
	return nil, errors.New("a server's clients can be watched only on Linux")
}
