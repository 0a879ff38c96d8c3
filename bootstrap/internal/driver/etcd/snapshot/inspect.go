// Package snapshot reads, checks and restores etcd's snapshot files. It reads a database page by page, and
// never holds one in memory.
package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sync/errgroup"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
)

// Info describes a sound snapshot.
type Info struct {
	Revision int64 `json:"revision"`
	// Keys counts the keys that exist at that revision.
	Keys int   `json:"keys"`
	Size int64 `json:"size"`
	// Version is the etcd minor release that the cluster ran at, such as 3.6.0.
	Version string `json:"etcdVersion"`
	// Digest is the hash at the file's end.
	Digest string `json:"digest"`
}

// Visit is shown each key that exists, as etcd would serve it. The record and its bytes are overwritten after it returns.
type Visit func(*mvccpb.KeyValue)

// ErrNoHash is the error of a database that does not end in a hash.
var ErrNoHash = errors.New("it does not end in a hash: it is cut off, or was copied out of a data directory")

var errNoDatabase = fault.New("it is not an etcd snapshot", "give a file that `bootstrap snapshot save` or `etcdctl snapshot save` wrote, unpacked if it was compressed")

// A database is a whole number of sectors, which is how etcd tells that a hash follows it.
const sector = 512

// Inspect checks a snapshot's hash and the structure of its database, and reads every key. After an error, what
// visit was shown means nothing.
func Inspect(ctx context.Context, path string, visit Visit) (Info, error) {
	return InspectAnd(ctx, path, visit, func(Info) error { return nil })
}

// InspectAnd is Inspect with more checks of a database whose structure is sound. The hash takes longer than the
// structure, so they run while it is computed, and their Info has no Digest. A wrong hash is the first error.
func InspectAnd(ctx context.Context, path string, visit Visit, more func(Info) error) (Info, error) {
	stat, err := os.Stat(path)
	if err != nil {
		return Info{}, err
	}
	var (
		hashing errgroup.Group
		digest  string
	)
	hashing.Go(func() (err error) {
		_, digest, err = CheckHash(ctx, path)
		return err
	})
	found, err := scan(ctx, path, visit)
	if err == nil && found.Size > stat.Size()-sha256.Size {
		err = etcd.ErrDamagedSnapshot
	}
	if found.Size = stat.Size(); err == nil {
		err = more(found.Info)
	}
	if err := hashing.Wait(); err != nil {
		return Info{}, err
	}
	found.Digest = digest
	return found.Info, err
}

// CheckHash reads a whole snapshot, and compares it with the hash at its end.
func CheckHash(ctx context.Context, path string) (size int64, digest string, err error) {
	f, size, err := openRegular(path)
	if err != nil {
		return 0, "", err
	}
	defer f.Close()
	if _, err := readHeader(f, 0); errors.Is(err, errNoDatabase) {
		return 0, "", err
	}
	if size%sector == 0 {
		return 0, "", fault.WithHint(ErrNoHash, "use another copy of it; for a data directory's member/snap/db, add --skip-hash-check")
	}
	sum := sha256.New()
	if _, err := io.CopyN(sum, whileAlive{ctx, f}, size-sha256.Size); err != nil {
		return 0, "", err
	}
	stored, err := io.ReadAll(f)
	if err == nil && !bytes.Equal(stored, sum.Sum(nil)) {
		err = fault.WithHint(etcd.ErrDamagedSnapshot, "use another copy of it, or an earlier snapshot")
	}
	return size, hex.EncodeToString(stored), err
}

// Digest returns the hash at a snapshot's end, and checks nothing.
func Digest(path string) (string, error) {
	f, _, err := openRegular(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if _, err := f.Seek(-sha256.Size, io.SeekEnd); err != nil {
		return "", err
	}
	stored, err := io.ReadAll(f)
	return hex.EncodeToString(stored), err
}

// whileAlive ends a long read with its context.
type whileAlive struct {
	ctx context.Context
	io.Reader
}

func (r whileAlive) Read(p []byte) (int, error) {
	if err := context.Cause(r.ctx); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
