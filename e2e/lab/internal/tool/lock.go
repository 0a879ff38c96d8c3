package tool

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// Lock takes an exclusive lock on the file at path, which closing the result releases. If another
// holds it, Lock calls waiting once and waits.
func Lock(ctx context.Context, path string, waiting func()) (*os.File, error) {
	// A sticky directory refuses O_CREATE on another user's file, so try without it first.
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		file, err = os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o644)
	}
	if err != nil {
		return nil, err
	}
	try := func(context.Context) error { return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) }
	if err = try(ctx); errors.Is(err, syscall.EWOULDBLOCK) {
		waiting()
		err = Wait(ctx, "its holder", 24*time.Hour, try)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), file.Close())
	}
	return file, nil
}

type final struct{ error }

// Final marks an error after which Wait has nothing to wait for.
func Final(err error) error { return final{err} }

// Wait polls until check passes. When the bound is reached it reports the last cause it saw.
func Wait(ctx context.Context, what string, bound time.Duration, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, bound)
	defer cancel()
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if end := new(final); errors.As(err, end) {
			return fmt.Errorf("wait for %s: %w", what, end.error)
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w; last seen: %w", what, ctx.Err(), last)
		case <-time.After(250 * time.Millisecond):
		}
	}
}
