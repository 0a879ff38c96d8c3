// Package systemd controls a host's units over systemd's private socket, which needs root and no
// D-Bus daemon.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"

	"example.com/bootstrap/bootstrap/atomicfile"
)

// callLimit bounds one call. It is longer than systemd's default for a stop followed by a start.
const callLimit = 4 * time.Minute

// Unit is what systemd knows of a unit.
type Unit struct {
	// Exists is true for a masked unit too.
	Exists, Masked bool
	Active         bool
	// Disabled says that the unit could be enabled and is not, or only until the next boot.
	Disabled bool
	// Stale says that its files have changed since systemd read them.
	Stale bool
	// Invocation differs each time the unit is started.
	Invocation string
	// Command is a service's main command line.
	Command []string
	// MainPID is 0 unless a service runs.
	MainPID int
	// Started is when its main process was last started, and Restarts how often systemd has done that by itself.
	Started  time.Time
	Restarts int
	// KillsChildren says that a stop also ends the processes that the service has started.
	KillsChildren bool
}

// Manager is the running systemd. Each call makes its own connection.
type Manager struct{}

// dial returns a connection on which systemd has answered once. A first message that arrives in one
// read with the end of the handshake can lie unread until more follows, so the ping is repeated.
func dial(ctx context.Context) (*godbus.Conn, error) {
	conn, err := godbus.Dial("unix:path=/run/systemd/private", godbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	if err := conn.Auth([]godbus.Auth{godbus.AuthExternal(strconv.Itoa(os.Getuid()))}); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	manager := conn.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1")
	for patience := 2 * time.Millisecond; ; patience *= 2 {
		ping := manager.GoWithContext(ctx, "org.freedesktop.DBus.Peer.Ping", 0, make(chan *godbus.Call, 1))
		select {
		case <-ping.Done:
			// Any answer will do. A connection that has ended fails the call that follows.
			return conn, nil
		case <-time.After(patience):
		}
	}
}

func call(ctx context.Context, what string, f func(context.Context, *dbus.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	conn, err := dbus.NewConnection(func() (*godbus.Conn, error) { return dial(ctx) })
	if err != nil {
		return fmt.Errorf("%s: connect to systemd: %w", what, err)
	}
	defer conn.Close()
	if err := f(ctx, conn); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

type enqueue func(conn *dbus.Conn, ctx context.Context, unit, mode string, done chan<- string) (int, error)

func job(ctx context.Context, verb, unit, mode string, add enqueue) error {
	return call(ctx, verb+" "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		// A unit that has hit its start limit refuses jobs. One that is not loaded has nothing to reset.
		_ = conn.ResetFailedUnitContext(ctx, unit)
		done := make(chan string, 1)
		if _, err := add(conn, ctx, unit, mode, done); err != nil {
			return err
		}
		select {
		case result := <-done:
			if result != "done" && result != "skipped" {
				return fmt.Errorf("systemd reports %q", result)
			}
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func named(err error, name string) bool {
	var e godbus.Error
	return errors.As(err, &e) && e.Name == "org.freedesktop.systemd1."+name
}

// Start starts unit and waits until systemd counts it as started.
func (Manager) Start(ctx context.Context, unit string) error {
	return job(ctx, "start", unit, "replace", (*dbus.Conn).StartUnitContext)
}

// Stop stops unit. One that does not exist is stopped already.
func (Manager) Stop(ctx context.Context, unit string) error {
	if err := job(ctx, "stop", unit, "replace", (*dbus.Conn).StopUnitContext); !named(err, "NoSuchUnit") {
		return err
	}
	return nil
}

// Restart restarts unit alone. Some releases of docker.service require containerd.service, and an
// ordinary restart of that would take every Docker container down with it.
func (Manager) Restart(ctx context.Context, unit string) error {
	return job(ctx, "restart", unit, "ignore-requirements", (*dbus.Conn).RestartUnitContext)
}

// Refresh has a running service read its own configuration again.
func (Manager) Refresh(ctx context.Context, unit string) error {
	return job(ctx, "reload", unit, "replace", (*dbus.Conn).ReloadUnitContext)
}

// ShuttingDown reports whether the host is powering off or rebooting.
func (Manager) ShuttingDown(ctx context.Context) (stopping bool, err error) {
	err = call(ctx, "read the state of systemd", func(ctx context.Context, conn *dbus.Conn) error {
		state, err := conn.SystemStateContext(ctx)
		stopping = err == nil && state.Value.Value() == "stopping"
		return err
	})
	return stopping, err
}

// Reload has systemd read the unit files again.
func (Manager) Reload(ctx context.Context) error {
	return call(ctx, "reload systemd", func(ctx context.Context, conn *dbus.Conn) error { return conn.ReloadContext(ctx) })
}

// Enable makes unit start at boot, and reloads systemd.
func (Manager) Enable(ctx context.Context, unit string) error {
	return call(ctx, "enable "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		_, links, err := conn.EnableUnitFilesContext(ctx, []string{unit}, false, true)
		if err != nil {
			return err
		}
		// systemd does not sync the links that it makes.
		for _, link := range links {
			if err := atomicfile.SyncDir(filepath.Dir(link.Filename)); err != nil {
				return err
			}
		}
		return conn.ReloadContext(ctx)
	})
}

// Disable undoes Enable. A unit that does not exist is disabled already.
func (m Manager) Disable(ctx context.Context, unit string) error {
	if u, err := m.Unit(ctx, unit); err != nil || !u.Exists || u.Masked {
		return err
	}
	return call(ctx, "disable "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		if _, err := conn.DisableUnitFilesContext(ctx, []string{unit}, false); err != nil {
			return err
		}
		return conn.ReloadContext(ctx)
	})
}

// Active reports whether unit is running.
func (Manager) Active(ctx context.Context, unit string) (active bool, err error) {
	err = call(ctx, "inspect "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		p, err := conn.GetUnitPropertyContext(ctx, unit, "ActiveState")
		active = err == nil && isActive(p.Value.Value())
		return err
	})
	return active, err
}

func isActive(state any) bool { return state == "active" || state == "reloading" }

// Unit describes a unit. One that does not exist is no error.
func (Manager) Unit(ctx context.Context, name string) (Unit, error) {
	var u Unit
	err := call(ctx, "inspect "+name, func(ctx context.Context, conn *dbus.Conn) error {
		p, err := conn.GetAllPropertiesContext(ctx, name)
		if err != nil {
			return err
		}
		u.Exists = p["LoadState"] != "not-found"
		u.Masked = p["LoadState"] == "masked"
		u.Active = isActive(p["ActiveState"])
		u.Disabled = p["UnitFileState"] == "disabled" || p["UnitFileState"] == "enabled-runtime"
		u.Stale, _ = p["NeedDaemonReload"].(bool)
		u.KillsChildren = p["KillMode"] != "process" && p["KillMode"] != "none"
		pid, _ := p["MainPID"].(uint32)
		u.MainPID = int(pid)
		started, _ := p["ExecMainStartTimestamp"].(uint64)
		restarts, _ := p["NRestarts"].(uint32)
		u.Started, u.Restarts = time.UnixMicro(int64(started)), int(restarts)
		id, _ := p["InvocationID"].([]byte)
		u.Invocation = fmt.Sprintf("%x", id)
		// Each entry of ExecStart begins with the program's path and its argument list.
		if starts, _ := p["ExecStart"].([][]any); len(starts) > 0 && len(starts[0]) > 1 {
			u.Command, _ = starts[0][1].([]string)
		}
		return nil
	})
	return u, err
}

// Swaps names the swap units that systemd has loaded.
func (Manager) Swaps(ctx context.Context) ([]string, error) {
	var names []string
	err := call(ctx, "list swap units", func(ctx context.Context, conn *dbus.Conn) error {
		units, err := conn.ListUnitsByPatternsContext(ctx, nil, []string{"*.swap"})
		for _, u := range units {
			if u.LoadState == "loaded" {
				names = append(names, u.Name)
			}
		}
		return err
	})
	return names, err
}

// RestartAfterExit has systemd restart unit alone, as Restart does, two seconds after this process has ended.
func (Manager) RestartAfterExit(ctx context.Context, unit string) error {
	script := fmt.Sprintf("while [ -d /proc/%d ]; do sleep 1; done; sleep 2; exec systemctl restart --job-mode=ignore-requirements %q", os.Getpid(), unit)
	return call(ctx, "schedule a restart of "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		_, err := conn.StartTransientUnitContext(ctx, "bootstrap-restart-"+unit, "fail", []dbus.Property{
			dbus.PropDescription("Restart " + unit + " once bootstrap has exited"),
			dbus.PropExecStart([]string{"/bin/sh", "-c", script}, false),
			{Name: "CollectMode", Value: godbus.MakeVariant("inactive-or-failed")},
		}, nil)
		if named(err, "UnitExists") {
			return nil
		}
		return err
	})
}

// Journal returns the last lines that unit logged, or "" where they can't be read.
func (Manager) Journal(ctx context.Context, unit string, lines int) string {
	// The caller often asks because its own deadline has passed.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, "journalctl", "--unit", unit, "--lines", strconv.Itoa(lines),
		"--output", "cat", "--no-pager", "--quiet").Output()
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(out))
}
