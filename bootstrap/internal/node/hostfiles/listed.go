package hostfiles

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// ListedRecord says which of the files that the configuration lists this host has been given.
const ListedRecord = state.Dir + "/files.json"

// written is ListedRecord's entry for one path. It is saved before the file is first written, and deleted after the file.
type written struct {
	// Digest is that of the content which was last written.
	Digest string `json:"digest,omitempty"`
	// Replaced says that the host had a file of its own there, which is kept as Original.
	Replaced bool `json:"replaced,omitempty"`
}

// Original is the second name of a host's own file while a listed one has its place. A hard link keeps its owner and mode.
func Original(file string) string {
	return path.Join(path.Dir(file), "."+path.Base(file)+".before-bootstrap")
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// digestKey is the same on all masters, and no worker has it.
func digestKey(self state.Self) string {
	if self.Secrets == nil {
		return ""
	}
	return self.Secrets.FirstTokenKey()
}

// Listed is the files that the configuration lists for one host.
type Listed struct {
	root state.Root
	// files lie at their own paths, and copies are what a master's static pods mount.
	files, copies []File
	record        map[string]written
	// lacking is set if the host has only the digest of a file.
	lacking error
}

// OpenListed reads what the host has been given so far. If self has no configuration, no file is wanted.
func OpenListed(self state.Self) (*Listed, error) {
	record, err := state.Load[map[string]written](self.Root.Path(ListedRecord))
	if record == nil && (err == nil || errors.Is(err, state.ErrDamaged)) {
		record, err = state.LoadCopy[map[string]written](self.Root, ListedRecord)
	}
	l := &Listed{root: self.Root, record: map[string]written{}}
	maps.Copy(l.record, record)
	if self.Cluster != nil {
		l.files, l.copies = listedFiles(self), mountedCopies(self)
		l.lacking = spec.CheckContents(self.Cluster.FilesFor(self.Host.Role))
	}
	return l, err
}

func listedFiles(self state.Self) (files []File) {
	for _, f := range self.Cluster.FilesFor(self.Host.Role) {
		files = append(files, File{Path: f.Path, Data: []byte(f.Content), Mode: 0o600})
	}
	return files
}

func mountedCopies(self state.Self) (files []File) {
	if self.Host.Role != spec.Master {
		return nil
	}
	for _, f := range self.Cluster.FilesFor(spec.Master) {
		files = append(files, File{Path: kubeadm.MountedCopy(f, digestKey(self)), Data: []byte(f.Content), Mode: 0o600})
	}
	return files
}

// ListedFiles is the source of a host's listed files, for a folder that holds nothing else yet.
func ListedFiles(self state.Self) ([]File, error) {
	files, record := listedFiles(self), map[string]written{}
	if len(files) == 0 {
		return nil, nil
	}
	for _, f := range files {
		record[f.Path] = written{Digest: digest(f.Data)}
	}
	data, err := state.Encode(record)
	return slices.Concat(files, mountedCopies(self), []File{{Path: ListedRecord, Data: data, Mode: 0o600}}),
		errors.Join(err, spec.CheckContents(self.Cluster.FilesFor(self.Host.Role)))
}

// ReadMasterFile returns the text that a file has once this master has applied its configuration.
func ReadMasterFile(self state.Self, file string) ([]byte, error) {
	if content, listed := self.Cluster.MasterFile(file); listed {
		return []byte(content), nil
	}
	if l, _ := OpenListed(self); l.has(file) {
		if !l.record[file].Replaced {
			return nil, fmt.Errorf("%s is no longer listed under files, and would be deleted: %w", file, fs.ErrNotExist)
		}
		file = Original(file)
	}
	return spec.ReadText(self.Root.Path(file))
}

func (l *Listed) has(file string) bool {
	_, has := l.record[file]
	return has
}

// Check refuses a file whose text the host lacks, and a path at which no file can be written.
func (l *Listed) Check() error {
	faults := l.lacking
	for _, f := range l.files {
		info, err := os.Lstat(l.root.Path(f.Path))
		if err == nil && !info.Mode().IsRegular() && info.Mode().Type() != fs.ModeSymlink {
			err = errors.New("this host has a folder or a device there")
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			faults = errors.Join(faults, fault.WithHint(fmt.Errorf("the listed file %s can't be written: %w", f.Path, err), "give it another path, or move away what is there"))
		}
	}
	return faults
}

// Applied returns the files that the host has been given with their present content. Any other content there is damage.
func (l *Listed) Applied() (files []File) {
	for i, f := range l.files {
		if l.record[f.Path].Digest == digest(f.Data) {
			if files = append(files, f); l.copies != nil {
				files = append(files, l.copies[i])
			}
		}
	}
	return files
}

// Current reports whether Write has nothing to do.
func (l *Listed) Current() bool {
	applied := l.Applied()
	return len(applied) == len(l.files)+len(l.copies) && !slices.ContainsFunc(applied, func(f File) bool { return !f.present(l.root) })
}

// Write gives the host its files. It returns the names under which it has kept what they replace.
func (l *Listed) Write() (kept []string, err error) {
	if l.lacking != nil {
		return nil, l.lacking
	}
	for _, f := range l.copies {
		if err := f.Write(l.root); err != nil {
			return nil, err
		}
	}
	for _, f := range l.files {
		if !l.has(f.Path) {
			// An Original that exists is from a run that was cut short, or whose record is lost.
			err := os.Link(l.root.Path(f.Path), l.root.Path(Original(f.Path)))
			if err == nil {
				kept, err = append(kept, Original(f.Path)), atomicfile.SyncDir(l.root.Path(path.Dir(f.Path)))
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
				return kept, fmt.Errorf("keep this host's own %s: %w", f.Path, err)
			}
			l.record[f.Path] = written{Replaced: !errors.Is(err, fs.ErrNotExist)}
			if err := l.Save(); err != nil {
				return kept, err
			}
		}
		if kept, err = l.keepEdited(kept, f.Path, f.Data); err != nil {
			return kept, err
		}
		if err := f.Write(l.root); err != nil {
			return kept, err
		}
		l.record[f.Path] = written{digest(f.Data), l.record[f.Path].Replaced}
		if err := l.Save(); err != nil {
			return kept, err
		}
	}
	return kept, nil
}

// With returns l for writing other content to some of the files.
func (l *Listed) With(files []File) *Listed {
	return &Listed{root: l.root, files: files, record: l.record}
}

// keepEdited keeps a copy of a file that has neither the content that was written, nor the next, nor the Original's.
func (l *Listed) keepEdited(kept []string, file string, next []byte) ([]string, error) {
	sum := func(file string) string {
		data, _ := spec.ReadFile(l.root.Path(file)) // There is nothing to keep of one that can't be read.
		return digest(data)
	}
	if slices.Contains([]string{digest(nil), l.record[file].Digest, digest(next), sum(Original(file))}, sum(file)) {
		return kept, nil
	}
	name, err := KeepAside(l.root, file, time.Now())
	return append(kept, name), err
}

// Save writes ListedRecord and its second copy. A host without listed files has neither.
func (l *Listed) Save() error {
	first, second := l.root.Path(state.CopyOf(ListedRecord)), l.root.Path(ListedRecord)
	if len(l.record) == 0 {
		return errors.Join(os.RemoveAll(first), os.RemoveAll(second))
	}
	if err := state.Save(first, l.record); err != nil {
		return err
	}
	return state.Save(second, l.record)
}

// Unlisted returns the files and copies that the host has been given, and that the configuration no longer lists.
func (l *Listed) Unlisted() []string {
	paths := slices.Sorted(maps.Keys(l.record))
	copies, _ := filepath.Glob(l.root.Path(kubeadm.MountedDir + "/*"))
	for _, name := range copies {
		paths = append(paths, path.Join(kubeadm.MountedDir, filepath.Base(name)))
	}
	wanted := slices.Concat(l.files, l.copies)
	return slices.DeleteFunc(paths, func(p string) bool { return slices.ContainsFunc(wanted, func(f File) bool { return f.Path == p }) })
}

// Prune deletes what is Unlisted, and puts back the host's own files. It returns the names under which it has kept edited ones.
func (l *Listed) Prune() ([]string, error) { return l.prune(l.Unlisted()) }

// Displaced returns the Unlisted paths at which the host had a file of its own.
func (l *Listed) Displaced() []string {
	return slices.DeleteFunc(l.Unlisted(), func(file string) bool { return !l.record[file].Replaced })
}

// PutBack is Prune for what is Displaced.
func (l *Listed) PutBack() ([]string, error) { return l.prune(l.Displaced()) }

func (l *Listed) prune(files []string) (kept []string, err error) {
	for _, file := range files {
		at, original := l.root.Path(file), l.root.Path(Original(file))
		_, absent := os.Lstat(original)
		// Without its Original, a replaced file has been put back already.
		if absent == nil || !l.record[file].Replaced {
			if l.has(file) {
				if kept, err = l.keepEdited(kept, file, nil); err != nil {
					return kept, err
				}
			}
			if absent == nil {
				// A rename between two names of one file leaves both.
				if err = os.Rename(original, at); err == nil {
					err = os.RemoveAll(original)
				}
			} else {
				err = os.Remove(at)
			}
			if err == nil {
				err = atomicfile.SyncDir(filepath.Dir(at))
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return kept, fmt.Errorf("remove %s, which is no longer listed under files: %w", file, err)
			}
		}
		delete(l.record, file)
		if err := l.Save(); err != nil {
			return kept, err
		}
	}
	return kept, nil
}
