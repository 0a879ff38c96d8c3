package bundle

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"example.com/bootstrap/images/archive"
)

// maxHashers bounds the blobs that are hashed at once. Past it the disk is the limit.
const maxHashers = 4

// Verify compares everything in the file with its digest. A plain archive's images are checked for
// arch, and a bundle's for its own architecture.
func (r *Reader) Verify(ctx context.Context, arch string) error {
	var files []File
	if r.Manifest != nil {
		arch, files = r.Manifest.Architecture, r.Manifest.Files
	}
	var refs []string
	for _, image := range r.Images() {
		refs = append(refs, image.Name)
	}
	return r.Check(ctx, arch, refs, files)
}

// Check makes sure that these images and files are complete and match their digests, and reports each
// that isn't. A blob that has passed is not hashed again, here or when it is read, while the file is unchanged.
func (r *Reader) Check(ctx context.Context, arch string, refs []string, files []File) error {
	now, err := r.state()
	if err != nil {
		return err
	}
	var entries []archive.Entry
	var faults []error
	for _, ref := range refs {
		image, err := r.uncheckedImage(ctx, ref, arch)
		faults = append(faults, err)
		for n, layer := range image.Layers {
			entries = append(entries, archive.Entry{Path: layer.Path(), Blob: layer, Of: fmt.Sprintf("image %s: layer %d", image.Name, n+1)})
		}
	}
	for _, f := range files {
		e, err := r.uncheckedFile(f)
		entries, faults = append(entries, e), append(faults, err)
	}
	// What is absent is known at once: say so before the slow part.
	if err := errors.Join(faults...); err != nil {
		return err
	}
	seen := map[string]bool{}
	entries = slices.DeleteFunc(entries, func(e archive.Entry) bool {
		again := seen[keyOf(e)]
		seen[keyOf(e)] = true
		return again || r.passed(e, now)
	})
	faults = make([]error, len(entries))
	var hashers errgroup.Group
	hashers.SetLimit(min(runtime.GOMAXPROCS(0), maxHashers))
	for n, e := range entries {
		hashers.Go(func() error {
			if err := e.Verify(ctx); err != nil {
				faults[n] = r.damaged(fmt.Errorf("%s: %w", e.Of, err))
			} else {
				r.sound.Store(keyOf(e), now)
			}
			return context.Cause(ctx)
		})
	}
	if err := hashers.Wait(); err != nil {
		return err
	}
	return errors.Join(faults...)
}
