package snapshot

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"example.com/bootstrap/bootstrap/fault"
)

// maxDepth is more than any tree of bbolt's has.
const maxDepth = 32

// database reads one commit of a file. It reads no page twice, so its work is bounded by the file's size,
// and each bucket can be walked once.
type database struct {
	header
	file io.ReaderAt
	// claimed has a bit for each page that has been met.
	claimed []byte
	// buffers has, for each depth, the page that a walk is in.
	buffers [maxDepth + 2]page
}

// ErrChanged says that etcd wrote to a database while it was read.
var ErrChanged = errors.New("etcd wrote to its database meanwhile")

// view calls read, and fails if a commit came in between. bbolt overwrites no page of its last commit, so
// what read saw is otherwise whole.
func view(path string, read func(*database) error) error {
	f, _, err := openRegular(path)
	if err != nil {
		return err
	}
	defer f.Close()
	before, err := lastCommit(f)
	if err != nil {
		return err
	}
	// The file grows before a commit, so it is measured after the header is read.
	size, failure := f.Seek(0, io.SeekEnd)
	if failure != nil {
		return failure
	} else if size < before.size() {
		failure = fault.WithHint(fmt.Errorf("it is cut off: its database has %d bytes, and the file %d", before.size(), size), "use another copy of it, or an earlier snapshot")
	} else {
		failure = read(&database{header: before, file: f, claimed: make([]byte, before.Pages/8+1)})
	}
	if after, err := lastCommit(f); err != nil || after != before {
		return errors.Join(err, ErrChanged)
	}
	return failure
}

// openRegular looks before it opens, since opening a named pipe would wait for a writer.
func openRegular(path string) (*os.File, int64, error) {
	stat, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	} else if !stat.Mode().IsRegular() {
		return nil, 0, errNoDatabase
	}
	f, err := os.Open(path)
	return f, stat.Size(), err
}

func (d *database) claim(id, spans uint64) error {
	if id < 2 || id >= d.Pages || spans > d.Pages-id {
		return damaged("page %d lies outside of its %d pages", id, d.Pages)
	}
	for n := id; n < id+spans; n++ {
		if d.claimed[n/8]&(1<<(n%8)) != 0 {
			return damaged("page %d is used twice", n)
		}
		d.claimed[n/8] |= 1 << (n % 8)
	}
	return nil
}

// grow reads more of page id, up to size bytes in all.
func (d *database) grow(p page, id uint64, size int64) (page, error) {
	have := int64(len(p))
	if size <= have {
		return p, nil
	}
	p = slices.Grow(p, int(size-have))[:size]
	_, err := d.file.ReadAt(p[have:], int64(id)*int64(d.PageSize)+have)
	return p, err
}

// begin reads the start of a page over buffer, and claims all that it spans.
func (d *database) begin(id uint64, buffer page) (p page, room int64, err error) {
	if err := d.claim(id, 1); err != nil {
		return nil, 0, err
	}
	if p, err = d.grow(buffer[:0], id, int64(d.PageSize)); err != nil {
		return nil, 0, err
	}
	if p.id() != id {
		return nil, 0, damaged("page %d calls itself %d", id, p.id())
	}
	if p.spans() > 1 {
		err = d.claim(id+1, p.spans()-1)
	}
	return p, int64(p.spans()) * int64(d.PageSize), err
}

func (d *database) page(id uint64, buffer page) (page, error) {
	p, room, err := d.begin(id, buffer)
	if err == nil {
		p, err = d.grow(p, id, min(room, p.tableEnd()))
	}
	if err != nil {
		return nil, err
	}
	used, ok := p.used()
	if !ok || used > min(room, maxPage) || room-used > int64(d.PageSize) {
		return nil, damaged("the table of page %d is not valid", id)
	}
	return d.grow(p, id, used)
}

// bucket is the value of a bucket's entry: its root page's id, or 0 and then its only page.
type bucket []byte

// errEnough ends a walk early.
var errEnough = errors.New("enough")

// walk shows a bucket's entries from the last to the first. The bytes are overwritten after visit returns.
func (d *database) walk(b bucket, visit func(key, value []byte) error) (err error) {
	switch {
	case b == nil:
		return nil
	case len(b) == bucketHeader:
		err = d.descend(native.Uint64(b), span{}, visit)
	case len(b) < bucketHeader || native.Uint64(b) != 0:
		return damaged("a bucket's header is not valid")
	default:
		p := page(b[bucketHeader:])
		if used, ok := p.used(); !ok || used != int64(len(p)) || p.kind() != leafPage || p.id() != 0 || p.spans() != 1 {
			return damaged("the table of a small bucket is not valid")
		}
		err = d.within(p, span{}, visit)
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// span is what a page's parent says of it.
type span struct {
	// first is its first key, and all its keys are before end. Both are nil for a root.
	first, end []byte
	depth      int
	// flags is 1 where the entries are buckets. etcd has no bucket within another.
	flags uint32
}

func (d *database) descend(id uint64, s span, visit func(key, value []byte) error) error {
	p, err := d.page(id, d.buffers[s.depth])
	if err != nil {
		return err
	}
	d.buffers[s.depth] = p
	return d.within(p, s, visit)
}

func (d *database) within(p page, s span, visit func(key, value []byte) error) (err error) {
	if p.count() == 0 && p.kind() == leafPage && s.depth == 0 {
		return nil
	} else if p.count() == 0 || s.depth > maxDepth {
		return damaged("page %d does not fit in its tree", p.id())
	}
	first, _ := p.entry(0)
	last, _ := p.entry(p.count() - 1)
	if !p.sorted() || s.first != nil && !bytes.Equal(first, s.first) || s.end != nil && bytes.Compare(last, s.end) >= 0 {
		return damaged("the keys of page %d are out of order", p.id())
	}
	for i, end := p.count()-1, s.end; i >= 0 && err == nil; i-- {
		key, value := p.entry(i)
		switch {
		case p.kind() == branchPage:
			err = d.descend(p.child(i), span{key, end, s.depth + 1, s.flags}, visit)
		case p.flagsOf(i) != s.flags:
			err = damaged("an entry of page %d is of the wrong kind", p.id())
		default:
			err = visit(key, value)
		}
		end = key
	}
	return err
}

// buckets returns them by name.
func (d *database) buckets() (map[string]bucket, error) {
	// etcd has about a dozen.
	const most = 1024
	all := map[string]bucket{}
	return all, d.descend(d.Root, span{flags: 1}, func(name, value []byte) error {
		if all[string(name)] = bytes.Clone(value); len(all) > most {
			return errNoDatabase
		}
		return nil
	})
}

// checkFreelist comes after every bucket has been walked. etcd has stored no such list since 3.3.
func (d *database) checkFreelist() error {
	if d.Freelist == noFreelist {
		return nil
	}
	p, room, err := d.begin(d.Freelist, nil)
	if err != nil {
		return err
	}
	count, at := uint64(p.count()), int64(pageHeader)
	if count == math.MaxUint16 {
		count, at = native.Uint64(p[at:]), at+8
	}
	if p.kind() != freelistPage || count > uint64(room-at)/8 {
		return damaged("the list of free pages is not valid")
	}
	ids, id := bufio.NewReader(io.NewSectionReader(d.file, int64(d.Freelist)*int64(d.PageSize)+at, room-at)), make([]byte, 8)
	for range count {
		if _, err := io.ReadFull(ids, id); err != nil {
			return err
		}
		if err := d.claim(native.Uint64(id), 1); err != nil {
			return err
		}
	}
	for id := uint64(2); id < d.Pages; id++ {
		if d.claim(id, 1) == nil {
			return damaged("page %d is neither used nor free", id)
		}
	}
	return nil
}
