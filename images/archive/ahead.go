package archive

import (
	"context"
	"io"
)

const (
	// chunk is large enough that passing one between cores costs little.
	chunk = 1 << 20
	// chunksAhead bounds the memory of one copyAhead.
	chunksAhead = 4
)

// copyAhead is Copy that goes on reading while w works, so that the two can use a core each.
func copyAhead(ctx context.Context, w io.Writer, r io.Reader) (written int64, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r = Cancellable(ctx, r)
	free, full := make(chan []byte, chunksAhead), make(chan []byte, chunksAhead)
	for range chunksAhead {
		free <- make([]byte, chunk)
	}
	var readErr error
	go func() {
		defer close(full)
		for readErr == nil {
			buf := <-free
			var n int
			n, readErr = r.Read(buf[:chunk])
			full <- buf[:n]
		}
	}()
	// This lasts until the reader has stopped, since the caller closes r.
	for buf := range full {
		if err == nil && len(buf) > 0 {
			var n int
			if n, err = w.Write(buf); err != nil {
				cancel()
			}
			written += int64(n)
		}
		free <- buf
	}
	if err == nil && readErr != io.EOF {
		err = readErr
	}
	return written, err
}
