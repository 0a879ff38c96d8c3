package restore

import (
	"io"
	"testing"

	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
)

func TestTheCommandRestoresOnTrialUnlessEveryMemberReadsItsResultBack(t *testing.T) {
	current, first, off := peers.Answer[peers.Report]{Reply: peers.Report{Trials: true}}, peers.Answer[peers.Report]{}, peers.Answer[peers.Report]{Err: io.EOF}
	for what, c := range map[string]struct {
		other        peers.Answer[peers.Report]
		dryRun, want bool
	}{
		"this release":      {current, false, false},
		"a dry run":         {current, true, true},
		"the first release": {first, false, true},
		"a host that's off": {off, false, false},
	} {
		r := run{view: view{reports: []peers.Answer[peers.Report]{current, c.other}}, opts: Options{DryRun: c.dryRun}}
		if got := r.needsTrial(); got != c.want {
			t.Errorf("%s: got %v", what, got)
		}
	}
}
