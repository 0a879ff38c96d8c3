package restore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/cluster/backup"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// workDir holds the snapshot on the host where the command runs.
const workDir = state.Dir + "/restore"

// OfferPath is where that host's agent finds the snapshot of the incarnation with this id.
func OfferPath(root state.Root, id string) string { return filepath.Join(root.Path(workDir), id+".db") }

var errNotStarted = errors.New("its command has not reached the etcd step yet")

// open brings the snapshot to this host, and verifies it.
func (r *run) open(ctx context.Context) (o backup.Opened, c backup.Contents, err error) {
	// The secrets of a master that has run the cluster are the present ones, whatever someone has put in the store.
	if r.self.Host.Role == spec.Master && r.self.Host.Incarnation == nil {
		if err := r.catalog.CheckNoLater(ctx, r.self.Secrets, r.opts.Key); err != nil {
			return o, c, err
		}
	}
	work := r.self.Root.Path(workDir)
	switch {
	case r.opts.FromMember != 0:
		o, err = r.fromMember(ctx, filepath.Join(work, "member.db"))
	case backup.IsFile(r.opts.Snapshot):
		o, err = backup.OpenFile(ctx, r.opts.Snapshot, r.opts.Key, r.opts.Unhashed, work)
	default:
		o, err = r.catalog.Open(ctx, r.self, r.opts.Snapshot, r.opts.Key, work)
	}
	if err != nil {
		return o, c, err
	}
	keys, err := backup.KeysOf(r.self)
	if err != nil {
		return o, c, err
	}
	if r.needsTrial() {
		plan.Infof(ctx, "verifying %s by a trial restore", o.Name)
		c, err = backup.Examine(ctx, o, work, keys)
	} else {
		plan.Infof(ctx, "verifying %s", o.Name)
		c, err = backup.Read(ctx, o, keys)
	}
	// A member's own data is what the cluster ran on until now.
	if err != nil || r.opts.FromMember != 0 {
		return o, c, err
	}
	if err := admit(r.self, c); err != nil {
		return o, c, err
	}
	if was := specOf(c); was != nil {
		now, _, err := r.self.Config.Open()
		if diff := spec.Diff(now, was); err == nil && len(diff) > 0 {
			plan.Warnf(ctx, "the hosts keep their configuration, although the snapshot was taken with another one (%s)", strings.Join(diff, "; "))
		}
	}
	return o, c, nil
}

// needsTrial is false if the members will restore the snapshot and read the result back before anything stops.
// The agents of the first release, which know no trials of Kubernetes either, don't read it back.
func (r *run) needsTrial() bool {
	return r.opts.DryRun || slices.ContainsFunc(r.reports, func(a peers.Answer[peers.Report]) bool { return a.Err == nil && !a.Reply.Trials })
}

func (r *run) fromMember(ctx context.Context, to string) (o backup.Opened, err error) {
	i := slices.IndexFunc(r.reports, func(a peers.Answer[peers.Report]) bool { return r.isMember(a.Peer) && a.Peer.ID == r.opts.FromMember })
	if i < 0 {
		return o, fault.Usage(fault.New(fmt.Sprintf("--from-member: the cluster has no member with id %d", r.opts.FromMember), "`bootstrap status` lists the members"))
	}
	survivor := r.reports[i].Peer
	if client, err := cluster.Connect(ctx, r.self); err == nil {
		defer client.Close()
		return o, fault.New("etcd has a quorum, and would lose the writes that it accepts from now on",
			"nothing was changed; a member that lost its data joins again by its own command, and to go back to earlier data, name a snapshot")
	}
	// The catalog lists the hosts in the order of the reports.
	for _, a := range r.catalog.Hosts {
		if own := r.catalog.Hosts[i].Reply.Revision; a.Reply.Revision > own && own > 0 {
			plan.Warnf(ctx, "%s is at revision %d, ahead of %s at %d: the writes between are lost", a.Peer.MemberName(), a.Reply.Revision, survivor.MemberName(), own)
		}
	}
	o = backup.Opened{Name: "the data of " + survivor.MemberName(), Path: to}
	if err := backup.Fetch(ctx, r.self, survivor, DataRoute(), "", to); err != nil {
		return o, fmt.Errorf("take the data of %s: %w", survivor, err)
	}
	return o, nil
}

// offer puts the snapshot where this host's agent serves it. A hard link outlasts a pruning of the folder.
func (r *run) offer(path, id string) error {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if to := OfferPath(r.self.Root, id); err == nil && os.Link(path, to) != nil {
		err = os.Symlink(path, to)
	}
	return err
}

// keepRevocations adds those that only the backups know of to this host's, from where they spread.
func (r *run) keepRevocations(ctx context.Context, m *backup.Manifest, c backup.Contents) error {
	kin, was := backup.KinOf(r.self), specOf(c)
	for _, a := range r.reports {
		// Hosts that ran the cluster know what became of its former masters, at whose addresses a drill may run by now.
		if inc := a.Reply.Disk.Incarnation(); inc != nil {
			kin, was = kin.With(inc, nil), nil
		}
	}
	if c.Record != nil {
		kin = kin.With(c.Record.Incarnation, was)
	}
	ledger, err := r.catalog.Ledger(ctx, r.opts.Key, kin)
	if err != nil {
		plan.Warnf(ctx, "the newest backup in the S3 bucket can't be read, so tokens that were revoked lately may be valid again: %v", err)
	}
	saved, err := backup.SavedLedgers(ctx, r.self, kin)
	if ledger = ledger.Merge(saved); err != nil {
		plan.Warnf(ctx, "credentials that were revoked after the last backup may be valid again: %v", err)
	}
	if m != nil {
		ledger = ledger.Merge(m.Ledger)
	}
	for _, a := range r.reports {
		ledger = ledger.Merge(a.Reply.Ledger)
	}
	_, err = r.self.Root.MergeLedger(ledger)
	return err
}
