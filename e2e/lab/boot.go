package lab

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"example.com/bootstrap/e2e/lab/internal/tool"
)

// bootBound allows for several emulated machines on two cores.
const bootBound = 10 * time.Minute

// awaitScript waits for a unit's first start to end. It doesn't mind a unit that fails or is gone,
// since a scenario may have broken it on purpose.
const awaitScript = `until systemctl is-active --quiet basic.target 2>/dev/null; do sleep 0.2; done
while [ -n "$(systemctl list-jobs --no-legend dbus.service containerd.service docker.service)" ]; do sleep 0.2; done`

// awaitBoot waits for the first boot that the console shows after the container's start, or after since.
func (h *Host) awaitBoot(ctx context.Context, since string) error {
	bounded, cancel := context.WithTimeout(ctx, bootBound)
	defer cancel()
	err := h.awaitSystemd(bounded, since)
	if err == nil {
		_, err = h.Sh(bounded, awaitScript)
	}
	if err != nil {
		return fmt.Errorf("boot %s: %w\nits console:\n%s", h.Name, err, tool.Tail(h.console(ctx)))
	}
	return nil
}

// awaitSystemd watches the console, since a command can't ask yet. On cgroup v2, a process that enters
// a container before systemd has left the root cgroup keeps it from handing the controllers down.
func (h *Host) awaitSystemd(ctx context.Context, since string) error {
	target := "basic.target"
	if h.Virtual {
		target = "multi-user.target"
	}
	if since == "" {
		started, err := h.lab.engine.words(ctx, "inspect", "--format", "{{.State.StartedAt}}", h.container())
		if err != nil {
			return err
		}
		since = started[0]
	}
	cmd := h.lab.engine.command(ctx, "logs", "--follow", "--since", since, h.container())
	console, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	for lines := bufio.NewReader(console); ; {
		line, err := lines.ReadString('\n')
		if _, reached, _ := strings.Cut(line, "Reached target"); strings.Contains(reached, target) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("wait for %s: %w", target, cmp.Or(ctx.Err(), errors.New("the host has stopped")))
		}
	}
}

func (h *Host) console(ctx context.Context) string {
	out, err := tool.Output(h.lab.engine.command(ctx, "logs", h.container()))
	if err != nil {
		return err.Error()
	}
	return out
}

// Reboot restarts the host, and returns as PowerOn does. A virtual machine shuts down in order and
// starts its kernel again. A container is killed, which loses no write.
func (h *Host) Reboot(ctx context.Context) error {
	if !h.Virtual {
		if err := h.PowerOff(ctx); err != nil {
			return err
		}
		return h.PowerOn(ctx)
	}
	h.lab.log.printf("rebooting %s", h.Name)
	// The console's lines have the times of the engine's clock.
	now, err := h.lab.engine.words(ctx, "info", "--format", "{{.SystemTime}}")
	if err != nil {
		return err
	}
	// The delay lets this command end before its connection does.
	if _, err := h.Sh(ctx, "systemd-run --quiet --on-active 2 --timer-property AccuracySec=1ms systemctl reboot"); err != nil {
		return err
	}
	return h.awaitBoot(ctx, now[0])
}
