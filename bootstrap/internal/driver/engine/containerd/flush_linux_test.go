package containerd

import (
	"bytes"
	"os"
	"strings"
	"testing"

	layers "github.com/containerd/containerd/v2/pkg/archive"

	"example.com/bootstrap/bootstrap/atomicfile"
	at "example.com/bootstrap/images/archive/archivetest"
)

func TestPacingLeavesALayerWhole(t *testing.T) {
	files := []string{"small", "x", "dir/paced-when-whole", strings.Repeat("y", worthPacing), "paced-twice", strings.Repeat("z", atomicfile.PaceBytes+2*worthPacing), "last", ""}
	root, err := os.OpenRoot(t.TempDir())
	at.Check(t, err)
	defer root.Close()
	flush := &flusher{layer: bytes.NewReader(at.Tar(t, files...)), root: root}
	_, err = layers.Apply(t.Context(), root.Name(), flush, layers.WithFilter(flush.begin), layers.WithNoSameOwner())
	at.Check(t, err)
	at.Check(t, flush.finish())
	for i := 0; i < len(files); i += 2 {
		if got, err := root.ReadFile(files[i]); err != nil || string(got) != files[i+1] {
			t.Errorf("%s has %d bytes, want %d: %v", files[i], len(got), len(files[i+1]), err)
		}
	}
}
