package parts

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// entry is a member of a tar file.
type entry struct {
	header  tar.Header
	content *io.SectionReader
}

// tree maps absolute paths to entries.
type tree map[string]entry

// index lists a tar file. The entries can be read while it is open.
func index(file *os.File) (tree, error) {
	t := tree{}
	reader := tar.NewReader(file)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return t, nil
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", file.Name(), err)
		}
		offset, err := file.Seek(0, io.SeekCurrent)
		if err != nil {
			return nil, err
		}
		e := entry{*header, io.NewSectionReader(file, offset, header.Size)}
		if header.Typeflag == tar.TypeLink {
			e = t[path.Join("/", header.Linkname)]
		}
		t[path.Join("/", header.Name)] = e
	}
}

// pick returns the entries that match patterns, with all that they need to run: the links and
// directories on the way to them, their interpreter and their libraries.
func (t tree) pick(patterns ...string) (tree, error) {
	picked := tree{}
	for _, pattern := range patterns {
		names := t.glob(pattern)
		if len(names) == 0 {
			return nil, fmt.Errorf("the root file system has no %s", pattern)
		}
		for _, name := range names {
			if err := t.pickFile(picked, name); err != nil {
				return nil, err
			}
		}
	}
	return picked, nil
}

func (t tree) glob(pattern string) []string {
	var names []string
	for name := range t {
		if ok, _ := path.Match(pattern, name); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (t tree) pickFile(picked tree, name string) error {
	at, rest := "/", strings.Split(name, "/")
	var seen bool
	for links := 0; len(rest) > 0; {
		at, rest = path.Join(at, rest[0]), rest[1:]
		if at == "/" {
			continue
		}
		e, ok := t[at]
		if !ok || links > 40 {
			return fmt.Errorf("the root file system has no %s", name)
		}
		_, seen = picked[at]
		picked[at] = e
		if e.header.Typeflag == tar.TypeSymlink {
			links++
			at, rest = path.Dir(at), append(strings.Split(e.header.Linkname, "/"), rest...)
			if path.IsAbs(e.header.Linkname) {
				at = "/"
			}
		}
	}
	if seen {
		return nil
	}
	needs, err := t.needs(t[at])
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for _, need := range needs {
		if err := t.pickFile(picked, need); err != nil {
			return err
		}
	}
	return nil
}

// needs returns what the dynamic loader opens to run e.
func (t tree) needs(e entry) ([]string, error) {
	magic := make([]byte, len(elf.ELFMAG))
	if n, _ := e.content.ReadAt(magic, 0); string(magic[:n]) != elf.ELFMAG {
		return nil, nil
	}
	program, err := elf.NewFile(e.content)
	if err != nil {
		return nil, err
	}
	libraries, err := program.ImportedLibraries()
	if err != nil {
		return nil, err
	}
	var needs []string
	for _, library := range libraries {
		found := t.glob("/usr/lib/*-linux-gnu/" + library)
		if len(found) == 0 {
			return nil, fmt.Errorf("the root file system has no %s", library)
		}
		needs = append(needs, found[0])
	}
	if section := program.Section(".interp"); section != nil {
		interpreter, err := section.Data()
		if err != nil {
			return nil, err
		}
		needs = append(needs, strings.TrimRight(string(interpreter), "\x00"))
	}
	return needs, nil
}

func (t tree) add(name string, header tar.Header, content []byte) {
	header.Size = int64(len(content))
	t[name] = entry{header, io.NewSectionReader(bytes.NewReader(content), 0, header.Size)}
}

// layer returns the tree as an uncompressed layer, which is the quickest to import.
func (t tree) layer() (v1.Layer, error) {
	var buffer bytes.Buffer
	w := tar.NewWriter(&buffer)
	for _, name := range slices.Sorted(maps.Keys(t)) {
		e := t[name]
		err := w.WriteHeader(&tar.Header{
			Name: name[1:], Typeflag: e.header.Typeflag, Linkname: e.header.Linkname,
			Mode: e.header.Mode, Size: e.header.Size, PAXRecords: e.header.PAXRecords,
		})
		if err == nil {
			_, err = io.Copy(w, io.NewSectionReader(e.content, 0, e.header.Size))
		}
		if err != nil {
			return nil, fmt.Errorf("write %s: %w", name, err)
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return static.NewLayer(buffer.Bytes(), types.OCIUncompressedLayer), nil
}
