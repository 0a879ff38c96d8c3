package snapshot

import (
	"context"
	"encoding/binary"
	"hash/maphash"
	"regexp"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"example.com/bootstrap/bootstrap/internal/driver/etcd"
)

const (
	// A key of the bucket "key" is a revision, '_' and a counter. One more byte, 't', marks a deletion.
	revisionKeySize = 17
	// MaxRevision is more than any etcd reaches, and leaves room to add to.
	MaxRevision = 1 << 60
)

func revisionOf(at []byte) (int64, error) {
	if deletion := len(at) == revisionKeySize+1 && at[revisionKeySize] == 't'; len(at) != revisionKeySize && !deletion ||
		at[8] != '_' || binary.BigEndian.Uint64(at) > MaxRevision || binary.BigEndian.Uint64(at[9:]) > MaxRevision {
		return 0, damaged("%.18x is not a revision", at)
	}
	return int64(binary.BigEndian.Uint64(at)), nil
}

// open returns the buckets of an etcd, without "meta". It has read that for the lowest revision that the
// database can be at: a compaction may have dropped the last revisions, if they were deletions.
func (d *database) open() (buckets map[string]bucket, compacted int64, err error) {
	if buckets, err = d.buckets(); err != nil {
		return nil, 0, err
	}
	meta := buckets["meta"]
	if delete(buckets, "meta"); meta == nil || buckets["key"] == nil {
		return nil, 0, errNoDatabase
	}
	compacted = 1
	err = d.walk(meta, func(key, value []byte) error {
		switch string(key) {
		case "finishedCompactRev", "scheduledCompactRev":
			revision, err := revisionOf(value)
			compacted = max(compacted, revision)
			return err
		case "consistent_index", "term":
			if len(value) != 8 {
				return damaged("its %s is not a number", key)
			}
		}
		return nil
	})
	return buckets, compacted, err
}

// scanned is a database that has been read to its end. Its Size is that of the pages.
type scanned struct {
	Info
	// last is the revision of the last record, from which a restore counts.
	last int64
}

var (
	versionPattern = regexp.MustCompile(`^\d+\.\d+\.\d+$`)
	memberPattern  = regexp.MustCompile(`^[0-9a-f]{1,16}$`)
)

// scan checks every page of a database, and every record that etcd reads when it starts.
func scan(ctx context.Context, path string, visit Visit) (s scanned, err error) {
	err = view(path, func(d *database) error {
		buckets, compacted, err := d.open()
		if err != nil {
			return err
		}
		for _, name := range []string{"members", "members_removed", "cluster"} {
			if buckets[name] == nil {
				return damaged("it has no bucket %q", name)
			}
		}
		if err := s.readKeys(ctx, d, buckets["key"], visit); err != nil {
			return err
		}
		s.Revision, s.Size = max(s.last, compacted), d.size()
		delete(buckets, "key")
		for name, b := range buckets {
			if err := d.walk(b, func(key, value []byte) error { return s.readOther(name, key, value) }); err != nil {
				return err
			}
		}
		return d.checkFreelist()
	})
	return s, err
}

// readKeys goes from the newest revision back, so the first that it meets of a key is the one that counts.
func (s *scanned) readKeys(ctx context.Context, d *database, b bucket, visit Visit) error {
	seed, seen, kv := maphash.MakeSeed(), map[uint64]struct{}{}, new(mvccpb.KeyValue)
	return d.walk(b, func(at, record []byte) error {
		revision, err := revisionOf(at)
		if err != nil {
			return err
		}
		s.last = max(s.last, revision)
		// A restore marks its bump with an empty record.
		if len(record) == 0 {
			return nil
		}
		kv.Reset()
		put := len(at) == revisionKeySize
		if etcd.DecodeKeyValue(record, kv) != nil || len(kv.Key) == 0 || put && kv.ModRevision != revision {
			return damaged("the record of revision %d is not valid", revision)
		}
		id := maphash.Bytes(seed, kv.Key)
		if _, later := seen[id]; !later && put {
			s.Keys++
			visit(kv)
		}
		seen[id] = struct{}{}
		return context.Cause(ctx)
	})
}

func (s *scanned) readOther(name string, key, value []byte) error {
	switch {
	case name == "cluster" && string(key) == "clusterVersion":
		if s.Version = string(value); !versionPattern.Match(value) {
			return damaged("its cluster version is not valid")
		}
	case (name == "members" || name == "members_removed") && !memberPattern.Match(key),
		name == "alarm" && proto.Unmarshal(key, new(emptypb.Empty)) != nil,
		slices.Contains([]string{"lease", "authUsers", "authRoles"}, name) && proto.Unmarshal(value, new(emptypb.Empty)) != nil:
		return damaged("a record of its bucket %q is not valid", name)
	}
	return nil
}
