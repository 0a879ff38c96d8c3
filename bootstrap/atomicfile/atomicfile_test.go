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

func TestFillReplacesAFileOnlyIfItSucceeds(t *testing.T) {
	path, text := filepath.Join(t.TempDir(), "file"), strings.Repeat("x", PaceBytes+1)
	fill := func(text string, result error) error {
		return Fill(path, 0o600, func(w io.Writer) error {
			_, err := io.WriteString(w, text)
			return errors.Join(err, result)
		})
	}
	if err := fill(text, nil); err != nil {
		t.Fatal(err)
	}
	err := fill("new", io.ErrUnexpectedEOF)
	if entries, _ := os.ReadDir(filepath.Dir(path)); !errors.Is(err, io.ErrUnexpectedEOF) || !Same(path, []byte(text), 0o600) || len(entries) != 1 {
		t.Errorf("a failure gave %v, and left %v", err, entries)
	}
}

func TestCopyAcrossPaces(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for _, size := range []int{PaceBytes - 1, PaceBytes, 2*PaceBytes + 1} {
		text := strings.Repeat("x", size)
		if err := Copy(path, strings.NewReader(text), 0o600); err != nil || !Same(path, []byte(text), 0o600) {
			t.Errorf("%d bytes: %v", size, err)
		}
		// The failure comes in one read with the last bytes.
		failing := iotest.DataErrReader(io.MultiReader(strings.NewReader(strings.ToUpper(text)), iotest.ErrReader(io.ErrUnexpectedEOF)))
		if err := Copy(path, failing, 0o600); !errors.Is(err, io.ErrUnexpectedEOF) || !Same(path, []byte(text), 0o600) {
			t.Errorf("%d bytes and a failure: %v", size, err)
		}
	}
}
