// Package rollout is the real cluster behind the change engine. From one master it observes the hosts, etcd and the
// API, and carries out the planners' actions: through an agent, or through a pod on a worker. It decides nothing.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/cluster/operation"
	"example.com/bootstrap/bootstrap/internal/cluster/publish"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

// patience bounds a wait for etcd, the API, a node or another API server.
const patience = 5 * time.Minute

// conn implements change.Conn.
type conn struct {
	operation.Journal
	// self is this master, under the latest generation.
	self   state.Self
	agents *rpc.Client
	// api is nil in a cluster without Kubernetes.
	api *kube.Client
	// open is the change that this run found, or nil.
	open *operation.Record
	// leftover is nil unless the first release has left an apply unfinished.
	leftover *change.Leftover
	yes      bool
	// beganBack says that the user asked for the rollback.
	beganBack bool

	// undeclared are the hosts to observe besides those of the stored configuration.
	undeclared []peers.Peer
	// dead are hosts that the change removes, as the run found them. Observe does not ask them again.
	dead []change.Host
	// facts are those of the last Observe.
	facts change.Facts
	// next is what a rotation which has not begun moves to.
	next pki.Keys
	// reboot is the planner of a run of `node reboot`.
	reboot change.Reboot
	// saved is where the snapshot from after a rotation lies.
	saved  string
	bundle bundle
	// staged holds, by worker, the cluster file that this run has staged there last.
	staged sync.Map
	// ownership is whether the change is still this run's, and addonsReady the gate of that name.
	ownership, addonsReady sharedLook
}

// connect reads where the cluster stands.
func connect(ctx context.Context, self state.Self, yes bool) (c *conn, err error) {
	if self.Host.Incarnation == nil {
		return nil, fault.New("this master's cluster has not formed yet", "until then, correct the hosts' files and run their commands again")
	}
	if !self.Host.Joined && !self.Cluster.Etcd.Only {
		return nil, fault.New("this master has not finished joining", "run the command on one that has; if none can under the cluster's configuration, run `bootstrap reset --force --yes` on every host and start again")
	}
	c = &conn{yes: yes}
	c.Journal = operation.Journal{Secrets: self.Secrets, InEtcd: func(ctx context.Context, what string, do func(context.Context, operation.Store) error) error {
		return c.inEtcd(ctx, what, func(ctx context.Context, client *etcd.Client) error { return do(ctx, client) })
	}}
	// The record comes first: a change that publishes or ends after this is noticed when the run begins.
	c.self = self
	if err := c.readOpen(ctx); err != nil {
		return nil, err
	}
	if self, err = publish.Latest(ctx, self); err != nil {
		return nil, err
	}
	return c, c.become(self)
}

// become makes this run's clients and its seal those of a generation, since each phase of a rotation has others.
func (c *conn) become(self state.Self) (err error) {
	c.self, c.Secrets = self, self.Secrets
	if self.Host.Joined {
		if c.api, err = peers.API(self); err != nil {
			return err
		}
	}
	agents, err := peers.Dial(self, time.Now())
	if err != nil {
		return err
	}
	if c.agents != nil {
		c.agents.Close()
	}
	c.agents = agents
	return nil
}

// restartBound is far more than a member takes to stop and serve again.
const restartBound = 30 * time.Second

func (c *conn) readOpen(ctx context.Context) error {
	client, err := cluster.Connect(ctx, c.self)
	if err != nil {
		// This master's list of members may be an old one.
		var failed error
		if c.self, failed = publish.Latest(ctx, c.self); failed != nil {
			return failed
		}
		client, err = cluster.Connect(ctx, c.self)
	}
	// A task outlives a run that is killed, and the restart of one member takes a small cluster's quorum away.
	if err != nil && len(c.self.Cluster.EtcdMembers()) < 3 {
		err = plan.WaitFor(ctx, "a member that may be restarting", restartBound, func(ctx context.Context) (err error) {
			client, err = cluster.Connect(ctx, c.self)
			return err
		})
	}
	if err != nil {
		return fault.WithHint(fmt.Errorf("etcd has no quorum: %w", err), "`bootstrap status` says what to do; a member that is only stopped starts with its host's bootstrap command")
	}
	defer client.Close()
	if c.open, err = operation.Current(ctx, client); err != nil {
		return err
	}
	data, _, err := client.Read(ctx, operation.UnfinishedKey)
	if err != nil || data == nil {
		return err
	}
	left, err := state.Decode[change.Leftover]("etcd's key "+operation.UnfinishedKey, data)
	c.leftover = &left
	return err
}

func (c *conn) close() {
	c.agents.Close()
	c.bundle.close()
}

// decision is a planner, and what has been done for it.
type decision struct {
	change.Planner[change.Facts]
	progress operation.Progress
	// report, if set, adds to the result of a run that has not failed.
	report func(*change.Result)
}

// run carries out what decide returns. It decides again if another run got further meanwhile.
func run(ctx context.Context, self state.Self, command string, o change.Options, decide func(*conn) (decision, error)) (*change.Result, error) {
	c, err := connect(ctx, self, o.Yes)
	if err != nil {
		return nil, err
	}
	defer c.close()
	d, err := decide(c)
	if err != nil {
		return nil, err
	}
	c.beganBack = d.progress.Back
	result, err := change.Run(ctx, c, change.Change[change.Facts]{
		Command: command, Host: self.Host.Identity().String(), Planner: d.Planner, Progress: d.progress, Facts: c.facts, Open: c.open,
	}, o)
	if errors.Is(err, operation.ErrMoved) {
		plan.Infof(ctx, "%v, so it is planned again", err)
		return run(ctx, self, command, o, decide)
	}
	if result != nil {
		result.Generation = c.self.Config.Generation
	}
	if err == nil && d.report != nil {
		d.report(result)
	}
	return result, err
}

// Begin also makes sure that no whole change has run since the plan was made.
func (c *conn) Begin(ctx context.Context, r, seen *operation.Record) error {
	if err := c.Journal.Begin(ctx, r, seen); err != nil {
		return err
	}
	latest, err := publish.Latest(ctx, c.self)
	if err == nil && latest.Config.Generation != c.self.Config.Generation {
		err = operation.ErrMoved
	}
	if err != nil && seen == nil {
		return errors.Join(err, c.Journal.End(ctx, r))
	}
	return err
}

// End also drops what the first release had left, which this change has taken over.
func (c *conn) End(ctx context.Context, r *operation.Record) error {
	if c.leftover != nil && r.Command == change.ApplyCommand && len(r.Done) > 0 {
		if err := c.inEtcd(ctx, "close the change", func(ctx context.Context, client *etcd.Client) error {
			_, err := client.Delete(ctx, operation.UnfinishedKey)
			return err
		}); err != nil {
			return err
		}
	}
	return c.Journal.End(ctx, r)
}

// inEtcd connects anew for each attempt, since members and certificates change under a change.
func (c *conn) inEtcd(ctx context.Context, what string, do func(context.Context, *etcd.Client) error) error {
	return plan.WaitFor(ctx, "etcd to "+what, patience, func(ctx context.Context) error { return once(ctx, c.self, do) })
}

// once refuses an etcd that was restored since the run began. Its snapshot may hold this very change.
func once(ctx context.Context, self state.Self, do func(context.Context, *etcd.Client) error) error {
	restored := plan.Permanent(fault.WithHint(operation.ErrRestored, "once `bootstrap status` is healthy, `bootstrap config get` shows the configuration; apply the file again if you still want it"))
	if heardOfRestore(self) {
		return restored
	}
	client, err := cluster.Connect(ctx, self)
	if err != nil {
		return err
	}
	defer client.Close()
	if record, err := cluster.ReadRecord(ctx, client); err != nil {
		return err
	} else if record != nil && record.Incarnation.Succeeds(self.Host.Incarnation) {
		return restored
	}
	// A restored etcd serves for a moment before its record says so, and may lack the change.
	if err = do(ctx, client); operation.Lost(err) && heardOfRestore(self) {
		return restored
	}
	return err
}

// heardOfRestore reports whether this host follows, or has followed, a restore that self does not know.
func heardOfRestore(self state.Self) bool {
	if next, err := self.Root.Following(); err == nil && next.Succeeds(self.Host.Incarnation) {
		return true
	}
	now, err := self.Root.Host()
	return err == nil && now.Incarnation.Succeeds(self.Host.Incarnation)
}

// whileOwned ends work as soon as the change is another run's, or a restore has ended it.
func (c *conn) whileOwned(ctx context.Context, r *operation.Record, work func(context.Context) error) error {
	const askEvery = 2 * time.Second
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func(self state.Self, run string) {
		for plan.Pause(ctx, askEvery) {
			if err := c.ownership.get(askEvery/2, func() error {
				return once(ctx, self, func(ctx context.Context, client *etcd.Client) error { return operation.Check(ctx, client, run) })
			}); operation.Lost(err) {
				cancel(err)
			}
		}
	}(c.self, r.Run)
	err := work(ctx)
	if lost := context.Cause(ctx); operation.Lost(lost) {
		return lost
	}
	return err
}

// Do implements change.Conn.
func (c *conn) Do(ctx context.Context, r *operation.Record, action change.Action, t change.Target) error {
	return c.whileOwned(ctx, r, func(ctx context.Context) error {
		switch a := action.(type) {
		case change.Stage:
			return c.stage(ctx, r, a, t)
		case change.Prepare:
			if err := c.awaitAgents(ctx, a.Hosts); err != nil {
				return err
			}
			return Prepare(ctx, c.self, r, a.Reason, func(path string) string { return path + " on " + c.self.Host.Identity().String() })
		case change.Publish:
			return c.publish(ctx, a)
		case change.PublishRecipient:
			return c.publishRecipient(ctx, a)
		case change.PublishPhase:
			return c.publishPhase(ctx, r, a)
		case change.FollowNodeTrust:
			return c.visitNode(ctx, r, a, t)
		case change.SyncTrust:
			return c.rotation(a.Parts).SyncTrust(ctx)
		case change.NoteSwitched:
			return c.noteSwitched(ctx, r, a)
		case change.RewriteSecrets:
			return c.rotation(a.Parts).RewriteSecrets(ctx)
		case change.RestartPods:
			c.awaitControllers(ctx)
			return c.rotation(a.Parts).RestartPods(ctx, a.Users)
		case change.CheckDependents:
			return c.checkDependents(ctx, r, a)
		case change.Sweep:
			return c.rotation(a.Parts).Sweep(ctx)
		case change.Snapshot:
			return c.snapshot(ctx)
		case change.Drain:
			return c.drainLeaver(ctx, a.Leaver)
		case change.Remove:
			return c.remove(ctx, r, a.Leaver)
		case change.Join:
			return c.awaitJoiner(ctx, t.Peer)
		case change.FollowMember:
			return c.perform(ctx, t, c.newTask(r, peers.FollowMember))
		case change.Follow:
			return c.perform(ctx, t, c.newTask(r, peers.FollowHost))
		case change.FollowTrust:
			return c.perform(ctx, t, c.newTask(r, peers.FollowTrust))
		case change.NoteApplied:
			return c.noteApplied(ctx, t.Worker)
		case change.SyncPools:
			return c.syncPools(ctx)
		case change.NoteBehind:
			return c.note(ctx, t.Worker, change.Unfinished)
		case change.Upload:
			return c.upload(ctx, r, a)
		case change.RemoveNetwork:
			return c.removeNetwork(ctx)
		case change.ClearNetwork:
			return c.perform(ctx, t, c.newTask(r, peers.ClearNetwork))
		case change.UnblockAddons:
			return c.unblockAddons(ctx)
		case change.ApplyAddons:
			return c.applyAddons(ctx, a)
		case change.PruneAddons:
			return c.pruneAddons(ctx, a)
		case change.CheckKubelets:
			return c.checkKubelets(ctx)
		case change.ProbeReboot:
			return c.probeReboot(ctx, r, t)
		case change.RebootHost:
			return c.rebootHost(ctx, r, a, t)
		case change.Uncordon:
			return c.uncordon(ctx, t)
		case change.AwaitAPI:
			_, err := c.awaitNodes(ctx)
			return err
		case change.Verify:
			return Verify(ctx, c.self, r)
		}
		return fmt.Errorf("this cluster has no action %s", action.Kind())
	})
}

// Await implements change.Conn.
func (c *conn) Await(ctx context.Context, r *operation.Record, gate change.Gate, on []change.Target) error {
	return c.whileOwned(ctx, r, func(ctx context.Context) error {
		switch gate {
		case change.NoWorse, change.Repaired:
			return AwaitNoWorse(ctx, c.self, r, gate, on)
		case change.NetworkReady:
			return c.awaitNetwork(ctx)
		case change.AddonsReady:
			return c.addonsReady.get(0, func() error { return c.awaitAddons(ctx) })
		}
		return sideBySide(on, func(_ int, t change.Target) error { return c.awaitOn(ctx, r, gate, t) })
	})
}

func (c *conn) awaitOn(ctx context.Context, r *operation.Record, gate change.Gate, t change.Target) error {
	switch gate {
	case change.QuorumSpare:
		return c.awaitSpare(ctx, r, t.Peer)
	case change.OtherServers:
		return c.awaitOtherServers(ctx, t.Peer)
	case change.Staged:
		return c.beginWorker(ctx, r, t)
	case change.Drained:
		return c.drain(ctx, c.nodeName(t), r.Command == change.ApplyCommand)
	case change.Rebooted:
		return c.awaitRebooted(ctx, r, t)
	case change.Recovered:
		return c.awaitRecovered(ctx, r, t)
	case change.NodeReady:
		return c.awaitNode(ctx, c.nodeName(t))
	}
	return fmt.Errorf("this cluster has no gate %q", gate)
}
