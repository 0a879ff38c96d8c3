package bundle

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"example.com/bootstrap/images/archive"
)

// Content is what goes into a new bundle. The order of its images and files has no effect.
type Content struct {
	Architecture, Kubernetes string
	// Images holds exactly one whose purpose is Bootstrap.
	Images []ImageContent
	// Files holds exactly one whose purpose is Bootstrap: the plain binary.
	Files []FileContent
}

// ImageContent is an image for a new bundle.
type ImageContent struct {
	Purpose Purpose
	archive.Image
}

// FileContent is a file for a new bundle.
type FileContent struct {
	Name    string
	Purpose Purpose
	archive.Blob
}

// Plan is a bundle that is laid out and not yet written.
type Plan struct {
	Manifest Manifest
	entries  []archive.Entry
}

// Plan lays the bundle out. It reads no content.
func (c Content) Plan() (*Plan, error) {
	images := slices.SortedFunc(slices.Values(c.Images), func(a, b ImageContent) int {
		return cmp.Or(cmp.Compare(a.Purpose, b.Purpose), cmp.Compare(a.Name, b.Name))
	})
	files := slices.SortedFunc(slices.Values(c.Files), func(a, b FileContent) int {
		return cmp.Or(cmp.Compare(a.Purpose, b.Purpose), cmp.Compare(a.Name, b.Name))
	})
	own := slices.IndexFunc(images, func(i ImageContent) bool { return i.Purpose == Bootstrap })
	if own < 0 || !slices.ContainsFunc(files, func(f FileContent) bool { return f.Purpose == Bootstrap }) {
		return nil, errors.New("a bundle needs the bootstrap image and the bootstrap binary")
	}
	// The runtimes are told of the bootstrap image alone, so that loading the bundle unpacks no other.
	entries, err := archive.Catalog(images[own].Image)
	if err != nil {
		return nil, err
	}
	m := Manifest{Format: Format, Architecture: c.Architecture, Kubernetes: c.Kubernetes}
	for _, e := range entries {
		m.Files = append(m.Files, File{e.Path, Layout, e.Path, e.Digest, e.Size})
	}
	for _, f := range files {
		e := archive.Entry{Path: f.Path(), Blob: f.Blob, Of: f.Name}
		if f.Purpose == Bootstrap {
			e.Path, e.Executable = programPath, true
		}
		entries, m.Files = append(entries, e), append(m.Files, File{f.Name, f.Purpose, e.Path, f.Digest, f.Size})
	}
	for _, i := range images {
		entries = append(entries, i.Entries()...)
		m.Images = append(m.Images, Image{i.Name, i.Purpose, i.Manifest.Digest, i.Manifest.Size})
	}
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return nil, err
	}
	data = append(data, '\n')
	head := []archive.Entry{
		{Path: manifestPath, Blob: archive.Bytes(data)},
		{Path: checksumPath, Blob: archive.Bytes([]byte(checksumOf(data)))},
	}
	return &Plan{m, append(head, entries...)}, nil
}

// Size is the bundle's length in bytes, or a little less if a single entry is past 8 GiB.
func (p *Plan) Size() int64 {
	const block = 512
	size, seen := int64(2*block), map[string]bool{}
	for _, e := range p.entries {
		if !seen[e.Path] {
			size += block + (e.Size+block-1)/block*block
		}
		seen[e.Path] = true
	}
	return size
}

// Write streams the bundle to w.
func (p *Plan) Write(ctx context.Context, w io.Writer) error {
	return archive.WriteEntries(ctx, w, p.entries)
}
