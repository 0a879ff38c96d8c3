// Package task is one host's part of `apply` or of a rotation. A task runs as a unit of its own, so that it
// outlives whoever asked for it, can replace the agent, and leaves the agent small.
package task

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/host/systemd"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

const (
	unit = "bootstrap-task.service"
	// runDir holds the latest task and its progress. Like the task, they end with a reboot.
	runDir = "/run/bootstrap/task"
)

var idPattern = regexp.MustCompile(`^[A-Za-z0-9]{1,40}$`)

func requestFile(root state.Root, id string) string { return root.Path(runDir + "/" + id + ".json") }
func progressFile(root state.Root, id string) string {
	return root.Path(runDir + "/" + id + ".progress")
}

func checkID(id string) error {
	if !idPattern.MatchString(id) {
		return rpc.Refuse(errors.New("a task's id is letters and digits"))
	}
	return nil
}

// Start starts a task on this host, unless it has been. It fails while another one runs.
func Start(ctx context.Context, root state.Root, t peers.Task) error {
	if err := checkID(t.ID); err != nil {
		return err
	}
	if _, err := os.Stat(progressFile(root, t.ID)); err == nil {
		return nil
	}
	if err := state.Save(requestFile(root, t.ID), t); err != nil {
		return err
	}
	err := systemd.Manager{}.Launch(ctx, unit, "This host's part of a change to its cluster", host.ProxyEnvironment, state.Binary, "task", t.ID)
	if errors.Is(err, systemd.ErrRunning) {
		if ours, err := taskUnit(root, t.ID).runs(ctx); ours || err != nil {
			return err
		}
		if t.Kind == peers.Rebooted {
			return errStillUp
		}
		return fault.New("an earlier task still runs there", "it stops automatically; `systemctl stop "+unit+"` there stops it now")
	}
	earlier, _ := filepath.Glob(root.Path(runDir + "/*"))
	for _, path := range earlier {
		if !strings.Contains(filepath.Base(path), t.ID) {
			_ = os.Remove(path) // The next task tries again.
		}
	}
	return err
}

func taskUnit(root state.Root, id string) unitRun {
	return unitRun{systemd.Manager{}, unit, id, progressFile(root, id)}
}

// State says how far a task has come. One that has died has ended, with an error.
func State(ctx context.Context, root state.Root, id string) (peers.TaskState, error) {
	if err := checkID(id); err != nil {
		return peers.TaskState{}, err
	}
	p, err := taskUnit(root, id).state(ctx)
	return p.TaskState, err
}

// Relay is the pod on a worker: it does for a worker what the agent does for the other hosts.
func Relay(ctx context.Context, root state.Root, encoded string) error {
	t, err := state.Decode[peers.Task]("$"+peers.RelayVariable, []byte(encoded))
	if err != nil {
		return fault.Usage(errors.New("$" + peers.RelayVariable + " holds no task that this release reads"))
	}
	if err := plan.Wait(ctx, "the task to start", func(ctx context.Context) error { return Start(ctx, root, t) }); err != nil {
		return err
	}
	return peers.Watch(ctx, string(t.Kind), time.Minute, func(ctx context.Context) (peers.TaskState, error) { return State(ctx, root, t.ID) })
}
