package images

import (
	"strings"
	"testing"
	"time"
)

func TestEveryRowIsWhole(t *testing.T) {
	var last time.Time
	for _, m := range Minors() {
		if row, known := MinorOf(m.Tested); !known || row.Tested != m.Tested {
			t.Errorf("%s finds the row of %s: the table has a gap, or is out of order", m.Tested, row.Tested)
		}
		end, err := time.Parse(time.DateOnly, m.EndOfLife)
		if err != nil || !end.After(last) {
			t.Errorf("%s: the end of life %q is no date after that of the row before", m.Tested, m.EndOfLife)
		}
		last = end
		if !strings.HasPrefix(m.CoreDNS, "v") || m.Pause == "" || m.OldestEtcd == "" || len(m.Containerd) == 0 {
			t.Errorf("%s lacks a value: %+v", m.Tested, m)
		}
	}
}
