package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/adopt/migrate"
	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/cluster/renew"
	"example.com/bootstrap/bootstrap/internal/cluster/rollout"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/node/renewal"
	"example.com/bootstrap/bootstrap/internal/node/role"
	"example.com/bootstrap/bootstrap/internal/node/task"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// ChangePlan is what Apply or RotateCA is about to do.
type ChangePlan = change.Description

// ChangeResult is what became of it.
type ChangeResult = change.Result

// ChangeOptions are the flags that all changes have.
type ChangeOptions = change.Options

// ApplyOptions are the flags of `apply`.
type ApplyOptions struct {
	ChangeOptions
	// SecretsFile is secrets.yaml beside ClusterFile if empty, and may then be absent.
	ClusterFile, SecretsFile string
	Bundle                   string
	// Resume and Abort read no file.
	Resume, Abort, Trial bool
	// OwnFile says that ClusterFile is the upload of a host's own copy.
	OwnFile bool
	// Upload is set for a command that was sent with --kubeconfig.
	Upload *UploadedManifests
}

// isOwnFile reports whether path is where a host keeps its own copy of the cluster file.
func isOwnFile(path string) bool {
	absolute, err := filepath.Abs(path)
	return err == nil && absolute == state.ClusterFile
}

// Apply brings the cluster of this master to a cluster file, or finishes or rolls back the open change.
func Apply(ctx context.Context, o ApplyOptions) (*ChangeResult, error) {
	opts := rollout.ApplyOptions{Options: o.ChangeOptions, Abort: o.Abort, Trial: o.Trial}
	// A mistake in the files is reported first, on any machine.
	self, notMaster := master()
	if !o.Resume && !o.Abort {
		c, err := loadWith(ctx, spec.LoadChange, o.ClusterFile)
		if err != nil {
			return nil, fault.Usage(err)
		}
		secrets, err := readSecretsFile(cmp.Or(o.SecretsFile, filepath.Join(filepath.Dir(o.ClusterFile), filepath.Base(state.SecretsFile))))
		if err != nil && (o.SecretsFile != "" || !errors.Is(err, fs.ErrNotExist)) {
			return nil, err
		}
		if err := o.readAddons(c, self.Secrets); err != nil {
			return nil, err
		}
		opts.Files = &change.Files{Cluster: c, Secrets: secrets, SecretsNamed: o.SecretsFile != "", OwnFile: o.OwnFile || isOwnFile(o.ClusterFile)}
	}
	opts.Offer = func(ctx context.Context, next state.Self) (*peers.Offer, func(), error) {
		return task.Offer(ctx, next, o.Bundle)
	}
	if notMaster != nil {
		return nil, notMaster
	}
	return rollout.Apply(ctx, self, opts)
}

func ownCerts() renew.Local {
	return renew.Local{Examine: renewal.Examine, Renew: renewal.Renew, Settle: renewal.Settle}
}

// ClusterCerts is the certificates of every host.
type ClusterCerts = renew.Report

// CheckClusterCerts lists them. It is a problem if one ends within that time.
func CheckClusterCerts(ctx context.Context, within time.Duration) (*ClusterCerts, error) {
	self, err := state.Local.Self()
	if err != nil {
		return nil, fault.WithHint(err, "run this on a host of the cluster; to check certificate files, give --ca and --cert")
	}
	return renew.Check(ctx, self, ownCerts(), within)
}

// Renewal is what became of one host's leaves.
type Renewal = renew.Renewal

// RenewCerts replaces the leaves of every master and etcd host now. Adopted members that still serve the
// user's certificates are then restarted with ours; yes allows that to cost the quorum.
func RenewCerts(ctx context.Context, yes, dryRun bool) ([]Renewal, error) {
	self, err := state.Local.Self()
	if err != nil {
		return nil, err
	}
	hosts, err := renew.Run(ctx, self, ownCerts(), dryRun)
	if err != nil || self.Host.Adoption == nil || slices.ContainsFunc(hosts, func(h Renewal) bool { return h.Error != "" }) ||
		!slices.ContainsFunc(self.Cluster.EtcdMembers(), func(h spec.Host) bool { return !spec.IsPlain(h.ClientURL()) || !spec.IsPlain(h.PeerURL()) }) {
		return hosts, err
	}
	moved, err := migrate.Run(ctx, self, migrate.Options{Goal: migrate.OwnUnits, Yes: yes, DryRun: dryRun})
	if err != nil {
		return nil, fmt.Errorf("give the adopted members their new certificates: %w", err)
	}
	for _, step := range moved.Steps {
		if dryRun {
			plan.Infof(ctx, "would %s", step.Change)
		}
	}
	return hosts, nil
}

// PerformTask carries out this host's part of a change.
func PerformTask(ctx context.Context, id string) error { return task.Perform(ctx, role.Local(), id) }

// RelayTask is the pod by which a worker gets its part. lookupEnv reads the variable that holds it.
func RelayTask(ctx context.Context, lookupEnv func(string) (string, bool)) error {
	encoded, _ := lookupEnv(peers.RelayVariable)
	return task.Relay(ctx, state.Local, encoded)
}
