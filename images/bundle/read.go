package bundle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/images/archive"
)

// Reader is an open bundle, or a plain archive of images in a bundle's place. It is safe for
// concurrent use. All content that it hands out is either verified already or checked as it is read.
type Reader struct {
	// Manifest is nil for a plain archive.
	Manifest *Manifest
	// Name says in errors which file this is.
	Name string

	tar   *archive.Tar
	saved *archive.Saved
	// sound holds, for each entry that has passed a check, the fileState before that check.
	sound sync.Map
}

// Open reads a file's headers and manifest, and no other content. A compressed file is first
// unpacked in scratchDir. Errors call the file name.
func Open(ctx context.Context, path, scratchDir, name string) (*Reader, error) {
	t, err := archive.Open(ctx, path, scratchDir)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	r := &Reader{Name: name, tar: t}
	if err != nil {
		return nil, r.damaged(err)
	}
	if err := r.readHead(ctx); err != nil {
		return nil, errors.Join(r.damaged(err), t.Close())
	}
	return r, nil
}

// Spool is Open for a stream, such as an engine's export.
func Spool(ctx context.Context, name string, stream io.Reader, scratchDir string) (*Reader, error) {
	t, err := archive.Spool(ctx, stream, scratchDir)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	r := &Reader{Name: name, tar: t}
	if err := r.readHead(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, err), t.Close())
	}
	return r, nil
}

func (r *Reader) readHead(ctx context.Context) (err error) {
	if !r.tar.Has(manifestPath) && !r.tar.Has(checksumPath) {
		r.saved, err = archive.ReadSaved(ctx, r.tar)
		return err
	}
	data, err := r.tar.ReadFile(ctx, manifestPath)
	if err != nil {
		return err
	}
	checksum, _ := r.tar.ReadFile(ctx, checksumPath) // One that is missing matches nothing.
	r.Manifest, err = parseManifest(data, string(checksum))
	return err
}

// damaged names the file in err, with the usual way out unless err has its own.
func (r *Reader) damaged(err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s: %w", r.Name, err)
	if fault.Hint(err) != "" || errors.Is(err, context.Canceled) {
		return err
	}
	return fault.WithHint(err, "copy the file again, or make it again with `bootstrap bundle create`")
}

// Close releases the file.
func (r *Reader) Close() error { return r.tar.Close() }

// Tar is the uncompressed file.
func (r *Reader) Tar() *os.File { return r.tar.File() }

// Images lists the images. Those of a plain archive have only a name, and the purpose Extra.
func (r *Reader) Images() []Image {
	if r.Manifest != nil {
		return r.Manifest.Images
	}
	var images []Image
	for _, name := range r.saved.Names() {
		images = append(images, Image{Name: name, Purpose: Extra})
	}
	return images
}

// Image returns the image ref for Linux on arch. If there is none of that name, the error matches
// archive.ErrNoImage.
func (r *Reader) Image(ctx context.Context, ref, arch string) (archive.Image, error) {
	image, err := r.uncheckedImage(ctx, ref, arch)
	for n, layer := range image.Layers {
		image.Layers[n] = r.guard(archive.Entry{Path: layer.Path(), Blob: layer})
	}
	return image, err
}

func (r *Reader) uncheckedImage(ctx context.Context, ref, arch string) (archive.Image, error) {
	name, err := archive.Normalize(ref)
	if err != nil {
		return archive.Image{}, err
	}
	image, err := r.find(ctx, name, arch)
	if errors.Is(err, archive.ErrNoImage) {
		return archive.Image{}, fmt.Errorf("%s: %w: %s%s", r.Name, archive.ErrNoImage, name, r.nearMiss(name))
	}
	if err != nil {
		return archive.Image{}, r.damaged(err)
	}
	return image, nil
}

func (r *Reader) find(ctx context.Context, name, arch string) (archive.Image, error) {
	if r.Manifest == nil {
		return r.saved.Image(ctx, name, arch)
	}
	n := slices.IndexFunc(r.Manifest.Images, func(i Image) bool { return i.Name == name })
	if n < 0 {
		return archive.Image{}, archive.ErrNoImage
	}
	listed := r.Manifest.Images[n]
	manifest, err := r.tar.Find(v1.Descriptor{Digest: listed.Digest, Size: listed.Size})
	if err != nil {
		return archive.Image{}, fmt.Errorf("image %s: manifest: %w", name, err)
	}
	image, err := archive.Assemble(ctx, name, manifest, r.tar.Find)
	if err != nil {
		return archive.Image{}, err
	}
	return image, image.CheckPlatform(arch)
}

// nearMiss names the images that differ from name only in repository or version.
func (r *Reader) nearMiss(name string) string {
	base := func(name string) string {
		name = name[strings.LastIndex(name, "/")+1:]
		return name[:strings.IndexAny(name+":", ":@")]
	}
	var near []string
	for _, image := range r.Images() {
		if base(image.Name) == base(name) {
			near = append(near, image.Name)
		}
	}
	if len(near) == 0 {
		return ""
	}
	return " (it has " + strings.Join(near, ", ") + ")"
}

// Files lists the files that have this purpose.
func (r *Reader) Files(purpose Purpose) []File {
	if r.Manifest == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.Manifest.Files), func(f File) bool { return f.Purpose != purpose })
}

// Content returns one of the bundle's files.
func (r *Reader) Content(f File) (archive.Blob, error) {
	e, err := r.uncheckedFile(f)
	if err != nil {
		return archive.Blob{}, err
	}
	return r.guard(e), nil
}

func (r *Reader) uncheckedFile(f File) (archive.Entry, error) {
	blob, err := r.tar.Blob(f.Path, f.Digest)
	if err == nil && blob.Size != f.Size {
		err = fmt.Errorf("%w: it has %d bytes, not %d", archive.ErrCorrupt, blob.Size, f.Size)
	}
	if err != nil {
		return archive.Entry{}, r.damaged(fmt.Errorf("%s: %w", f.Name, err))
	}
	return archive.Entry{Path: f.Path, Blob: blob, Of: f.Name}, nil
}
