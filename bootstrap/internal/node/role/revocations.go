package role

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"example.com/bootstrap/bootstrap/internal/cluster/backup"
	"example.com/bootstrap/bootstrap/internal/cluster/revocation"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/node/controlplane"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// bootGatherBound is how long a master that boots waits for the other hosts' revocations.
const bootGatherBound = 2 * time.Second

// revocationsStep comes before the API server's start, so that it never serves a revoked credential.
func (r *run) revocationsStep() plan.Step {
	return plan.Step{
		Name: "revocations", Change: "write the list of revoked credentials in " + state.AuthorizationDir,
		Done: func(context.Context) (bool, error) {
			// Do meets the same error.
			done, _ := controlplane.RevocationsEnforced(r.current())
			return done && r.current().Host.Joined, nil
		},
		Do: func(ctx context.Context) error {
			if !r.current().Host.Joined {
				if err := r.gatherRevocations(ctx); err != nil {
					return err
				}
			}
			return controlplane.EnforceRevocations(r.current())
		},
	}
}

// gatherRevocations gives a new master those that etcd may lack, as it does after a restore.
func (r *run) gatherRevocations(ctx context.Context) error {
	self := r.current()
	if inc := self.Host.Incarnation; inc == nil || inc.Restore == nil {
		return nil
	}
	ledger, err := backup.SavedLedgers(ctx, self, backup.KinOf(self))
	if err != nil {
		plan.Warnf(ctx, "credentials that were revoked after the last backup may be valid again: %v", err)
	}
	return r.mergeLedgers(ctx, ledger)
}

// resumeRevocations comes before a restored master's API server starts. It never holds the restore up.
func (r *run) resumeRevocations(ctx context.Context) error {
	if err := errors.Join(r.mergeLedgers(ctx, state.Ledger{}), controlplane.EnforceRevocations(r.current())); err != nil {
		plan.Warnf(ctx, "this master may accept revoked credentials: %v", err)
	}
	return nil
}

// mergeLedgers adds ledger, and those of the hosts that answer, to this host's.
func (r *run) mergeLedgers(ctx context.Context, ledger state.Ledger) error {
	answers, err := r.Network.Survey(ctx, r.current())
	if err != nil {
		return err
	}
	for _, a := range answers {
		ledger = ledger.Merge(a.Reply.Ledger)
	}
	_, err = r.Root.MergeLedger(ledger)
	return err
}

// revocationFiles may be absent on a master that an earlier release built. The step writes them.
func (r *run) revocationFiles() (files []file) {
	self := r.current()
	for _, path := range []string{kubeadm.RevokedWebhook, kubeadm.AuthorizationFile(self.Cluster)} {
		// The list changes with every revocation, and the API server reads it again by itself.
		f := file{path: path, replaceable: true, whole: hostfiles.Content(kubeadm.WholeAuthorization), repair: func(context.Context) error { return controlplane.EnforceRevocations(self) }}
		if path == kubeadm.RevokedWebhook {
			f.whole = hostfiles.Content(kubeadm.WholeWebhook)
		}
		// Another name is that of a configuration which this master has not applied yet.
		f.optional = !exists(r.Root, state.AuthorizationDir) || path != kubeadm.RevokedWebhook && path != kubeadm.AuthorizationFile(new(spec.Cluster))
		files = append(files, f)
	}
	return files
}

// bootRevocations brings a master that was off up to date before its API server starts. It needs no agent of its own.
func bootRevocations(ctx context.Context, self state.Self) error {
	if !controlplane.EnforcesRevocations(self) || !self.Host.Joined {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, bootGatherBound)
	defer cancel()
	if conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(self.Host.Address, spec.APIServerPort).String()); err == nil {
		// Only the kubelet restarts.
		return conn.Close()
	}
	return errors.Join(revocation.Gather(ctx, self), controlplane.EnforceRevocations(self))
}

// keepRevocations puts back a list that is missing, damaged or out of date while the agent is down.
func keepRevocations(env Env) error {
	self, err := env.readSelf()
	if errors.Is(err, state.ErrNoRole) || err == nil && !self.Host.Joined {
		return nil
	} else if err != nil {
		return err
	}
	return controlplane.EnforceRevocations(self)
}
