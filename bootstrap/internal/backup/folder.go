package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"example.com/bootstrap/bootstrap/internal/etcd"
	"example.com/bootstrap/bootstrap/internal/host"
	"example.com/bootstrap/bootstrap/internal/member"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/snapshot"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/internal/atomicfile"
	"example.com/bootstrap/internal/fault"
)

// In the folder a backup is two files: a snapshot as etcdctl saves it, and its Manifest.
const (
	snapshotSuffix = ".db"
	manifestSuffix = ".backup.json"
)

func folder(self state.Self) string { return self.Root.Path(self.Cluster.Backup.Dir) }

// Path is where the snapshot of an entry lies in this host's folder.
func Path(self state.Self, e Entry) string { return filepath.Join(folder(self), e.Name+snapshotSuffix) }

// InFolder lists the cluster's snapshots in this host's folder, newest first.
func InFolder(self state.Self) (entries []Entry, err error) {
	files, err := os.ReadDir(folder(self))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, f := range files {
		// A file that has just been pruned is left out.
		if info, err := f.Info(); err == nil {
			if e, ok := parse(f.Name(), snapshotSuffix, info.Size()); ok {
				entries = append(entries, e)
			}
		}
	}
	slices.SortFunc(entries, Newer)
	return Of(self.Secrets, entries), nil
}

// Take saves a snapshot in this host's folder, proves it by a restore, prunes older ones, and returns its path.
// It holds every write that was acknowledged before the call. reason goes into its name.
func Take(ctx context.Context, self state.Self, reason string) (path string, err error) {
	e, err := take(ctx, self, reason)
	if err != nil {
		return "", err
	}
	return Path(self, e), nil
}

func take(ctx context.Context, self state.Self, reason string) (e Entry, err error) {
	var unlock func()
	if err := plan.Wait(ctx, "another snapshot on this host to end", func(context.Context) (err error) {
		if unlock, err = host.Lock(self.Root.Path(state.Dir + "/snapshot.lock")); errors.As(err, new(*fs.PathError)) {
			return plan.Permanent(err)
		}
		return err
	}); err != nil {
		return e, err
	}
	defer unlock()
	// Masters may share the folder. This one's part is emptied of what a killed run left.
	work := filepath.Join(folder(self), ".work-"+self.Host.Identity().String())
	if err := errors.Join(os.RemoveAll(work), os.MkdirAll(work, 0o700)); err != nil {
		return e, fault.WithHint(fmt.Errorf("prepare %s: %w", self.Cluster.Backup.Dir, err), "mend that folder, or name another backup.dir")
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	file, now := filepath.Join(work, "snapshot"+snapshotSuffix), time.Now()
	if err := download(ctx, self, file); err != nil {
		return e, fmt.Errorf("save a snapshot: %w", err)
	}
	info, err := snapshot.Verify(ctx, file, work, func(string, []byte) {})
	if err != nil {
		return e, fmt.Errorf("verify the new snapshot: %w", err)
	}
	e, ok := parse(nameOf(self, reason, info.Revision, now), "", info.Size)
	if !ok {
		return e, fmt.Errorf("incarnation %q can't be part of a file's name", self.Host.Incarnation.Name())
	}
	if err := place(self, e, file, info.Digest); err != nil {
		return e, err
	}
	return e, prune(self, e)
}

// download asks one member. After a read that needs a quorum, that member has every acknowledged write.
func download(ctx context.Context, self state.Self, file string) error {
	client, err := member.Connect(ctx, self)
	if err != nil {
		return fault.WithHint(fmt.Errorf("etcd has no quorum: %w", err), "see `bootstrap status`")
	}
	defer client.Close()
	if err := checkIncarnation(ctx, client, self); err != nil {
		return err
	}
	return client.SaveSnapshot(ctx, file)
}

// checkIncarnation keeps a snapshot from being named for another incarnation than the one whose data it holds.
func checkIncarnation(ctx context.Context, client *etcd.Client, self state.Self) error {
	record, err := member.ReadRecord(ctx, client)
	if own := self.Host.Incarnation; err == nil && record != nil && own != nil && record.Incarnation.Name() != own.ID {
		return fault.New(fmt.Sprintf("%s is in incarnation %s, and this host in %s", client.Endpoints()[0], record.Incarnation.Name(), own.ID),
			"a restore may be under way; see `bootstrap status`")
	}
	return err
}

// place writes the manifest first, so a snapshot that is listed has one.
func place(self state.Self, e Entry, file, digest string) error {
	manifest, err := newManifest(self, digest)
	if err != nil {
		return err
	}
	data, err := state.Encode(manifest)
	if err != nil {
		return err
	}
	if err := atomicfile.Write(manifestPath(Path(self, e)), data, 0o600); err != nil {
		return err
	}
	if err := os.Rename(file, Path(self, e)); err != nil {
		return err
	}
	return atomicfile.SyncDir(folder(self))
}

func prune(self state.Self, fresh Entry) error {
	entries, err := InFolder(self)
	for _, e := range expired(entries, fresh, self.Cluster.Backup.Keep) {
		for _, file := range []string{Path(self, e), manifestPath(Path(self, e))} {
			if failed := os.Remove(file); !errors.Is(failed, fs.ErrNotExist) {
				err = errors.Join(err, failed)
			}
		}
	}
	return err
}
