package parts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestPartIsBuiltOnceAndAFailureLeavesNothing(t *testing.T) {
	s := &Store{Dir: t.TempDir(), Logf: t.Logf}
	broken := errors.New("broken")
	_, err := s.cached(t.Context(), "part", nil, func(dir string) error {
		return errors.Join(os.WriteFile(filepath.Join(dir, "half"), nil, 0o644), broken)
	})
	if !errors.Is(err, broken) {
		t.Fatalf("got %v, want the build's error", err)
	}

	var builds atomic.Int32
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			dir, err := s.cached(t.Context(), "part", nil, func(string) error { builds.Add(1); return nil })
			if files, readErr := os.ReadDir(dir); err != nil || readErr != nil || len(files) > 0 {
				t.Errorf("got %v, %v, %v, want an empty directory", files, err, readErr)
			}
		})
	}
	wg.Wait()
	if builds.Load() != 1 {
		t.Errorf("built %d times", builds.Load())
	}
}

func TestLeastRecentlyUsedPartIsPruned(t *testing.T) {
	s := &Store{Dir: t.TempDir(), Logf: t.Logf}
	use := func(version int) string {
		dir, err := s.cached(t.Context(), "part", []string{fmt.Sprint(version)}, func(string) error { return nil })
		if err != nil {
			t.Fatal(err)
		}
		return dir
	}
	var dirs []string
	for version := range keep {
		dirs = append(dirs, use(version))
		if err := os.Chtimes(dirs[version], time.Time{}, time.Unix(int64(1000+version), 0)); err != nil {
			t.Fatal(err)
		}
	}
	use(0)
	use(keep)
	for version, dir := range dirs {
		if _, err := os.Stat(dir); (err != nil) != (version == 1) {
			t.Errorf("version %d: %v; only 1 should be gone", version, err)
		}
	}
}
