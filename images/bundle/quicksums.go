package bundle

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/cespare/xxhash/v2"

	"example.com/bootstrap/images/archive"
)

// quickSumsPath is the last entry. It has the XXH64 of each blob, in the format of xxhsum, taken while
// the blob was compared with its digest. A bundle is not signed, so its digests reveal only damage. These
// reveal it too, at a fraction of the CPU time. The entry is optional, and a blob that does not match
// it is judged by its digest.
const quickSumsPath = "blobs.xxh64"

func quickSumLine(sum uint64, path string) string { return fmt.Sprintf("%016x  %s\n", sum, path) }

// withQuickSums returns the entries and the one that lists their quick sums. That one can be read only
// after the others have been, once and in order.
func withQuickSums(entries []archive.Entry) []archive.Entry {
	var all []archive.Entry
	var size int64
	var sums []func() string
	for _, e := range entries {
		// Only such a path ties the sum to the digest.
		if e.Path == e.Blob.Path() {
			hash, open := xxhash.New(), e.Open
			e.Open = func(ctx context.Context) (io.ReadCloser, error) {
				r, err := open(ctx)
				return readCloser{io.TeeReader(r, hash), r}, err
			}
			size += int64(len(quickSumLine(0, e.Path)))
			sums = append(sums, func() string { return quickSumLine(hash.Sum64(), e.Path) })
		}
		all = append(all, e)
	}
	list := archive.Blob{Size: size, Open: func(context.Context) (io.ReadCloser, error) {
		var text strings.Builder
		for _, line := range sums {
			text.WriteString(line())
		}
		return io.NopCloser(strings.NewReader(text.String())), nil
	}}
	return append(all, archive.Entry{Path: quickSumsPath, Blob: list})
}

type readCloser struct {
	io.Reader
	io.Closer
}

// readQuickSums returns the lines of the list by path.
func (r *Reader) readQuickSums(ctx context.Context) map[string]string {
	data, _ := r.tar.ReadFile(ctx, quickSumsPath) // Without it, the digests are used.
	lines := map[string]string{}
	for line := range strings.Lines(string(data)) {
		if _, path, _ := strings.Cut(strings.TrimSpace(line), "  "); r.tar.Has(path) {
			lines[path] = line
		}
	}
	return lines
}

// matchesQuickSum reports whether the unchecked entry e has a quick sum, and matches it.
func (r *Reader) matchesQuickSum(ctx context.Context, e archive.Entry) bool {
	line, listed := r.quickSums[e.Path]
	if !listed || e.Path != e.Blob.Path() {
		return false
	}
	content, err := e.Open(ctx)
	if err != nil {
		return false
	}
	defer content.Close()
	hash := xxhash.New()
	_, err = archive.Copy(ctx, hash, content)
	return err == nil && line == quickSumLine(hash.Sum64(), e.Path)
}
