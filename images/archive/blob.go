package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"math"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// ErrCorrupt marks content that is not what its digest or size says.
var ErrCorrupt = errors.New("corrupt")

// Blob is content that is known by its digest and read on demand.
type Blob struct {
	Digest v1.Hash
	Size   int64
	// Open may be called any number of times, also concurrently.
	Open func(context.Context) (io.ReadCloser, error)
}

// Bytes returns data as a Blob.
func Bytes(data []byte) Blob {
	sum := sha256.Sum256(data)
	return Blob{digestOf(sum[:]), int64(len(data)), func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(data)), nil
	}}
}

// FileBlob hashes f, which must stay open. If f changes afterwards, reading the Blob fails.
func FileBlob(ctx context.Context, f *os.File) (Blob, error) {
	b, err := measure(ctx, func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(f, 0, math.MaxInt64)), nil
	})
	return b.Checked(), err
}

func measure(ctx context.Context, open func(context.Context) (io.ReadCloser, error)) (Blob, error) {
	r, err := open(ctx)
	if err != nil {
		return Blob{}, err
	}
	defer r.Close()
	h := sha256.New()
	size, err := Copy(ctx, h, r)
	return Blob{digestOf(h.Sum(nil)), size, open}, err
}

func digestOf(sum []byte) v1.Hash { return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(sum)} }

// Path is the blob's place in an OCI layout.
func (b Blob) Path() string { return BlobPath(b.Digest) }

// BlobPath is the place in an OCI layout of the blob with this digest.
func BlobPath(digest v1.Hash) string { return "blobs/" + digest.Algorithm + "/" + digest.Hex }

// Checked returns b with readers that end in ErrCorrupt if the content is not b's. They withhold
// the last bytes of such content, so that no consumer takes it for complete.
func (b Blob) Checked() Blob {
	checked := b
	checked.Open = func(ctx context.Context) (io.ReadCloser, error) {
		r, err := b.Open(ctx)
		if err != nil {
			return nil, err
		}
		return &checker{ReadCloser: r, want: b, hash: sha256.New()}, nil
	}
	return checked
}

type checker struct {
	io.ReadCloser
	want Blob
	hash hash.Hash
	read int64
	err  error
}

func (c *checker) Read(p []byte) (int, error) {
	if c.err != nil {
		return 0, c.err
	}
	n, err := c.ReadCloser.Read(p)
	c.hash.Write(p[:n])
	c.read += int64(n)
	if c.read >= c.want.Size || err == io.EOF {
		if c.err = c.want.compare(c.hash, c.read); c.err != nil {
			return 0, c.err
		}
	}
	return n, err
}

func (b Blob) compare(h hash.Hash, size int64) error {
	if got := digestOf(h.Sum(nil)); got != b.Digest || size != b.Size {
		return fmt.Errorf("%w: the content recorded as %.19s hashes to %.19s", ErrCorrupt, b.Digest, got)
	}
	return nil
}

// hugeBlob is the size past which a blob is likely to be the last that is still being verified. Smaller
// ones are verified several at a time, so reading ahead would find no free core, and only cost CPU time.
const hugeBlob = 256 << 20

// Verify reads the content, and returns ErrCorrupt if it is not b's.
func (b Blob) Verify(ctx context.Context) error {
	h := sha256.New()
	if err := b.copyTo(ctx, h, b.Size > hugeBlob); err != nil {
		return err
	}
	return b.compare(h, b.Size)
}

// CopyTo copies the content to w.
func (b Blob) CopyTo(ctx context.Context, w io.Writer) error {
	return b.copyTo(ctx, w, b.Size > chunksAhead*chunk)
}

func (b Blob) copyTo(ctx context.Context, w io.Writer, ahead bool) error {
	r, err := b.Open(ctx)
	if err != nil {
		return err
	}
	defer r.Close()
	var n int64
	if ahead {
		n, err = copyAhead(ctx, w, r)
	} else {
		// Most blobs are documents of a few hundred bytes.
		n, err = copyBy(ctx, w, r, min(max(b.Size, 512), copyBytes))
	}
	if err == nil && n != b.Size {
		return fmt.Errorf("%w: %.19s has %d bytes, not %d", ErrCorrupt, b.Digest, n, b.Size)
	}
	return err
}

// maxDocument bounds what is read into memory.
const maxDocument = 16 << 20

// ReadAll returns the content of a small blob, such as a manifest.
func (b Blob) ReadAll(ctx context.Context) ([]byte, error) {
	if b.Size > maxDocument {
		return nil, fmt.Errorf("a document of %d bytes is past the limit of %d", b.Size, maxDocument)
	}
	var buf bytes.Buffer
	err := b.CopyTo(ctx, &buf)
	return buf.Bytes(), err
}

// copyBytes is the most that Copy reads at a time.
const copyBytes = 256 << 10

// Copy is io.Copy that stops when ctx ends.
func Copy(ctx context.Context, w io.Writer, r io.Reader) (int64, error) {
	return copyBy(ctx, w, r, copyBytes)
}

func copyBy(ctx context.Context, w io.Writer, r io.Reader, size int64) (int64, error) {
	// The wrappers hide ReadFrom and WriteTo, which would use small buffers of their own.
	return io.CopyBuffer(struct{ io.Writer }{w}, Cancellable(ctx, r), make([]byte, size))
}

// Cancellable returns r with reads that fail once ctx has ended.
func Cancellable(ctx context.Context, r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		return r.Read(p)
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
