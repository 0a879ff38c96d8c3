package daemon

import (
	"strings"

	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/bootstrap/internal/workload"
)

func unmigrated(self state.Self) string {
	adoption := self.Host.Adoption
	if adoption == nil {
		return ""
	}
	var facts []string
	if workload.NewEtcdUnit(self, new(workload.Engines)).Former().InCharge() {
		facts = append(facts, "runs under "+adoption.Unit+", with no certificate that is renewed")
	}
	if plain := adoption.Listeners.Plain(); len(plain) > 0 {
		facts = append(facts, "listens without TLS on "+strings.Join(plain, ", "))
	}
	return strings.Join(facts, ", and ")
}
