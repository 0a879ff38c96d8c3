package role

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/cluster/backup"
	"example.com/bootstrap/bootstrap/internal/cluster/rotation"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/kube/addons"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/node/workload"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Lock takes the host's lock. While the agent follows a restore it waits, since the agent lets go now and then.
func Lock(ctx context.Context, root state.Root) (unlock func(), err error) {
	err = plan.Wait(ctx, "this host's part of a restore", func(context.Context) error {
		following, _ := root.Following() // The agent reports a record that can't be read.
		if unlock, err = host.Lock(root.Path(state.LockFile)); following == nil {
			return plan.Permanent(err)
		}
		return err
	})
	return unlock, err
}

// veto keeps empty hosts from forming a new etcd where the cluster may have had one before.
func (r *run) veto() func(context.Context) error {
	var (
		asked time.Time
		why   error
	)
	return func(ctx context.Context) error {
		switch {
		case r.opts.AwaitRestore:
			return fault.New("every member is empty, and waits for a restore", "run `bootstrap snapshot restore FILE --yes` on one master")
		case r.opts.NewCluster:
			return nil
		case why != nil && time.Since(asked) < 5*time.Second:
			return why
		}
		const anew = "to begin an empty cluster instead, add --new-cluster to one host's command"
		switch found, err := backup.Survivors(ctx, r.current()); {
		case err != nil:
			why = fault.WithHint(fmt.Errorf("every member is empty, and it is not known whether the cluster has backups: %w", err), "%s; %s", fault.Hint(err), anew)
		case len(found) > 0:
			why = fault.WithHint(fmt.Errorf("every member is empty, but the cluster has backups, the newest from %s", found[0].Time.Format(time.RFC3339)),
				"leave this running, and on one master run `%s --recovery-key FILE`; %s", state.RestoreCommand(0, nil), anew)
		default:
			why = nil
		}
		asked = time.Now()
		return why
	}
}

// restoredGeneration is the generation that a restore gave this host's spec, or 0.
func restoredGeneration(self state.Self) int64 {
	if inc := self.Host.Incarnation; inc != nil && inc.Restore != nil && inc.Restore.Spec == peers.SpecDigest(self.Config.Cluster) {
		return inc.Restore.Generation
	}
	return 0
}

// restoredAsItIs reports whether the snapshot brought back a set-up that still fits, so that the add-ons stay
// as it has them.
func restoredAsItIs(self state.Self) bool {
	inc := self.Host.Incarnation
	return inc != nil && inc.Restore != nil && inc.Restore.SameSpec
}

// clearRemovedFor is the longest that a restore waits to delete the pods of removed workers.
const clearRemovedFor = 15 * time.Second

// setUpRestored sets up a restored cluster, which shows the list of masters of the snapshot's incarnation.
func (r *run) setUpRestored(ctx context.Context) error {
	// An admission webhook can refuse the deletions until the cluster is set up, and its own pods run.
	clearing, cancel := context.WithTimeout(ctx, clearRemovedFor)
	defer cancel()
	if err := plan.Wait(clearing, "the API to delete the pods of removed workers", func(ctx context.Context) error { return r.Network.ClearRemovedNodes(ctx, r.current()) }); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		plan.Warnf(ctx, "pods are still bound to workers that were removed after the snapshot; run `bootstrap node remove NAME` for each: %v", err)
	}
	if restoredAsItIs(r.current()) {
		return r.publishRoster(ctx, hostfiles.Roster(r.current()))
	}
	// A snapshot that is taken before the set-up has ended must not pass for a finished one.
	pending := hostfiles.Roster(r.current())
	pending.Pending = true
	if err := r.publishRoster(ctx, pending); err != nil {
		return err
	}
	if err := r.setUpCluster(ctx); err != nil || !kubeadm.HasKubeProxy(r.current().Cluster) {
		return err
	}
	api, err := r.ownAPI()
	if err != nil {
		return err
	}
	// The snapshot's pods may have started with the snapshot's endpoint and settings.
	if err := plan.WaitFor(ctx, "the API to restart kube-proxy", clearRemovedFor, api.RestartKubeProxies); err != nil {
		plan.Warnf(ctx, "kube-proxy may still have the snapshot's settings; run `kubectl -n kube-system rollout restart daemonset kube-proxy`: %v", err)
	}
	return ctx.Err()
}

func (r *run) publishRoster(ctx context.Context, list roster.Roster) error {
	published, err := addons.Own(list)
	if err != nil {
		return err
	}
	return r.apply(ctx, "the list of masters", published)
}

// rejoinFor bounds one attempt to become a member, so that a missing quorum does not hold the host's lock for good.
const rejoinFor = time.Minute

// serverFor bounds one wait for the API server. If it stays down, the host's own command needs the lock to repair it.
const serverFor = 30 * time.Second

// Resume runs the steps of a host's role that a restore undoes: it enters inc, becomes a member, and brings its
// control plane back. The caller holds the host's lock, and calls again after any error.
func Resume(ctx context.Context, env Env, inc *state.Incarnation) error {
	self, err := env.Root.Self()
	if err != nil {
		return err
	}
	r := newRun(env, self, Options{})
	if inc.Restore.Generation > 0 && r.self.Host.Incarnation.Name() != inc.ID && inc.Restore.Spec != peers.SpecDigest(r.self.Config.Cluster) {
		// This host was away while the others were rebuilt under another spec, which now counts.
		r.self.Config.Generation = 1
	}
	if err := r.remember(inc); err != nil {
		return err
	}
	if err = r.resume(ctx); !errors.Is(err, errSuperseded) {
		return err
	}
	self = r.current()
	if _, _, err := findHost(ctx, env, self.Cluster, self.Host.Role, self.Host.ID); err != nil {
		return fmt.Errorf("the restored cluster no longer declares this host, so it stays stopped until `bootstrap reset --force --yes`: %w", err)
	}
	if err := r.remember(inc); err != nil {
		return err
	}
	return r.resume(ctx)
}

func (r *run) resume(ctx context.Context) (err error) {
	if err := r.catchUp(ctx); err != nil {
		return err
	}
	self := r.current()
	if r.project, err = workload.Load(ctx, self, r.Engines); err != nil {
		return err
	}
	steps := []plan.Step{r.certificatesStep()}
	if _, isMember := self.Member(); isMember {
		r.ownRestoredData(ctx)
		steps = append(steps, r.memberStep(r.member()).After("certificates"))
	}
	steps = append(steps, plan.Step{Name: "record", Do: r.succeed}.After(steps[len(steps)-1].Name))
	bounded, cancel := context.WithTimeout(ctx, rejoinFor)
	defer cancel()
	if _, err := plan.Run(bounded, steps); err != nil || self.Host.Role != spec.Master || !self.Host.Joined || self.Host.EtcdOnly {
		return err
	}
	if !restoredAsItIs(self) {
		r.needs = Needs(self)
		if err := r.openSupply(ctx, self.Cluster, r.Origin.Root); err != nil {
			return err
		}
		defer r.supply.Close()
	}
	ctx, cancel = context.WithTimeout(ctx, 5*rejoinFor)
	defer cancel()
	start := r.kubeletStep()
	start.Needs = []string{"revocations"}
	_, err = plan.Run(ctx, []plan.Step{
		r.filesStep("proxy-config", "write "+state.ProxyConfig, hostfiles.Proxy),
		r.keysStep(),
		plan.Step{Name: "revocations", Do: r.resumeRevocations}.After("keys"),
		start,
		r.trustStep().After(start.Name),
		plan.Step{Name: "api-server", Do: func(ctx context.Context) error {
			ctx, cancel := context.WithTimeoutCause(ctx, serverFor, fmt.Errorf("its data is restored, but %s passed", serverFor))
			defer cancel()
			return r.awaitAPIServer(ctx)
		}}.After("trust"),
		r.clusterStep().After("api-server"),
		r.markStep().After("api-server"),
	})
	return err
}

// succeed brings the restored data to the present keys, updates etcd's record of the cluster, and gives
// etcd back the revocations that the snapshot lacks.
func (r *run) succeed(ctx context.Context) error {
	return plan.Wait(ctx, "the restored etcd", func(ctx context.Context) error {
		self := r.current()
		client, err := cluster.Connect(ctx, self)
		if err != nil {
			return err
		}
		defer client.Close()
		if err := rotation.Refresh(ctx, client, self, self.Host.Incarnation); err != nil {
			return err
		}
		if err := cluster.Succeed(ctx, client, self, self.Host.Incarnation); err != nil {
			return err
		}
		return cluster.ShareLedger(ctx, client, self.Root)
	})
}

// ownRestoredData is for a data directory that the restore has had to create again. A failure does not hold the restore up.
func (r *run) ownRestoredData(ctx context.Context) {
	steps := slices.DeleteFunc(r.Machine.Prepare(Needs(r.current())), func(s plan.Step) bool { return s.Name != host.StepDataOwner })
	if _, err := plan.Run(ctx, steps); err != nil {
		plan.Warnf(ctx, "%v", err)
	}
}
