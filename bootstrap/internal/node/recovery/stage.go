package recovery

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/cluster/backup"
	"example.com/bootstrap/bootstrap/internal/cluster/restore"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/node/member"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// stagedPrefix begins a folder in the data directory, so that a rename puts it in place even on a mount point.
const stagedPrefix = etcd.StagedPrefix

func dataDir(self state.Self) string { return self.Root.Path(self.Cluster.Etcd.DataDir) }

func stagedDir(self state.Self, id string) string {
	return filepath.Join(dataDir(self), stagedPrefix+id)
}

func isStaged(self state.Self, id string) bool {
	_, isMember := self.Member()
	has, err := etcd.HasData(stagedDir(self, id))
	return isMember && has && err == nil
}

// checkID keeps what a caller sent from naming another path.
func checkID(id string) error {
	if _, err := hex.DecodeString(id); err != nil || id == "" {
		return rpc.Refuse(errors.New("that is not the history ID of a restore"))
	}
	return nil
}

func check(inc *state.Incarnation) error {
	if inc == nil || inc.Restore == nil {
		return checkID("")
	}
	return checkID(inc.ID)
}

// Offer answers OfferRoute.
func Offer(root state.Root, id string) (io.ReadCloser, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	return os.Open(restore.OfferPath(root, id))
}

// PeerURL answers PeerURLRoute.
func PeerURL(self state.Self) string {
	if adoption := self.Host.Adoption; adoption != nil {
		return adoption.Listeners.PeerURL
	}
	me, _ := self.Member()
	return me.PeerURL()
}

// Data answers DataRoute.
func Data(ctx context.Context, self state.Self) (io.ReadCloser, error) {
	me, _ := self.Member()
	if disk, err := member.ReadDisk(self); err != nil || !disk.HasData || disk.Marker.Incarnation == nil {
		return nil, errors.Join(err, errors.New("it has no data of this cluster"))
	}
	config, err := cluster.TLS(self)
	if err != nil {
		return nil, err
	}
	file := self.Root.Path(state.Dir + "/member-data.db")
	// A member that started without a quorum answers nothing, and writes nothing either.
	if etcd.Do(ctx, config, me.ClientURL(), func(ctx context.Context, c *etcd.Client) error { return c.SaveSnapshot(ctx, file) }) != nil {
		err = snapshot.Copy(ctx, snapshot.Database(dataDir(self)), file)
	}
	// The open file outlives its name.
	defer func() { _ = os.Remove(file) }()
	if err != nil {
		return nil, err
	}
	return os.Open(file)
}

// Stage answers StageRoute. It maps the whole database, so the agent runs it in a process of its own.
func Stage(ctx context.Context, self state.Self, order restore.Order) (err error) {
	inc := order.Incarnation
	if err := check(inc); err != nil {
		return err
	}
	target, err := targetOf(self, inc)
	if err != nil {
		return err
	}
	if err := errors.Join(member.CheckDisk(self), canRun(self)); err != nil {
		return err
	}
	if err := sweep(self, func(string) bool { return true }); err != nil {
		return err
	}
	partial := stagedDir(self, inc.ID+".partial")
	defer func() { err = errors.Join(err, os.RemoveAll(partial)) }()
	if err := os.MkdirAll(partial, 0o700); err != nil {
		return err
	}
	restored := filepath.Join(partial, "data")
	// A master usually has the backup already. The restore checks that copy against its hash.
	if own := backup.WithDigest(self, inc.Restore.Digest); own == "" || snapshot.Restore(ctx, own, restored, target) != nil {
		file, err := offered(ctx, self, order, partial)
		if err != nil {
			return err
		}
		if err := snapshot.Restore(ctx, file, restored, target); err != nil {
			return err
		}
	}
	// A file is synced the same way as a folder.
	if err := filepath.WalkDir(restored, func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, atomicfile.SyncDir(path)) }); err != nil {
		return err
	}
	if err := os.Rename(restored, stagedDir(self, inc.ID)); err != nil {
		return err
	}
	return atomicfile.SyncDir(dataDir(self))
}

// offered returns the snapshot that the command offers. It fetches one from another host into dir.
func offered(ctx context.Context, self state.Self, order restore.Order, dir string) (string, error) {
	inc := order.Incarnation
	file := restore.OfferPath(self.Root, inc.ID)
	if order.From.Identity() != self.Host.Identity() {
		file = filepath.Join(dir, "snapshot.db")
		if err := etcd.CheckRoom(dir, 2*order.Size); err != nil {
			return "", err
		}
		if err := backup.Fetch(ctx, self, order.From, restore.OfferRoute(), inc.ID, file); err != nil {
			return "", fmt.Errorf("fetch the snapshot from %s: %w", order.From, err)
		}
	}
	// The restore checks the content against this hash.
	if digest, err := snapshot.Digest(file); err != nil || digest != inc.Restore.Digest {
		return "", errors.Join(err, errors.New("the snapshot is not the one that was verified"))
	}
	return file, nil
}

func targetOf(self state.Self, inc *state.Incarnation) (t snapshot.Target, err error) {
	t = snapshot.Target{Token: inc.ID, Revision: inc.Restore.Revision}
	var entries []string
	for _, f := range inc.Founders {
		h, declared := self.Cluster.Host(state.MemberRole(self.Cluster), f.ID)
		if !declared {
			return t, fault.New(fmt.Sprintf("its configuration has no member %d", f.ID), "run its own bootstrap command again, which fetches the current configuration")
		}
		if entries = append(entries, h.MemberName()+"="+f.PeerURL); f.ID == self.Host.ID {
			t.Name, t.PeerURL = h.MemberName(), f.PeerURL
		}
	}
	if _, isMember := self.Member(); !isMember || t.Name == "" {
		return t, errors.New("it is not among the members to restore")
	}
	t.InitialCluster = strings.Join(entries, ",")
	return t, nil
}

// canRun refuses a host on which the restored member could not be started.
func canRun(self state.Self) error {
	if _, err := os.Stat(self.Root.Path(state.BinDir + "/etcd")); err != nil && self.Cluster.Etcd.Run == spec.RunSystemd {
		return fault.WithHint(err, "put the member's etcd binary there")
	}
	return nil
}

// Discard answers DiscardRoute.
func Discard(self state.Self, id string) error {
	return sweep(self, func(staged string) bool { return staged == id })
}

// sweep deletes staged folders, but for the one that the host is committed to. They hold only copies.
func sweep(self state.Self, doomed func(id string) bool) error {
	following, err := self.Root.Following()
	if _, isMember := self.Member(); err != nil || !isMember {
		return err
	}
	entries, err := os.ReadDir(dataDir(self))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool {
		id, staged := strings.CutPrefix(e.Name(), stagedPrefix)
		return !staged || id == following.Name() || !doomed(id)
	}) {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dataDir(self), e.Name())))
	}
	return err
}
