package backup

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"

	"example.com/bootstrap/bootstrap/internal/etcd"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/s3"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/internal/atomicfile"
	"example.com/bootstrap/internal/fault"
)

// In a store a backup is one object: the folder's two files, the manifest first, in a tar archive that is
// compressed and then encrypted to the recovery key.
const (
	archiveSuffix = ".tar.zst.age"
	maxManifest   = 16 << 20
	// listFor bounds a listing, so that a store that is gone does not hold up a restore.
	listFor = 20 * time.Second
)

// Store is a bucket that holds backups.
type Store struct{ *s3.Client }

// NewStore dials nothing.
func NewStore(place spec.S3, key pki.AccessKey) (*Store, error) {
	client, err := s3.New(place, key)
	return &Store{client}, err
}

// StoreOf returns the cluster's store, or nil.
func StoreOf(self state.Self) (*Store, error) {
	switch {
	case self.Cluster.Backup.S3 == nil:
		return nil, nil
	case self.Secrets.S3.ID == "":
		return nil, fault.New("the cluster file has backup.s3, and the secrets have no key for it", "add `s3: {accessKeyID: ID, secretAccessKey: KEY}` to secrets.yaml")
	}
	return NewStore(*self.Cluster.Backup.S3, self.Secrets.S3)
}

// Entries lists the backups of every cluster in the store, newest first.
func (s *Store) Entries(ctx context.Context) (entries []Entry, err error) {
	ctx, cancel := context.WithTimeout(ctx, listFor)
	defer cancel()
	objects, err := s.List(ctx)
	for _, o := range objects {
		if e, ok := parse(o.Name, archiveSuffix, o.Size); ok {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, Newer)
	return entries, err
}

// Survivors lists the cluster's backups that outlive its hosts, newest first: those in the store, and those in
// a folder other than the default, which may be another machine's disk.
func Survivors(ctx context.Context, self state.Self) (entries []Entry, err error) {
	if self.Cluster.Backup.Dir != spec.DefaultBackupDir {
		if entries, err = InFolder(self); err != nil {
			return nil, fault.WithHint(err, "mend backup.dir")
		}
	}
	store, err := StoreOf(self)
	if store == nil {
		return entries, err
	}
	stored, err := store.Entries(ctx)
	return slices.SortedFunc(slices.Values(append(entries, Of(self.Secrets, stored)...)), Newer), err
}

// send uploads a backup of the folder and reads it back.
func (s *Store) send(ctx context.Context, self state.Self, e Entry) error {
	r, w := io.Pipe()
	defer r.Close()
	go func() { _ = w.CloseWithError(pack(w, self, Path(self, e))) }()
	object, sent, stored := e.Name+archiveSuffix, sha256.New(), sha256.New()
	if err := s.Put(ctx, object, io.TeeReader(r, sent)); err != nil {
		return err
	}
	body, err := s.Get(ctx, object)
	if err != nil {
		return err
	}
	defer body.Close()
	if _, err := io.Copy(stored, body); err != nil {
		return fmt.Errorf("read %s back from %s: %w", object, s, err)
	}
	if !bytes.Equal(sent.Sum(nil), stored.Sum(nil)) {
		return errors.Join(fmt.Errorf("%s gave back other bytes than it was sent", s), s.Delete(ctx, object))
	}
	return nil
}

// prune deletes the backups that fresh, which send has proven, makes needless. It goes on past one that the
// bucket will not delete, and returns the first failure.
func (s *Store) prune(ctx context.Context, fresh Entry, keep int) error {
	entries, err := s.Entries(ctx)
	for _, old := range expired(entries, fresh, keep) {
		err = cmp.Or(err, s.Delete(ctx, old.Name+archiveSuffix))
	}
	if err != nil {
		return fault.WithHint(fmt.Errorf("old backups were not deleted from the S3 bucket: %w", err),
			"let the key list and delete objects, or have a lifecycle rule of the bucket expire them")
	}
	return nil
}

func pack(to io.Writer, self state.Self, snapshotPath string) error {
	sealed, err := encrypt(to, self)
	if err != nil {
		return err
	}
	compressed, err := zstd.NewWriter(sealed, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(compressed)
	for _, path := range []string{manifestPath(snapshotPath), snapshotPath} {
		if err := addFile(archive, path); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), compressed.Close(), sealed.Close())
}

func addFile(archive *tar.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: filepath.Base(path), Mode: 0o600, Size: info.Size(), ModTime: info.ModTime()}); err != nil {
		return err
	}
	_, err = io.Copy(archive, f)
	return err
}

// unpack reads an archive's manifest, and unless to is empty writes its snapshot there.
func unpack(from io.Reader, key RecoveryKey, to string) (*Manifest, error) {
	plain, err := key.decrypt(from)
	if err != nil {
		return nil, err
	}
	expanded, err := zstd.NewReader(plain, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(64<<20))
	if err != nil {
		return nil, err
	}
	defer expanded.Close()
	archive := tar.NewReader(expanded)
	if _, err := archive.Next(); err != nil {
		return nil, damaged(err)
	}
	data, err := io.ReadAll(io.LimitReader(archive, maxManifest))
	if err != nil {
		return nil, damaged(err)
	}
	manifest, err := state.Decode[Manifest]("the backup's manifest", data)
	if err != nil || to == "" {
		return &manifest, fault.WithHint(err, "use the release of bootstrap that wrote the backup, or a later one")
	}
	header, err := archive.Next()
	if err != nil {
		return nil, damaged(err)
	}
	if err := etcd.CheckRoom(filepath.Dir(to), header.Size); err != nil {
		return nil, err
	}
	if err := atomicfile.Copy(to, archive, 0o600); errors.As(err, new(*os.PathError)) {
		return nil, err
	} else if err != nil {
		return nil, damaged(errors.Unwrap(err))
	}
	// Only its last chunk tells age that a file is whole.
	if _, err := io.Copy(io.Discard, expanded); err != nil {
		return nil, damaged(err)
	}
	return &manifest, nil
}

// Open reads a backup's manifest, and unless to is empty writes its snapshot there.
func (s *Store) Open(ctx context.Context, e Entry, key RecoveryKey, to string) (*Manifest, error) {
	body, err := s.Get(ctx, e.Name+archiveSuffix)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return unpack(body, key, to)
}
