package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"

	"example.com/bootstrap/bootstrap/internal/etcd"
	"example.com/bootstrap/internal/atomicfile"
)

// A member that has started without a quorum answers no call, and locks its database against bbolt. So this
// file reads the little that is needed of bbolt's format itself.
const (
	magic      = 0xED0CDAED
	pageHeader = 16
	// element is the size of an entry in a page's table, and bucketHeader what precedes an inline bucket's page.
	element, bucketHeader = 16, 16
	leafPage              = 2
)

// header is the first bytes of each of a database's first two pages.
type header struct {
	_                        [pageHeader]byte
	Magic, _, PageSize, _    uint32
	Root, _, _, Pages, Stamp uint64
}

func readHeader(f io.ReaderAt, at int64) (h header, err error) {
	if binary.Read(io.NewSectionReader(f, at, sector), binary.NativeEndian, &h) != nil || h.Magic != magic || h.PageSize < sector || h.PageSize > 1<<20 {
		return h, errNoDatabase
	}
	return h, nil
}

func isDatabase(f io.ReaderAt) bool {
	_, err := readHeader(f, 0)
	return err == nil
}

// lastCommit returns the later of the two headers.
func lastCommit(f io.ReaderAt) (header, error) {
	first, err := readHeader(f, 0)
	if err != nil {
		return first, err
	}
	second, err := readHeader(f, int64(first.PageSize))
	if err == nil && first.Stamp > second.Stamp {
		return first, nil
	}
	return second, err
}

// ErrChanged says that etcd wrote to a database while it was read.
var ErrChanged = errors.New("etcd wrote to its database meanwhile")

// atRest calls read, and fails if a commit came in between. bbolt overwrites no page of its last commit, so
// what read saw is otherwise whole.
func atRest(path string, read func(*os.File, header) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	before, err := lastCommit(f)
	if err != nil {
		return err
	}
	failure := read(f, before)
	if after, err := lastCommit(f); err != nil || after != before {
		return errors.Join(err, ErrChanged)
	}
	return failure
}

// Copy makes a snapshot at to of a data directory's database, which etcd may have open but must not write to.
func Copy(ctx context.Context, database, to string) error {
	return atRest(database, func(f *os.File, h header) error {
		size := int64(h.Pages) * int64(h.PageSize)
		if stat, err := f.Stat(); err != nil {
			return err
		} else if size <= 0 || stat.Size() < size {
			return fmt.Errorf("it is cut off: its database has %d bytes, and the file %d", size, stat.Size())
		}
		if err := etcd.CheckRoom(filepath.Dir(to), size); err != nil {
			return err
		}
		sum := sha256.New()
		trailer := readerFunc(func(p []byte) (int, error) { return copy(p, sum.Sum(nil)), io.EOF })
		return atomicfile.Copy(to, io.MultiReader(io.TeeReader(whileAlive{ctx, io.NewSectionReader(f, 0, size)}, sum), trailer), 0o600)
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// Revision returns the last revision that a database holds, or 0. etcd may have it open.
func Revision(database string) (revision int64, err error) {
	err = atRest(database, func(f *os.File, h header) (err error) {
		// A page that is damaged, or being written, gives offsets that lead nowhere.
		defer func() {
			if recover() != nil {
				err = errors.New(database + " is damaged")
			}
		}()
		root, err := readPage(f, h, h.Root)
		if err != nil {
			return err
		}
		for i := range root.count() {
			if name, bucket := root.leaf(i); bytes.Equal(name, []byte("key")) {
				revision, err = lastRevision(f, h, bucket)
				return err
			}
		}
		return errNoDatabase
	})
	return revision, err
}

func lastRevision(f io.ReaderAt, h header, bucket []byte) (_ int64, err error) {
	p := page(bucket[bucketHeader:])
	// No tree is as deep as the bound, which ends a loop in a damaged one.
	for id, depth := binary.NativeEndian.Uint64(bucket), 0; id != 0 && depth < 64; depth++ {
		if p, err = readPage(f, h, id); err != nil {
			return 0, err
		}
		if id = 0; !p.isLeaf() {
			id = p.child(p.count() - 1)
		}
	}
	if p.count() == 0 {
		return 0, nil
	}
	key, _ := p.leaf(p.count() - 1)
	return revisionOf(key), nil
}

type page []byte

func readPage(f io.ReaderAt, h header, id uint64) (page, error) {
	p, at := make(page, pageHeader), int64(id)*int64(h.PageSize)
	if _, err := f.ReadAt(p, at); err != nil {
		return nil, err
	}
	const largest = 256 << 20
	p = make(page, min(largest, (1+int64(binary.NativeEndian.Uint32(p[12:])))*int64(h.PageSize)))
	_, err := f.ReadAt(p, at)
	return p, err
}

func (p page) isLeaf() bool { return binary.NativeEndian.Uint16(p[8:]) == leafPage }
func (p page) count() int   { return int(binary.NativeEndian.Uint16(p[10:])) }

func (p page) child(i int) uint64 { return binary.NativeEndian.Uint64(p[pageHeader+i*element+8:]) }

func (p page) leaf(i int) (key, value []byte) {
	entry := p[pageHeader+i*element:]
	data, keySize := entry[binary.NativeEndian.Uint32(entry[4:]):], binary.NativeEndian.Uint32(entry[8:])
	return data[:keySize], data[keySize:][:binary.NativeEndian.Uint32(entry[12:])]
}

// ClientURLs returns, by member id, the client URLs in the member list of a data directory that no etcd has open.
func ClientURLs(dataDir string) (map[uint64][]string, error) {
	urls := map[uint64][]string{}
	return urls, view(Database(dataDir), func(tx *bolt.Tx) error {
		members := tx.Bucket([]byte("members"))
		if members == nil {
			return nil
		}
		return members.ForEach(func(_, record []byte) error {
			var m struct {
				ID         uint64   `json:"id"`
				ClientURLs []string `json:"clientURLs"`
			}
			err := json.Unmarshal(record, &m)
			urls[m.ID] = m.ClientURLs
			return err
		})
	})
}
