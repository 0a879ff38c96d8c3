package early

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/internal/state"
)

func TestOnlyAWholeSecondCopyIsRun(t *testing.T) {
	dir, program := t.TempDir(), bytes.Repeat([]byte("program "), 100_000)
	path := func(name string) string { return filepath.Join(dir, name) }
	if err := errors.Join(
		os.WriteFile(path("self"), program, 0o755),
		os.WriteFile(path("copy"), program, 0o755),
		os.WriteFile(path("shorter"), program[1:], 0o755),
		os.WriteFile(path("damaged"), append(bytes.Clone(program[:len(program)-1]), 0), 0o755),
		os.Link(path("self"), path("link")),
		os.Mkdir(path("folder"), 0o755),
	); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"self", "copy", "shorter", "damaged", "link", "folder", "absent"} {
		if got := isOtherCopy(path("self"), path(name)); got != (name == "copy") {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestOnlyTheDaemonsInContainersRunTheInstalledBinary(t *testing.T) {
	for command, want := range map[string]string{
		"agent": "/proc/1/root" + state.Binary, "net": "/host" + state.Binary, "proxy": state.Binary, "upkeep": "", "master": "", "--help": "",
	} {
		if got := profileOf([]string{"bootstrap", command}).program; got != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}

func TestACommandCollectsAsUsualAfterItsFirstCollection(t *testing.T) {
	if os.Getenv("GOGC") != "" {
		t.Skip("GOGC is set")
	}
	percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	for end := time.Now().Add(time.Minute); time.Now().Before(end); {
		runtime.GC()
		if metrics.Read(percent); percent[0].Value.Uint64() == 100 {
			return
		}
	}
	t.Errorf("GOGC is still %d", percent[0].Value.Uint64())
}
