package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
)

func TestOnlyAWholeDifferentWriteReplacesAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "file")
	if err := Write(path, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	before, _ := os.Stat(path)
	if err := Write(path, []byte("old"), 0o600); err != nil {
		t.Error(err)
	}
	if err := Copy(path, io.MultiReader(strings.NewReader("ne"), iotest.ErrReader(io.ErrUnexpectedEOF)), 0o600); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Error(err)
	}
	if err := Create(path, []byte("new"), 0o600); !errors.Is(err, fs.ErrExist) {
		t.Error(err)
	}
	after, _ := os.Stat(path)
	if entries, _ := os.ReadDir(filepath.Dir(path)); !os.SameFile(before, after) || !Same(path, []byte("old"), 0o600) || len(entries) != 1 {
		t.Fatalf("the file was touched, or others were left: %v", entries)
	}
	if err := Write(path, []byte("old"), 0o644); err != nil || Same(path, []byte("old"), 0o600) {
		t.Errorf("the mode did not change: %v", err)
	}
}
