package containerd

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"example.com/bootstrap/bootstrap/atomicfile"
)

// fewEntries is the size of a layer up to which syncing each file is quicker than syncing all that the
// file system has to write, which may be gigabytes of someone else's.
const fewEntries = 32

// worthPacing is the size from which a file is sent to the disk as soon as it is whole. Otherwise a layer of
// many files would reach the disk all at once, and hold up the syncs of an etcd there.
const worthPacing = 64 << 10

// flusher gets a layer onto the disk. It stands between the layer and whoever unpacks it.
type flusher struct {
	layer io.Reader
	root  *os.Root

	// current is the entry that is being read, and unpaced its bytes since the last Pace.
	current string
	unpaced int
	entries int
	// special says that an entry can't be opened for a sync, as a link or a whiteout can't.
	special bool
}

// begin is told of each entry, and keeps them all.
func (f *flusher) begin(h *tar.Header) (keep bool, _ error) {
	if f.unpaced >= worthPacing {
		if err := f.pace(); err != nil {
			return false, err
		}
	}
	f.current, f.unpaced = path.Join(".", h.Name), 0
	f.entries++
	f.special = f.special || h.Typeflag != tar.TypeReg && h.Typeflag != tar.TypeDir || strings.HasPrefix(path.Base(h.Name), ".wh.")
	return true, nil
}

func (f *flusher) Read(p []byte) (int, error) {
	if f.unpaced >= atomicfile.PaceBytes {
		if err := f.pace(); err != nil {
			return 0, err
		}
	}
	n, err := f.layer.Read(p)
	f.unpaced += n
	return n, err
}

// pace sends the current entry to the disk. A file that is not found under its name is left to finish.
func (f *flusher) pace() error {
	f.unpaced = 0
	file, err := f.root.OpenFile(f.current, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	return errors.Join(atomicfile.Pace(file), file.Close())
}

// finish makes all that was unpacked durable.
func (f *flusher) finish() error {
	dir := f.root.Name()
	if f.special || f.entries > fewEntries {
		return atomicfile.SyncFileSystem(dir)
	}
	// A file is synced the same way as a folder. containerd has just made the folder above, too.
	snapshot := filepath.Dir(dir)
	return errors.Join(filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return atomicfile.SyncDir(name)
	}), atomicfile.SyncDir(snapshot), atomicfile.SyncDir(filepath.Dir(snapshot)))
}
