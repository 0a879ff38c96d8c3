package images

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// File is an entry of a layer.
type File struct {
	// Path is its place in the image.
	Path string
	// Source is the file on this machine that holds its content. A directory has none.
	Source string
	// Mode holds its permissions, and fs.ModeDir for a directory.
	Mode fs.FileMode
}

// Layer returns a layer of these files and their parent directories, all owned by root. It depends
// on nothing but their paths, modes and content. It is uncompressed, which makes it quick to
// import, and is read from the sources each time that it is opened.
func Layer(files []File) (v1.Layer, error) {
	l := &fileLayer{files: withParents(files)}
	r := l.open()
	defer r.Close()
	var err error
	if l.digest, l.size, err = v1.SHA256(r); err != nil {
		return nil, err
	}
	return l, nil
}

func withParents(files []File) []File {
	var all []File
	seen := map[string]bool{".": true}
	for _, f := range files {
		f.Path = strings.TrimPrefix(path.Clean("/"+f.Path), "/")
		seen[f.Path] = true
		all = append(all, f)
	}
	for _, f := range all {
		for dir := path.Dir(f.Path); !seen[dir]; dir = path.Dir(dir) {
			seen[dir] = true
			all = append(all, File{Path: dir, Mode: fs.ModeDir | 0o755})
		}
	}
	slices.SortFunc(all, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return all
}

type fileLayer struct {
	files  []File
	digest v1.Hash
	size   int64
}

func (l *fileLayer) Digest() (v1.Hash, error)             { return l.digest, nil }
func (l *fileLayer) DiffID() (v1.Hash, error)             { return l.digest, nil }
func (l *fileLayer) Size() (int64, error)                 { return l.size, nil }
func (l *fileLayer) MediaType() (types.MediaType, error)  { return types.OCIUncompressedLayer, nil }
func (l *fileLayer) Compressed() (io.ReadCloser, error)   { return l.open(), nil }
func (l *fileLayer) Uncompressed() (io.ReadCloser, error) { return l.open(), nil }

func (l *fileLayer) open() io.ReadCloser {
	r, w := io.Pipe()
	go func() { _ = w.CloseWithError(l.write(w)) }()
	return r
}

func (l *fileLayer) write(w io.Writer) error {
	tw := tar.NewWriter(w)
	for _, f := range l.files {
		if err := writeFile(tw, f); err != nil {
			return fmt.Errorf("add /%s to the image: %w", f.Path, err)
		}
	}
	return tw.Close()
}

func writeFile(tw *tar.Writer, f File) error {
	h := &tar.Header{Name: f.Path, Mode: int64(f.Mode.Perm()), ModTime: time.Unix(0, 0)}
	if f.Mode&fs.ModeSticky != 0 {
		h.Mode |= 0o1000
	}
	if f.Mode.IsDir() {
		h.Typeflag, h.Name = tar.TypeDir, f.Path+"/"
		return tw.WriteHeader(h)
	}
	source, err := os.Open(f.Source)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	h.Typeflag, h.Size = tar.TypeReg, info.Size()
	if err := tw.WriteHeader(h); err != nil {
		return err
	}
	_, err = io.Copy(tw, source)
	return err
}
