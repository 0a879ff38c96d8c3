package host

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// TestProcessThatIdles is the child of the next test.
func TestProcessThatIdles(t *testing.T) {
	if os.Getenv("BOOTSTRAP_TEST_CHILD") == "" {
		t.Skip("only TestOnlyAStoppedProcessIsFrozen runs it")
	}
	fmt.Println("running")
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func TestOnlyAStoppedProcessIsFrozen(t *testing.T) {
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestProcessThatIdles$")
	child.Env = append(os.Environ(), "BOOTSTRAP_TEST_CHILD=1")
	_, err := child.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	output, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err == nil {
		_, err = bufio.NewReader(output).ReadString('\n')
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = child.Wait() }()
	defer func() { _ = child.Process.Kill() }()
	p := FindProcess(child.Process.Pid)
	// With no patience at all, the process looks as slow as any can.
	for range 200 {
		if p.Frozen(t.Context(), 0) {
			t.Fatal("an idle process counts as frozen")
		}
	}
	if err := child.Process.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	poll(t.Context(), func() bool { return strings.Trim(p.threadStates(), "T") == "" })
	if !p.Frozen(t.Context(), 20*time.Millisecond) {
		t.Fatal("a stopped process does not count as frozen")
	}
	if err := p.Kill(t.Context()); err != nil || p.Running() || p.Frozen(t.Context(), 0) {
		t.Fatalf("after the kill (%v), it is running: %t", err, p.Running())
	}
}

func TestWhichThreadsAreBusy(t *testing.T) {
	for states, want := range map[string]bool{"SSSS": false, "TTTT": false, "DDDD": false, "SSRS": true, "DSSS": true, "SDDS": true} {
		if busy(states) != want {
			t.Errorf("busy(%s) is %t", states, !want)
		}
	}
}

func TestOnlyASlowStopEndsInAKill(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "3600")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	p, refused := FindProcess(child.Process.Pid), errors.New("refused")
	for _, p := range []*Process{nil, p} {
		if err := p.KillIfSlow(t.Context(), time.Hour, func(context.Context) error { return refused }); !errors.Is(err, refused) {
			t.Errorf("a stop that fails at once: %v", err)
		}
	}
	if !p.Running() {
		t.Fatal("it was killed within its grace")
	}
	if err := p.KillIfSlow(t.Context(), time.Millisecond, func(context.Context) error { return child.Wait() }); fmt.Sprint(err) != "signal: killed" {
		t.Errorf("a stop that waits for the process: %v", err)
	}
}
