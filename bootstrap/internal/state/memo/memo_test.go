package memo

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"example.com/bootstrap/bootstrap/atomicfile"
)

func TestAFileIsReadOnlyAfterAChangeOrAFailure(t *testing.T) {
	var (
		path  = filepath.Join(t.TempDir(), "number")
		v     Value[int]
		reads int
	)
	read := func() (int, error) {
		reads++
		text, err := os.ReadFile(path)
		if err != nil {
			return 0, err
		}
		return strconv.Atoi(string(text))
	}
	write := func(text string) func() error {
		return func() error { return atomicfile.Write(path, []byte(text), 0o600) }
	}
	nothing := func() error { return nil }
	for i, step := range []struct {
		change       func() error
		value, reads int
		fails        bool
	}{
		{nothing, 0, 1, true},
		{write("1"), 1, 2, false},
		{nothing, 1, 2, false},
		{write("2"), 2, 3, false},
		{write("damaged"), 2, 4, true},
		{nothing, 2, 5, true},
		{write("33"), 33, 6, false},
		{func() error { return os.Remove(path) }, 33, 7, true},
	} {
		if err := step.change(); err != nil {
			t.Fatal(err)
		}
		if value, err := v.Get(read, path); value != step.value || reads != step.reads || (err != nil) != step.fails {
			t.Errorf("step %d: got %d after %d reads, and %v", i, value, reads, err)
		}
	}
}
