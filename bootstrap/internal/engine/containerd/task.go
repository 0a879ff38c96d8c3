package containerd

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
)

// monitorRace is how long an operation keeps trying while the restart monitor may be working on the
// same task. The daemon offers no lock, and reports such a clash with no error code of its own.
const monitorRace = 3 * time.Second

// taskOf returns a container's task. Where it has none, the task is nil and the status empty.
func taskOf(ctx context.Context, c client.Container) (client.Task, client.Status, error) {
	task, err := c.Task(ctx, nil)
	if err != nil {
		return nil, client.Status{}, ignoreNotFound(err)
	}
	status, err := task.Status(ctx)
	if err != nil {
		return nil, client.Status{}, ignoreNotFound(err)
	}
	return task, status, nil
}

// startTask starts a new task in place of any that the container has.
func startTask(ctx context.Context, c client.Container, logPath string) (client.Task, error) {
	if err := killTask(ctx, c); err != nil {
		return nil, err
	}
	task, err := c.NewTask(ctx, cio.LogFile(logPath))
	if err != nil {
		return nil, err
	}
	return task, task.Start(ctx)
}

// reviveTask makes a container that the monitor watches run, whichever of the two gets there first.
func reviveTask(ctx context.Context, c client.Container, logPath string) error {
	return retry(ctx, monitorRace, func() error {
		task, status, err := taskOf(ctx, c)
		switch {
		case err != nil || status.Status == client.Running:
			return err
		case status.Status == client.Paused:
			return task.Resume(ctx)
		}
		_, err = startTask(ctx, c, logPath)
		return err
	})
}

// terminateTask sends SIGTERM and waits until the task has ended or grace has passed.
func terminateTask(ctx context.Context, task client.Task, grace time.Duration) error {
	waitCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	exited, err := task.Wait(waitCtx)
	if err != nil {
		return ignoreNotFound(err)
	}
	if err := task.Kill(ctx, syscall.SIGTERM); err != nil {
		return ignoreNotFound(err)
	}
	select {
	case <-exited:
	case <-time.After(grace):
	}
	return ctx.Err()
}

// killTask ends and deletes a container's task, in whatever state it is.
func killTask(ctx context.Context, c client.Container) error {
	task, status, err := taskOf(ctx, c)
	if task == nil {
		return err
	}
	if status.Status == client.Paused {
		// A frozen process doesn't die.
		if err := task.Resume(ctx); err != nil {
			return ignoreNotFound(err)
		}
	}
	var opts []client.ProcessDeleteOpts
	if status.Status != client.Stopped {
		opts = append(opts, client.WithProcessKill)
	}
	_, err = task.Delete(ctx, opts...)
	return ignoreNotFound(err)
}

// awaitExit returns a task's exit code. It calls tick at intervals, and outlasts a restart of the daemon.
func awaitExit(ctx context.Context, task client.Task, tick func() error) (int, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	exited, err := task.Wait(ctx)
	for err == nil {
		select {
		case <-ticker.C:
			err = tick()
		case exit := <-exited:
			if exit.Error() == nil {
				return int(exit.ExitCode()), nil
			}
			if ctx.Err() != nil {
				return 0, ctx.Err()
			}
			if err := retry(ctx, reconnectTimeout, func() error { _, err := task.Status(ctx); return err }); err != nil {
				return 0, errors.Join(exit.Error(), err)
			}
			exited, err = task.Wait(ctx)
		}
	}
	return 0, err
}
