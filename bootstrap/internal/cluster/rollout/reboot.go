package rollout

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/cluster/health"
	"example.com/bootstrap/bootstrap/internal/cluster/operation"
	"example.com/bootstrap/bootstrap/internal/driver/host/reboot"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// rebootBound allows for a large server's firmware.
const rebootBound = 15 * time.Minute

// RebootOptions is what the user asked for.
type RebootOptions struct {
	change.Options
	change.RebootFlags
	// Continue is the run that has rebooted this master. It takes the place of the other flags.
	Continue string
}

// Reboot reboots hosts in turn, or finishes or ends the open change that does.
func Reboot(ctx context.Context, self state.Self, o RebootOptions) (*change.Result, error) {
	if o.Continue != "" {
		o.RebootFlags = change.RebootFlags{Resume: true}
		if err := awaitOwnReturn(ctx, self); err != nil {
			return nil, err
		}
	}
	return run(ctx, self, change.RebootCommand, o.Options, func(c *conn) (d decision, err error) {
		r := change.RebootRequest{RebootFlags: o.RebootFlags, ID: rand.Text()}
		switch open := c.open; {
		case o.Continue != "" && (open == nil || open.Run != o.Continue):
			return d, fault.WithHint(operation.ErrSuperseded, "`bootstrap status` shows whether it has ended")
		case open != nil && open.Command != change.RebootCommand:
			return d, open.Refusal()
		case open != nil:
			r.Open, r.Progress = new(change.Reboot), open.Progress
			if err := c.Unseal(open, r.Open); err != nil {
				return d, err
			}
		}
		if r.Facts, err = c.Observe(ctx); err != nil {
			return d, err
		}
		d.Planner, d.progress, err = r.Decide()
		planner, ok := d.Planner.(change.Reboot)
		if c.reboot = planner; err != nil || !ok || planner.Aborted {
			return d, err
		}
		var drained []string
		for _, t := range planner.Left(r.Facts, d.progress) {
			// This master's API server may still be starting, if it has just rebooted.
			isBack := t.Target.Peer.Identity() == r.Facts.Driver && r.Facts.Rebooted == planner.ID
			if t.Drains && r.Facts.NoAPI == nil && !isBack {
				drained = append(drained, t.Node)
			}
		}
		err = c.observeLosses(ctx, drained, &planner.Outlook)
		d.Planner, d.report = planner, func(result *change.Result) {
			result.Reboot = &change.Rebooting{Hosts: []string{}, Continues: result.EndedRun}
			for _, t := range planner.Turns {
				result.Reboot.Hosts = append(result.Reboot.Hosts, t.Target.String())
			}
		}
		return d, err
	})
}

// awaitOwnReturn waits for etcd, which this master may be needed for. It fails if the master has not rebooted, since
// another try would fail in the same way, and start a third.
func awaitOwnReturn(ctx context.Context, self state.Self) error {
	if last, err := reboot.Load(self.Root); err != nil {
		return err
	} else if !last.Done {
		return fault.New(peers.StaysUp+": "+last.Failure, "the change stays unfinished: "+operation.Record{Command: change.RebootCommand}.Hint())
	}
	return plan.WaitFor(ctx, "etcd", patience, func(ctx context.Context) error {
		client, err := cluster.Connect(ctx, self)
		if err == nil {
			defer client.Close()
		}
		return err
	})
}

// rebootedFor names the change for which this master has last rebooted.
func rebootedFor(root state.Root) string {
	// A record that can't be read proves nothing.
	if last, _ := reboot.Load(root); last.Done {
		return last.Change
	}
	return ""
}

func (c *conn) probeReboot(ctx context.Context, r *operation.Record, on change.Target) error {
	err := c.perform(ctx, on, c.newTask(r, peers.ProbeReboot))
	if err != nil && strings.Contains(err.Error(), peers.UnknownKind) {
		return fault.New(on.String()+" has an older bootstrap installed, which can't reboot it",
			"nothing was changed; give this release's image a name of its own, set `image` to that name in the cluster file, and apply it")
	}
	return err
}

func (c *conn) rebootHost(ctx context.Context, r *operation.Record, a change.RebootHost, on change.Target) error {
	return c.performAcrossReboot(ctx, on.String()+" to accept the reboot", on, func() peers.Task {
		t := c.newTask(r, peers.Reboot)
		t.Change, t.Continues = a.Change, a.Continues
		return t
	})
}

func (c *conn) awaitRebooted(ctx context.Context, r *operation.Record, on change.Target) error {
	err := c.performAcrossReboot(ctx, on.String()+" to come back", on, func() peers.Task {
		t := c.newTask(r, peers.Rebooted)
		t.Change = c.reboot.ID
		return t
	})
	if err == nil {
		plan.Infof(ctx, "the host has rebooted")
	}
	return err
}

// performAcrossReboot repeats a task until the host says that it is done or will not be. A shutdown can end a task, its
// pod or its agent in many ways, and none of those is an answer.
func (c *conn) performAcrossReboot(ctx context.Context, what string, on change.Target, task func() peers.Task) error {
	return plan.WaitFor(ctx, what, rebootBound, func(ctx context.Context) error {
		err := c.perform(ctx, on, task())
		switch {
		case err == nil:
			return nil
		case strings.Contains(err.Error(), peers.StaysUp):
			return plan.Permanent(err)
		case strings.Contains(err.Error(), peers.StillUp):
			return errors.New("it is shutting down")
		}
		// The text alone is not permanent.
		return errors.New(err.Error())
	})
}

func (c *conn) awaitRecovered(ctx context.Context, r *operation.Record, on change.Target) (err error) {
	// An API server that is starting denies what a kubelet asks about the checks' requests, and the kubelet remembers that for 30 s.
	if on.Peer.Role == spec.Master && c.reboot.Turn(on).Node != "" {
		err = plan.WaitFor(ctx, "its API server", patience, func(ctx context.Context) error {
			_, err := c.server(ctx, on.Peer)
			return err
		})
	}
	if err == nil {
		err = health.GateCordoned(ctx, c.self, r.Excuses(), patience, on.Worker)
	}
	if err != nil {
		return fmt.Errorf("%s has not come back healthy: %w", on, err)
	}
	return c.uncordon(ctx, on)
}

func (c *conn) uncordon(ctx context.Context, on change.Target) error {
	t := c.reboot.Turn(on)
	if !t.Drains {
		return nil
	}
	return plan.WaitFor(ctx, "the API to uncordon node "+t.Node, patience, func(ctx context.Context) error { return c.api.Uncordon(ctx, t.Node) })
}
