package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Finding is one fault, and its fix. Only one whose severity is host.Error makes a cluster unhealthy.
type Finding struct {
	host.Finding
	// Host is the address of the host that is at fault. It is empty for a fault of the whole cluster.
	Host string `json:"host,omitempty"`
	// Command is the fix as a line for root's shell on the host at On. It is empty where the user has to decide.
	Command string `json:"command,omitempty"`
	On      string `json:"on,omitempty"`
	// Kind is the same for the findings that say the same of different nodes. It is empty for any other.
	Kind string `json:"-"`
}

// IsProblem tells a problem from a warning.
func (f Finding) IsProblem() bool { return f.Severity == host.Error }

// Healthy reports whether the list has no problem.
func Healthy(list []Finding) bool { return !slices.ContainsFunc(list, Finding.IsProblem) }

// Fix is the way out of a fault.
type Fix struct {
	Text string
	// Command repairs the fault as it stands. It never gives up data or security: such a choice goes in Text.
	Command string
	// On is the address at which to run it, if that is not the host at fault.
	On string
}

// Advice is a fix without a command.
func Advice(text string) Fix { return Fix{Text: text} }

// Rerun is the role command of the host at fault, which needs no flags once it has run.
func Rerun(r spec.Role) Fix { return Fix{Command: "bootstrap " + string(r)} }

// Findings is where one check reports.
type Findings struct {
	Check  string
	Caller Use
	// Here is the address of the host that looks, and Host that of the one at fault.
	Here, Host string
	// adopted has the addresses of the adopted masters that are not nodes.
	adopted []string
	List    *[]Finding
}

// NewFindings returns the empty list of a check that runs on this host.
func NewFindings(check string, self state.Self) Findings {
	f := Findings{Check: check, Here: AddressOf(self), List: new([]Finding)}
	if self.Host.EtcdOnly {
		f.adopted = []string{f.Here}
	}
	return f
}

// AddressOf is how findings name this host.
func AddressOf(self state.Self) string {
	declared, _ := self.Cluster.Host(self.Host.Role, self.Host.ID)
	return cmp.Or(declared.Address, self.Host.Address.String())
}

// About reports on the host at an address. A check of one host is about that host already.
func (f Findings) About(address string) Findings {
	f.Host = address
	return f
}

// Named reports under the name of another check.
func (f Findings) Named(check string) Findings {
	f.Check = check
	return f
}

// Problem reports what makes a user's workload fail, or leaves the cluster without one of its spares.
func (f Findings) Problem(way Fix, format string, args ...any) {
	f.add(host.Error, way, format, args...)
}

// Warn reports what needs attention while everything works.
func (f Findings) Warn(way Fix, format string, args ...any) {
	f.add(host.Warning, way, format, args...)
}

// Failed reports err as a problem, unless it is nil. The error's own hint takes the place of way.
func (f Findings) Failed(err error, way Fix) {
	if hint := fault.Hint(err); hint != "" {
		way = Advice(hint)
	}
	if err != nil {
		f.Problem(way, "%v", err)
	}
}

func (f Findings) add(severity host.Severity, way Fix, format string, args ...any) {
	found := Finding{Finding: host.Finding{Check: f.Check, Severity: severity, Message: fmt.Sprintf(format, args...), Fix: way.Text}, Host: f.Host}
	if f.Host != "" && strings.Contains(format, "node %s") {
		found.Kind = format
	}
	if way.Command != "" {
		found.Command, found.On = way.Command, cmp.Or(way.On, f.Host, f.Here)
		// On such a host, the role command would build Kubernetes.
		if way.Command == Rerun(spec.Master).Command && slices.Contains(f.adopted, found.On) {
			found.Command = "bootstrap adopt"
		}
		if found.Fix = fmt.Sprintf("run `%s` on %s", found.Command, found.On); way.Text != "" {
			found.Fix = way.Text + ": " + found.Fix
		}
	}
	*f.List = append(*f.List, found)
}
