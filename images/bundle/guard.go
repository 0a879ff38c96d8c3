package bundle

import (
	"context"
	"fmt"
	"io"

	"example.com/bootstrap/images/archive"
)

// fileState changes whenever the file is written. A new hard link leaves it as it is.
type fileState struct{ size, modified int64 }

func (r *Reader) state() (fileState, error) {
	info, err := r.Tar().Stat()
	if err != nil {
		return fileState{}, err
	}
	return fileState{info.Size(), info.ModTime().UnixNano()}, nil
}

// passed reports whether e has matched its digest while the file was in this state.
func (r *Reader) passed(e archive.Entry, now fileState) bool {
	then, _ := r.sound.Load(keyOf(e))
	return then == now
}

func keyOf(e archive.Entry) string { return e.Digest.String() + " " + e.Path }

// guard returns the content of the unchecked entry e, which is compared with its digest as it is read
// unless Check has done so, and the file has not changed since.
func (r *Reader) guard(e archive.Entry) archive.Blob {
	guarded := e.Blob
	guarded.Open = func(ctx context.Context) (io.ReadCloser, error) {
		now, err := r.state()
		if err != nil {
			return nil, err
		}
		if !r.passed(e, now) {
			return e.Checked().Open(ctx)
		}
		content, err := e.Open(ctx)
		return &unchanged{ReadCloser: content, bundle: r, since: now, left: e.Size}, err
	}
	return guarded
}

// unchanged reads content that has passed. It withholds the last bytes if the file has been written since.
type unchanged struct {
	io.ReadCloser
	bundle *Reader
	since  fileState
	left   int64
}

func (u *unchanged) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if u.left -= int64(n); u.left > 0 && err == nil {
		return n, nil
	}
	if now, err := u.bundle.state(); err != nil {
		return 0, err
	} else if now != u.since {
		return 0, u.bundle.damaged(fmt.Errorf("%w: it changed while it was being read", archive.ErrCorrupt))
	}
	return n, err
}
