package role

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// checkWelcome ends a command whose host the cluster refuses. A master that is declared again after its removal learns
// here which of its certificates it has to replace.
func (r *run) checkWelcome(self state.Self, answers []peers.Answer[peers.Report]) error {
	if !r.commanded {
		return nil
	}
	var refusals, outdated, admissions int
	for _, a := range answers {
		switch {
		case a.Peer.Identity() == self.Host.Identity():
		case peers.IsRevoked(a.Err):
			return plan.Permanent(fmt.Errorf("%s refuses this host: %w", a.Peer, a.Err))
		case peers.IsUndeclared(a.Err):
			refusals++
		case errors.Is(a.Err, rpc.ErrCAReplaced):
			outdated++
		case a.Err == nil && a.Reply.Generation > 0:
			admissions++
			if self.Host.Joined && !r.opts.DryRun {
				// The repairs report a ledger that can't be read.
				_, _ = r.Root.MergeLedger(a.Reply.Ledger)
			}
		}
	}
	// A host that is in the cluster must not be stopped by one peer with an old configuration.
	if against := refusals + outdated; against == 0 || admissions > 0 || self.Host.Incarnation != nil && against <= (len(answers)-1)/2 {
		return nil
	}
	if outdated > 0 {
		return plan.Permanent(r.errOldSecrets(self))
	}
	return plan.Permanent(fault.Usage(fault.New(fmt.Sprintf("cluster %s has no %s with id %d at this host's address", self.Cluster.Name, self.Host.Role, self.Host.ID),
		"`bootstrap apply` on a master adds a host to a cluster that has formed; on a host that was removed, run `bootstrap reset --yes`")))
}

// errOldSecrets is the error of a host whose peers no longer take its CA.
func (r *run) errOldSecrets(self state.Self) error {
	hint := fmt.Sprintf("run this command with a token from `bootstrap token create --role %s` on a master", self.Host.Role)
	if self.Host.Role == spec.Master {
		hint += ", or first copy a master's " + state.SecretsFile + " to " + r.opts.secretsFile()
	}
	if self.Config.Generation > 0 {
		hint = "run `bootstrap reset --force --yes` here; then " + hint
	}
	return fault.New("this host's secrets are out of date: `bootstrap certs rotate-ca` has replaced the agents' CA", hint)
}

// followRecord is followNewer for a master that has heard of a later configuration from an etcd host. That only shows
// the way to etcd, whose record has the configuration under a master's seal. Where another master answers, its
// word counts instead.
func (r *run) followRecord(ctx context.Context, self state.Self, heard state.Config, answers []peers.Answer[peers.Report]) error {
	same := heard.Cluster == self.Config.Cluster
	switch {
	case slices.ContainsFunc(answers, func(a peers.Answer[peers.Report]) bool {
		return a.Peer.Role == spec.Master && a.Peer.ID != self.Host.ID && a.Reply.Disk.Incarnation() != nil
	}), same && (heard.Generation <= 1 || self.Host.Incarnation != nil):
		return nil
	case same:
		// A rebuilt master learns only which generation its own files are.
		return r.supersede(state.Config{Generation: heard.Generation, Cluster: self.Config.Cluster, Secrets: self.Config.Secrets})
	}
	theirs, _, err := state.Config{Cluster: heard.Cluster}.Open()
	if err != nil {
		return err
	}
	if len(spec.Diff(self.Cluster, theirs)) == 0 && heard.Generation <= 1 {
		return nil
	}
	way := *self.Cluster
	way.Etcd.Hosts = slices.Clone(theirs.Etcd.Hosts)
	asking := self
	asking.Cluster = &way
	stored, err := r.Network.Stored(ctx, asking)
	switch {
	case err != nil:
		return fault.WithHint(fmt.Errorf("the etcd hosts have another configuration, and etcd does not confirm it: %w", err), takeCurrentFiles)
	case stored.Record == nil:
		return plan.Permanent(otherFile("an etcd host", spec.Diff(self.Cluster, theirs)))
	case stored.Record.Generation <= self.Config.Generation || stored.Record.Cluster == self.Config.Cluster:
		return nil
	}
	if err := checkSeal(self, stored.Record); err != nil {
		return err
	}
	return r.supersede(stored.Record.ConfigFor(self))
}

const takeCurrentFiles = "start another master, or give this one the cluster's current cluster.yaml; `bootstrap snapshot unpack` takes that out of a backup"

// checkSeal refuses etcd's copy of the configuration if an etcd host may have written it.
func checkSeal(self state.Self, record *cluster.Record) error {
	if len(self.Cluster.Etcd.Hosts) == 0 || record.Signed(self.Secrets) {
		return nil
	}
	return fault.New("etcd holds another configuration than this master, and no master has signed that", takeCurrentFiles)
}
