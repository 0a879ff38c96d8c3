package resident

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestOnlyTheProgramsUnchangedMappingsAreReleased(t *testing.T) {
	const smaps = `00400000-00500000 r-xp 00000000 fe:00 77   /bootstrap
Anonymous:             0 kB
00500000-00600000 r--p 00100000 fe:00 77   /bootstrap
AnonHugePages:         0 kB
Anonymous:             0 kB
00600000-00700000 r--p 00200000 fe:00 77   /bootstrap
Anonymous:            40 kB
00700000-00800000 rw-p 00300000 fe:00 77   /bootstrap
Anonymous:             0 kB
00800000-00900000 r--p 00000000 00:00 0
Anonymous:             0 kB
00900000-00a00000 r--s 00000000 fe:00 78   /var/lib/db
Anonymous:             0 kB
`
	want := []mapping{{0x400000, 0x500000, "fe:00 77"}, {0x500000, 0x600000, "fe:00 77"}}
	if got := unchanged(smaps, 0x412345); !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
	if got := unchanged(smaps, 0x812345); got != nil {
		t.Errorf("code that no file holds gave %x", got)
	}
}

func TestReleasingShrinksThisProcess(t *testing.T) {
	mapped := func() (kB int) {
		text, err := os.ReadFile("/proc/self/smaps_rollup")
		_, rest, _ := strings.Cut(string(text), "Pss_File:")
		if _, scanErr := fmt.Sscan(rest, &kB); err != nil || scanErr != nil {
			t.Fatal(err, scanErr)
		}
		return kB
	}
	before := mapped()
	releaseProgram()
	if after := mapped(); after >= before {
		t.Errorf("%d kB of files were mapped before, and %d after", before, after)
	}
}
