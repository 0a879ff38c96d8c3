//go:build !linux

package lab

import (
	"context"
	"errors"
)

var errNeedsLinux = errors.New("a private engine needs Linux")

func (engine) start(context.Context) error { return errNeedsLinux }

// stop has nothing to do, since start never succeeds.
func (engine) stop(context.Context) error { return nil }

func (engine) inNetwork(func() error) error { return errNeedsLinux }
