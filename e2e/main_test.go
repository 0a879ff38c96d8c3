//go:build e2e

// Package e2e holds the scenarios: real etcd, containers and kubeadm on the lab's hosts, driven through
// the public commands. Those tagged `full` run only in `make e2e-full`.
package e2e

import (
	"context"
	"fmt"
	"os"
	"testing"

	"example.com/bootstrap/e2e/lab"
)

// keepLab leaves the last scenario's hosts up, to look at.
func keepLab() bool { return os.Getenv("LAB_KEEP") != "" }

func TestMain(m *testing.M) {
	ctx := context.Background()
	release, err := lab.Acquire(ctx, os.Stderr)
	if err == nil {
		defer release()
		if m.Run(); !keepLab() {
			err = lab.Down(ctx, os.Stderr)
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
