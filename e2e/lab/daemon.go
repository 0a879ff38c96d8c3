package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"example.com/bootstrap/e2e/lab/internal/tool"
)

// daemon is a process that outlives the one that starts it. Its value is a directory, which holds
// its pid and log, and which its command line must name: that tells it from a later owner of the pid.
type daemon string

func (d daemon) path(name string) string { return filepath.Join(string(d), name) }

func (d daemon) start(cmd *exec.Cmd) error {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	log, err := os.Create(d.path("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid = true
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	if err := os.WriteFile(d.path("pid"), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600); err != nil {
		return errors.Join(err, cmd.Process.Kill())
	}
	return nil
}

// pid returns 0 unless the daemon is running.
func (d daemon) pid() int {
	text, err := os.ReadFile(d.path("pid"))
	if err != nil {
		return 0
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return 0
	}
	var commandLine []byte
	if runtime.GOOS == "linux" {
		commandLine, err = os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	} else {
		commandLine, err = exec.Command("ps", "-ww", "-o", "command=", "-p", string(text)).Output()
	}
	if err != nil || !strings.Contains(string(commandLine), string(d)) {
		return 0
	}
	return pid
}

func (d daemon) lastWords() string {
	log, _ := os.ReadFile(d.path("log"))
	return tool.Tail(string(log))
}

func (d daemon) kill(ctx context.Context) error {
	pid := d.pid()
	if pid == 0 {
		return nil
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("end process %d: %w", pid, err)
	}
	return tool.Wait(ctx, "the end of "+filepath.Base(string(d)), time.Minute, func(context.Context) error {
		if d.pid() != 0 {
			return fmt.Errorf("process %d is running", pid)
		}
		return nil
	})
}
