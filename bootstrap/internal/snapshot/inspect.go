// Package snapshot reads, checks and restores etcd's snapshot files. It maps a database from disk, and never
// holds one in memory.
package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"example.com/bootstrap/bootstrap/internal/etcd"
	"example.com/bootstrap/internal/fault"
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

// Visit is shown the last value of each key that exists. The bytes are its own to keep.
type Visit func(key string, value []byte)

// ErrNoHash is the error of a database that does not end in a hash.
var ErrNoHash = errors.New("it does not end in a hash: it is cut off, or was copied out of a data directory")

var errNoDatabase = errors.New("it is not an etcd snapshot")

const (
	// A database is a whole number of sectors, which is how etcd tells that a hash follows it.
	sector = 512
	// A key of the bucket "key" is a revision, '_' and a counter. One more byte marks a deletion.
	revisionKeySize = 17
)

// Inspect checks a snapshot's hash and the structure of its database, and reads every key.
func Inspect(ctx context.Context, path string, visit Visit) (info Info, err error) {
	if info.Size, info.Digest, err = checkHash(ctx, path); err != nil {
		return info, err
	}
	err = view(path, func(tx *bolt.Tx) (err error) {
		if tx.Size() > info.Size {
			return fmt.Errorf("it is cut off: its database has %d bytes, and the file %d", tx.Size(), info.Size)
		}
		if info.Revision, info.Keys, err = scan(ctx, tx, visit); err != nil {
			return err
		}
		if cluster := tx.Bucket([]byte("cluster")); cluster != nil {
			info.Version = string(cluster.Get([]byte("clusterVersion")))
		}
		for flaw := range tx.Check() {
			if err == nil {
				err = fmt.Errorf("its database is damaged: %w", flaw)
			}
		}
		return err
	})
	return info, err
}

func checkHash(ctx context.Context, path string) (size int64, digest string, err error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, "", err
	}
	defer f.Close()
	stat, err := f.Stat()
	if err != nil {
		return 0, "", err
	}
	size = stat.Size()
	if !stat.Mode().IsRegular() || !isDatabase(f) {
		return 0, "", fault.WithHint(errNoDatabase, "give a file that `bootstrap snapshot save` or `etcdctl snapshot save` wrote, unpacked if it was compressed")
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
	f, err := os.Open(path)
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

// view reads a database that no etcd has open. bbolt meets damage with a panic or a bad address.
func view(path string, read func(*bolt.Tx) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its database is damaged: %v", cause)
		}
	}()
	db, err := bolt.Open(path, 0o400, &bolt.Options{ReadOnly: true, Timeout: 100 * time.Millisecond})
	if err != nil {
		return fmt.Errorf("open its database: %w", err)
	}
	defer db.Close()
	return db.View(read)
}

// scan goes from the newest revision back, so the first that it meets of a key is the one that counts.
func scan(ctx context.Context, tx *bolt.Tx, visit Visit) (revision int64, keys int, err error) {
	bucket, meta := tx.Bucket([]byte("key")), tx.Bucket([]byte("meta"))
	if bucket == nil || meta == nil {
		return 0, 0, errNoDatabase
	}
	// A compaction may have dropped the last revisions, if they were deletions.
	revision = max(1, revisionOf(meta.Get([]byte("finishedCompactRev"))), revisionOf(meta.Get([]byte("scheduledCompactRev"))))
	seed, seen := maphash.MakeSeed(), map[uint64]struct{}{}
	cursor := bucket.Cursor()
	for at, record := cursor.Last(); at != nil && ctx.Err() == nil; at, record = cursor.Prev() {
		var kv mvccpb.KeyValue
		if len(at) < revisionKeySize || proto.Unmarshal(record, &kv) != nil {
			return 0, 0, fmt.Errorf("its database is damaged at revision %d", revisionOf(at))
		}
		revision = max(revision, revisionOf(at))
		id := maphash.Bytes(seed, kv.Key)
		// A restore marks its bump with a record that has no key.
		if _, later := seen[id]; !later && len(at) == revisionKeySize && len(kv.Key) > 0 {
			keys++
			visit(string(kv.Key), kv.Value)
		}
		seen[id] = struct{}{}
	}
	return revision, keys, context.Cause(ctx)
}

func revisionOf(key []byte) int64 {
	if len(key) < 8 {
		return 0
	}
	return int64(binary.BigEndian.Uint64(key))
}
