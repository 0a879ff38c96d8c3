// Package atomicfile replaces files so that a crash leaves the old content or the new, never a mix.
package atomicfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Same reports whether path already has this content and mode.
func Same(path string, data []byte, mode fs.FileMode) bool {
	info, err := os.Stat(path)
	if err != nil || info.Mode().Perm() != mode || info.Size() != int64(len(data)) {
		return false
	}
	old, err := os.ReadFile(path)
	return err == nil && bytes.Equal(old, data)
}

// Write gives path this content and mode, and leaves it untouched where it already has them.
func Write(path string, data []byte, mode fs.FileMode) error {
	if Same(path, data, mode) {
		return nil
	}
	return Copy(path, bytes.NewReader(data), mode)
}

// Copy replaces path with what r yields. If r fails, path is untouched.
func Copy(path string, r io.Reader, mode fs.FileMode) error {
	return place(path, mode, func(f *os.File) error { return fill(f, r) }, os.Rename)
}

// Fill replaces path with what write writes. If write fails, path is untouched.
func Fill(path string, mode fs.FileMode, write func(io.Writer) error) error {
	return place(path, mode, func(f *os.File) error { return write(&paced{file: f}) }, os.Rename)
}

// FillUncached is Fill for a large file that is not read soon. It keeps reusing a few pages of the cache.
func FillUncached(path string, mode fs.FileMode, write func(io.Writer) error) error {
	return place(path, mode, func(f *os.File) error { return write(&paced{file: f, evicts: true}) }, os.Rename)
}

// Create is Write for a file that must not exist yet. If it does, the error matches fs.ErrExist.
func Create(path string, data []byte, mode fs.FileMode) error {
	write := func(f *os.File) error { return fill(f, bytes.NewReader(data)) }
	return place(path, mode, write, func(tmp, path string) error {
		if _, err := os.Lstat(path); err == nil {
			return fs.ErrExist
		}
		// A link fails on a file made since the check. Shared folders of desktop VMs may have no links.
		if err := os.Link(tmp, path); err == nil || errors.Is(err, fs.ErrExist) {
			return err
		}
		return os.Rename(tmp, path)
	})
}

func place(path string, mode fs.FileMode, write func(*os.File) error, commit func(tmp, path string) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("write %s: %w", path, err)
		}
	}()
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// The leading dot hides the file from watchers such as the kubelet.
	tmp, err := os.CreateTemp(dir, "."+filepath.Base(path)+".tmp*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(tmp.Name()) }()
	if err := write(tmp); err != nil {
		return errors.Join(err, tmp.Close())
	}
	if err := errors.Join(tmp.Chmod(mode), tmp.Sync(), tmp.Close()); err != nil {
		return err
	}
	if err := commit(tmp.Name(), path); err != nil {
		return err
	}
	return SyncDir(dir)
}

// PaceBytes is how much to write between calls of Pace.
const PaceBytes = 4 << 20

// paced writes to a file, and calls Pace when it is due.
type paced struct {
	file    *os.File
	evicts  bool
	unpaced int
}

func (w *paced) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	if w.unpaced += n; err == nil && w.unpaced >= PaceBytes {
		w.unpaced, err = 0, Pace(w.file)
		if w.evicts {
			Evict(w.file)
		}
	}
	return n, err
}

// fill leaves the copy of a file to the kernel. It writes a stream in large pieces, which take less CPU
// time than io.Copy's.
func fill(f *os.File, r io.Reader) error {
	switch r.(type) {
	case *os.File, *bytes.Reader:
	default:
		_, err := io.CopyBuffer(&paced{file: f}, struct{ io.Reader }{r}, make([]byte, 256<<10))
		return err
	}
	for {
		// A short copy is the end. io.CopyN would drop an error that came with the last bytes of a full one.
		if n, err := io.Copy(f, io.LimitReader(r, PaceBytes)); err != nil || n < PaceBytes {
			return err
		}
		if err := Pace(f); err != nil {
			return err
		}
	}
}

// SyncDir makes the renames and removals in dir survive a power loss.
func SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
