package lab

import (
	"context"
	"io"
	"os"

	"example.com/bootstrap/e2e/lab/internal/tool"
)

const (
	// lockFile is the same for every user and checkout, as the lab's names and addresses are.
	lockFile = "/tmp/bootstrap-lab.lock"
	// lockVariable tells a child, such as bin/lab under a test, that its parent holds the lock.
	lockVariable = "LAB_LOCK_HELD"
)

// Acquire waits until no other process is using this machine's one lab. Hold it around Create, Up
// and Down; a test binary holds it for its whole run. Child processes share it.
func Acquire(ctx context.Context, log io.Writer) (release func(), err error) {
	if os.Getenv(lockVariable) != "" {
		return func() {}, nil
	}
	lock, err := tool.Lock(ctx, lockFile, func() {
		newLogger(log).printf("waiting for the process that is using the lab (it holds %s)", lockFile)
	})
	if err != nil {
		return nil, err
	}
	release = func() {
		_ = os.Unsetenv(lockVariable)
		_ = lock.Close()
	}
	if err := os.Setenv(lockVariable, "1"); err != nil {
		release()
		return nil, err
	}
	return release, nil
}
