package artifact

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/images/archive"
	"example.com/bootstrap/images/bundle"
	"example.com/bootstrap/images/fetch"
)

// origin says where a bundle came from. Recorded beside the kept bundle, it lets a later run see
// that it has been given the same one again, without reading or fetching it.
type origin struct {
	// Source is a path, or a URL without its secrets.
	Source string `json:"source"`
	SHA256 string `json:"sha256,omitempty"`
	// File is zero for a URL, and for a path that no longer exists.
	File fileState `json:"file,omitzero"`
}

// fileState changes whenever a file does.
type fileState struct {
	Size     int64 `json:"size"`
	Modified int64 `json:"modified"`
}

func stateOf(path string) (fileState, error) {
	info, err := os.Stat(path)
	if err != nil {
		return fileState{}, err
	}
	return fileState{info.Size(), info.ModTime().UnixNano()}, nil
}

type keptRecord struct {
	Origin origin    `json:"origin"`
	Kept   fileState `json:"kept"`
}

// The names in KeepDir of the kept bundle, and of the record of where it came from.
const (
	KeptName   = "bundle.tar"
	RecordName = "bundle.json"
)

func (s *Supply) keptPath() string   { return filepath.Join(s.opts.KeepDir, KeptName) }
func (s *Supply) recordPath() string { return filepath.Join(s.opts.KeepDir, RecordName) }

func (s *Supply) openBundle(ctx context.Context) (err error) {
	if s.opts.Bundle == "" && s.openPrevious(ctx) {
		return nil
	}
	declared := s.opts.Cluster.Bundle
	source := cmp.Or(s.opts.Bundle, declared.Source)
	if source == "" {
		if err := s.openKept(ctx); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	s.origin.Source = fetch.Redact(source)
	// The checksum belongs to the file's own source, and says nothing of another given in its place.
	if declared.Source == "" || declared.Source == source {
		s.origin.SHA256 = strings.ToLower(strings.TrimPrefix(declared.SHA256, "sha256:"))
	}
	if !fetch.IsURL(source) {
		s.origin.File, _ = stateOf(source) // Opening it tells why not, unless it is kept.
	}
	if s.keptFromOrigin() && s.openKept(ctx) == nil {
		// With no checksum to pin it, a URL may by now serve the bundle for a later version.
		if !fetch.IsURL(source) || s.origin.SHA256 != "" || s.fits() == nil && !isFor(s.bundle, s.opts.Cluster.Kubernetes.TrialOf.String()) {
			return nil
		}
		s.kept = false
		_ = s.bundle.Close() // It was only read.
	}
	if fetch.IsURL(source) {
		if err := s.fetchBundle(ctx, source); err != nil {
			return err
		}
		source = s.download
	}
	s.bundle, err = bundle.Open(ctx, source, s.opts.KeepDir, s.origin.Source)
	if errors.Is(err, fs.ErrNotExist) {
		return fault.WithHint(fmt.Errorf("bundle: %w", err), "the path is one on the host, not in a container; copy the bundle there")
	}
	if err != nil && s.download != "" {
		return errors.Join(err, os.Remove(s.download))
	}
	return err
}

func (s *Supply) openKept(ctx context.Context) (err error) {
	if s.bundle, err = bundle.Open(ctx, s.keptPath(), s.opts.KeepDir, s.keptPath()); err != nil {
		return fault.WithHint(err, "give the bundle again with --bundle; or delete %s, and this host uses the network", s.keptPath())
	}
	s.kept, s.summed = true, true
	return nil
}

// keptFromOrigin reports whether the kept bundle is untouched, and is the one that was asked for.
func (s *Supply) keptFromOrigin() bool {
	var record keptRecord
	data, err := os.ReadFile(s.recordPath())
	if err != nil || json.Unmarshal(data, &record) != nil {
		return false
	}
	if state, err := stateOf(s.keptPath()); err != nil || state != record.Kept {
		return false
	}
	want, have := s.origin, record.Origin
	sameFile := want.File == fileState{} || want.File == have.File
	if want.SHA256 != "" {
		return want.SHA256 == have.SHA256 && sameFile
	}
	return want.Source == have.Source && sameFile
}

// fetchBundle downloads into KeepDir, going on from where an earlier run was stopped.
func (s *Supply) fetchBundle(ctx context.Context, address string) error {
	if err := os.MkdirAll(s.opts.KeepDir, 0o755); err != nil {
		return err
	}
	s.download = filepath.Join(s.opts.KeepDir, "bundle.download")
	// A run that was killed while keeping its download leaves one file under both names.
	if sameFile(s.download, s.keptPath()) {
		if err := os.Remove(s.download); err != nil {
			return err
		}
	}
	f, err := os.OpenFile(s.download, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	s.opts.Logf("downloading %s", s.origin.Source)
	s.summed = true
	err = s.client.Download(ctx, address, s.origin.SHA256, f)
	if errors.Is(err, fetch.ErrPlainHTTP) {
		err = fault.WithHint(err, "give --bundle a path or an https URL; or set bundle.source to this URL and bundle.sha256 to what `bootstrap bundle create` printed, with `bootstrap apply` in a running cluster")
	}
	return errors.Join(err, f.Close())
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// checkSum compares a bundle given by path with the cluster file's checksum, if that has one.
func (s *Supply) checkSum(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.summed || s.origin.SHA256 == "" {
		return nil
	}
	f, err := os.Open(s.origin.Source)
	if err != nil {
		return err
	}
	defer f.Close()
	whole, err := archive.FileBlob(ctx, f)
	if err != nil {
		return err
	}
	if whole.Digest.Hex != s.origin.SHA256 {
		return fault.WithHint(
			fmt.Errorf("%s: %w: its SHA-256 is %s, not %s", s.origin.Source, fetch.ErrChecksum, whole.Digest.Hex, s.origin.SHA256),
			"copy the bundle again, or correct bundle.sha256 in the cluster file")
	}
	s.summed = true
	return nil
}

// Kept reports whether Keep has nothing to do.
func (s *Supply) Kept() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bundle == nil || s.kept
}

// Keep retains the bundle in KeepDir, uncompressed and in place of any earlier one, so that later
// runs need not be given it. Where the file system allows, that takes no space.
func (s *Supply) Keep(ctx context.Context) error {
	if s.Kept() {
		return nil
	}
	if err := s.checkSum(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.keep(ctx); err != nil {
		return fmt.Errorf("keep the bundle in %s: %w", s.opts.KeepDir, err)
	}
	s.kept = true
	return nil
}

func (s *Supply) keep(ctx context.Context) error {
	if err := place(ctx, s.bundle.Tar(), s.keptPath(), s.retire); err != nil {
		return err
	}
	state, err := stateOf(s.keptPath())
	if err != nil {
		return err
	}
	data, err := json.Marshal(keptRecord{s.origin, state})
	if err != nil {
		return err
	}
	if err := atomicfile.Write(s.recordPath(), data, 0o644); err != nil || s.download == "" {
		return err
	}
	return os.Remove(s.download)
}

// place makes path a hard link to f, or else a copy of it. The fixed name of the file under way
// lets a later run clear away what a killed one left. ready, if set, is called once f is safe under that name.
func place(ctx context.Context, f *os.File, path string, ready func(context.Context) error) error {
	next := path + ".new"
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(next)); err != nil {
		return err
	}
	defer func() { _ = os.Remove(next) }()
	if !hardLink(f, next) {
		if err := copyFile(ctx, f, next); err != nil {
			return err
		}
	}
	if ready != nil {
		if err := ready(ctx); err != nil {
			return err
		}
	}
	if err := os.Rename(next, path); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(path))
}

// hardLink declines a file that another user can write, since root runs what the kept bundle holds.
func hardLink(f *os.File, path string) bool {
	info, err := f.Stat()
	if err != nil || info.Mode().Perm()&0o022 != 0 {
		return false
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || int(stat.Uid) != os.Geteuid() {
		return false
	}
	source, err := filepath.EvalSymlinks(f.Name())
	return err == nil && f.Sync() == nil && os.Link(source, path) == nil
}

// copyFile leaves the work to the kernel, which shares the blocks where the file system can.
func copyFile(ctx context.Context, f *os.File, path string) error {
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return err
	}
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	for err == nil {
		if err = context.Cause(ctx); err == nil {
			_, err = io.CopyN(out, f, 32<<20)
			atomicfile.Evict(out)
		}
	}
	if errors.Is(err, io.EOF) {
		err = out.Sync()
	}
	return errors.Join(err, out.Close())
}
