package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"example.com/bootstrap/bootstrap/internal/plan"
)

const (
	processPoll = 10 * time.Millisecond
	// exitBound is how long a killed process may take to go. One that a version 1 cgroup has frozen goes when it is thawed.
	exitBound = 10 * time.Second
)

// Process is a running Go program of this host, such as etcd. It stays that process if its id is used again.
type Process struct{ process *os.Process }

// FindProcess returns the process with this id, or nil for 0.
func FindProcess(pid int) *Process {
	if pid <= 0 {
		return nil
	}
	// On Unix it never fails.
	process, _ := os.FindProcess(pid)
	return &Process{process}
}

func (p *Process) dir() string { return "/proc/" + strconv.Itoa(p.process.Pid) }

// Running reports whether the process still exists. It takes nil.
func (p *Process) Running() bool {
	return p != nil && p.process.Signal(syscall.Signal(0)) == nil && !strings.HasPrefix(statusField(p.dir(), "State"), "Z")
}

// Frozen reports whether the kernel has not let the process run for all of patience, although the process wants neither
// a processor nor the disk: a signal, a debugger or a cgroup has stopped it. It returns at once for one that runs.
//
// No timeout can tell a frozen server from a slow one. So this sends SIGURG, which Go programs take at any moment and
// ignore, and sees whether it is taken.
func (p *Process) Frozen(ctx context.Context, patience time.Duration) bool {
	if p == nil || p.process.Signal(syscall.SIGURG) != nil {
		return false
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if poll(waiting, func() bool { return !p.signalled() }) || ctx.Err() != nil {
		return false
	}
	// In this order, since a thread that was busy a moment ago has taken the signal by the time that it sleeps.
	return !busy(p.threadStates()) && p.signalled() && p.Running()
}

func (p *Process) signalled() bool {
	pending, _ := strconv.ParseUint(statusField(p.dir(), "ShdPnd"), 16, 64)
	return pending&(1<<(syscall.SIGURG-1)) != 0
}

// threadStates returns the letter of each thread, as ps shows it.
func (p *Process) threadStates() (states string) {
	threads, _ := filepath.Glob(p.dir() + "/task/*") // The pattern is valid.
	for _, thread := range threads {
		letter, _, _ := strings.Cut(statusField(thread, "State"), " ")
		states += letter
	}
	return states
}

// busy reports whether a thread waits for a processor (R) or for the disk (D). A Go program always has threads that
// sleep, so D on all of them is a version 1 cgroup's freezer.
func busy(states string) bool {
	return strings.Contains(states, "R") || strings.Contains(states, "D") && strings.Trim(states, "D") != ""
}

// Kill ends the process at once, which resets its connections, and waits until it has gone.
func (p *Process) Kill(ctx context.Context) error {
	if err := p.process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("kill process %d: %w", p.process.Pid, err)
	}
	ctx, cancel := context.WithTimeout(ctx, exitBound)
	defer cancel()
	if !poll(ctx, func() bool { return !p.Running() }) {
		return fmt.Errorf("process %d was killed, and has not exited", p.process.Pid)
	}
	return nil
}

// KillIfSlow calls stop, and kills the process if stop takes longer than grace. It takes nil, and then only calls stop.
func (p *Process) KillIfSlow(ctx context.Context, grace time.Duration, stop func(context.Context) error) error {
	if p != nil {
		// If the signal fails, stop takes its usual time.
		defer time.AfterFunc(grace, func() { _ = p.process.Kill() }).Stop()
	}
	return stop(ctx)
}

// Terminate asks the process to stop, and waits a while for that. It takes nil.
func (p *Process) Terminate(ctx context.Context) {
	const grace = 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	if p != nil && p.process.Signal(syscall.SIGTERM) == nil {
		poll(ctx, func() bool { return !p.Running() })
	}
}

// poll reports whether done came true before ctx ended.
func poll(ctx context.Context, done func() bool) bool {
	for !done() {
		if !plan.Pause(ctx, processPoll) {
			return false
		}
	}
	return true
}

// statusField returns "" for a process or thread that has gone.
func statusField(dir, name string) string {
	status, _ := os.ReadFile(dir + "/status")
	_, rest, _ := strings.Cut(string(status), "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}
