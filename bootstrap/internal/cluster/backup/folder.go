package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// In the folder a backup is two files: a snapshot as etcdctl saves it, and its Manifest. An empty third one marks a
// snapshot that was read to its end, and did not match its hash.
const (
	snapshotSuffix = ".db"
	manifestSuffix = ".backup.json"
	damagedSuffix  = ".damaged"
)

func folder(self state.Self) string { return self.Root.Path(self.Cluster.Backup.Dir) }

// mayBeShared reports whether the folder may be another machine's disk.
func mayBeShared(self state.Self) bool { return self.Cluster.Backup.Dir != spec.DefaultBackupDir }

// Path is where the snapshot of an entry lies in this host's folder.
func Path(self state.Self, e Entry) string { return filepath.Join(folder(self), e.Name+snapshotSuffix) }

// inFolder lists the cluster's snapshots in this host's folder, newest first.
func inFolder(self state.Self) (held []Copy, err error) {
	files, err := os.ReadDir(folder(self))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	ours := owner(self.Secrets)
	for _, f := range files {
		if e, ok := parse(f.Name(), snapshotSuffix, 0); ok && e.Owner == ours {
			proof := prove(self, e, Path(self, e))
			// A file that has just been pruned is left out.
			if info, err := os.Stat(Path(self, e)); err == nil {
				e.Size = info.Size()
				held = append(held, Copy{Entry: e, proof: proof})
			}
		}
	}
	slices.SortFunc(held, func(a, b Copy) int { return Newer(a.Entry, b.Entry) })
	return held, nil
}

// WithDigest returns a snapshot in this host's folder that ends in this hash, or "". Its content may not match the hash.
func WithDigest(self state.Self, digest string) string {
	// A folder that can't be read has none.
	files, _ := os.ReadDir(folder(self))
	for _, f := range files {
		if path := filepath.Join(folder(self), f.Name()); strings.HasSuffix(path, snapshotSuffix) {
			if found, err := snapshot.Digest(path); err == nil && found == digest {
				return path
			}
		}
	}
	return ""
}

// prove compares a snapshot's name with its manifest, its seal and its database. It reads only a few pages.
func prove(self state.Self, e Entry, path string) Proof {
	if _, err := os.Stat(path + damagedSuffix); err == nil {
		return flawed(etcd.ErrDamagedSnapshot)
	}
	revision, err := snapshot.Revision(path)
	if err != nil {
		return flawed(err)
	} else if revision != e.Revision {
		return flawed(misnamed(fmt.Sprint("the data of revision ", revision)))
	}
	m, err := readManifest(path)
	if err != nil {
		return flawed(err)
	} else if m == nil {
		return Proof{Alone: true}
	}
	var sealed claim
	if m.Seal == nil || self.Host.Role != spec.Master {
		sealed = claim{Digest: m.Digest, Origin: m.origin()}
	} else if sealed, err = openSeal(m.Seal, self.Secrets, e.Name); err != nil {
		return flawed(err)
	}
	switch digest, err := snapshot.Digest(path); {
	case err != nil:
		return flawed(err)
	case digest != sealed.Digest || digest != m.Digest:
		return flawed(errors.New("it does not end in the hash that its manifest has"))
	case sealed.Origin.Incarnation != e.Incarnation:
		return flawed(misnamed(fmt.Sprintf("the data of etcd history %.64q", sealed.Origin.Incarnation)))
	}
	_, noV2 := os.Stat(V2Path(path))
	return Proof{Origin: sealed.Origin, V2: noV2 == nil, Outdated: outdated(m.Seal, self.Secrets)}
}

// inWork calls do with an empty folder beside the backups, for one job of a kind at a time. Masters may share the
// folder, so each has its own, which is emptied of what a killed run left.
func inWork(ctx context.Context, self state.Self, job string, do func(work string) error) error {
	var unlock func()
	if err := plan.Wait(ctx, "another "+job+" on this host to end", func(context.Context) (err error) {
		if unlock, err = host.Lock(self.Root.Path(state.Dir + "/" + job + ".lock")); errors.As(err, new(*fs.PathError)) {
			return plan.Permanent(err)
		}
		return err
	}); err != nil {
		return err
	}
	defer unlock()
	work := filepath.Join(folder(self), "."+job+"-"+self.Host.Identity().String())
	if err := errors.Join(os.RemoveAll(work), os.MkdirAll(work, 0o700)); err != nil {
		return fault.WithHint(fmt.Errorf("prepare %s: %w", self.Cluster.Backup.Dir, err), "repair that folder, or name another backup.dir")
	}
	return errors.Join(do(work), os.RemoveAll(work))
}

// describe writes the manifest of a new snapshot beside it.
func describe(self state.Self, e Entry, file, digest string) error {
	manifest, err := newManifest(self, e.Name, digest)
	if err != nil {
		return err
	}
	data, err := state.Encode(manifest)
	if err != nil {
		return err
	}
	return atomicfile.Write(manifestPath(file), data, 0o600)
}

// place moves the manifest first, so a snapshot that is listed has one.
func place(self state.Self, e Entry, file string) error {
	path := Path(self, e)
	if err := os.Rename(V2Path(file), V2Path(path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(manifestPath(file), manifestPath(path)); err != nil {
		return err
	}
	if err := os.Rename(file, path); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(path+damagedSuffix), atomicfile.SyncDir(folder(self)))
}

// prune goes by what this folder holds, so it deletes a backup only when better ones are here.
func prune(self state.Self, fresh string) error {
	held, err := inFolder(self)
	return errors.Join(err, remove(self, retentionOf(self, mayBeShared(self)).expired(held, fresh)))
}

func remove(self state.Self, old []Copy) (err error) {
	for _, c := range old {
		path := Path(self, c.Entry)
		err = errors.Join(err, os.RemoveAll(path), os.RemoveAll(manifestPath(path)), os.RemoveAll(V2Path(path)), os.RemoveAll(path+damagedSuffix))
	}
	return err
}
