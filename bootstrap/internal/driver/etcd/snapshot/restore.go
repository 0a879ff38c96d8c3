package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	etcdutl "go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"example.com/bootstrap/bootstrap/internal/driver/etcd"
)

// Target is the member that a snapshot becomes.
type Target struct {
	Name, PeerURL string
	// InitialCluster and Token are etcd's flags. Every member of the new cluster has the same.
	InitialCluster, Token string
	// Revision is where the member starts, if that is past the snapshot's. All before it then counts as
	// compacted, so every watcher lists again.
	Revision int64
}

// Database is the path of a data directory's database.
func Database(dataDir string) string { return filepath.Join(dataDir, etcd.MemberDir, "snap", "db") }

// Restore makes dataDir, which must not exist, a member's data directory.
func Restore(ctx context.Context, path, dataDir string, t Target) error {
	found, err := scan(ctx, path, func(*mvccpb.KeyValue) {})
	if err != nil {
		return err
	}
	bump := max(0, t.Revision-found.last)
	found.Revision = max(found.Revision, t.Revision)
	return restore(ctx, found.Info, etcdutl.RestoreConfig{
		SnapshotPath: path, OutputDataDir: dataDir, Name: t.Name, PeerURLs: []string{t.PeerURL},
		InitialCluster: t.InitialCluster, InitialClusterToken: t.Token, RevisionBump: uint64(bump), MarkCompacted: bump > 0,
	})
}

// restore hands etcd's library a database that has been scanned, and reads the result back. The library must never
// see a damaged one.
func restore(ctx context.Context, want Info, config etcdutl.RestoreConfig) (err error) {
	path, dataDir := config.SnapshotPath, config.OutputDataDir
	stat, err := os.Stat(path)
	if err != nil {
		return err
	}
	if err := etcd.CheckRoom(filepath.Dir(dataDir), stat.Size()); err != nil {
		return err
	}
	// etcd's library meets a failing disk by logging the cause and ending the process.
	var log bytes.Buffer
	core := zapcore.NewCore(zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message"}), zapcore.Lock(zapcore.AddSync(&log)), zap.DPanicLevel)
	defer func() {
		if cause := recover(); cause != nil {
			err = errors.New(strings.TrimSpace(fmt.Sprintf("%v %s", cause, &log)))
		}
		if err != nil {
			err = errors.Join(fmt.Errorf("restore to %s: %w", dataDir, err), os.RemoveAll(dataDir))
		}
	}()
	if err := etcdutl.NewV3(zap.New(core, zap.WithFatalHook(zapcore.WriteThenPanic))).Restore(config); err != nil {
		return err
	}
	restored, err := scan(ctx, Database(dataDir), func(*mvccpb.KeyValue) {})
	if err == nil && (restored.Revision != want.Revision || restored.Keys != want.Keys) {
		err = fmt.Errorf("it should have %d keys at revision %d, and has %d at %d", want.Keys, want.Revision, restored.Keys, restored.Revision)
	}
	return err
}

// Verify is Inspect and Rehearse.
func Verify(ctx context.Context, path, scratch string, visit Visit) (Info, error) {
	return InspectAnd(ctx, path, visit, func(info Info) error { return Rehearse(ctx, path, scratch, info) })
}

// Rehearse restores a snapshot to a new folder in scratch, reads its keys back, and leaves nothing there. info is from
// Inspect or InspectAnd, which check the hash.
func Rehearse(ctx context.Context, path, scratch string, info Info) (err error) {
	dir, err := os.MkdirTemp(scratch, ".verify")
	if err != nil {
		return fmt.Errorf("make a folder for the trial restore: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	// Nothing listens on this URL or dials it.
	const peer = "https://127.0.0.1:2380"
	return restore(ctx, info, etcdutl.RestoreConfig{
		SnapshotPath: path, OutputDataDir: filepath.Join(dir, "data"), SkipHashCheck: true,
		Name: "trial", PeerURLs: []string{peer}, InitialCluster: "trial=" + peer, InitialClusterToken: "trial",
	})
}
