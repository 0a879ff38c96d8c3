package spec

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"example.com/bootstrap/bootstrap/internal/spec/upstream"
)

// known is what the cluster's release of Kubernetes or etcd takes.
type known struct {
	upstream.Table
	// lacks starts a sentence about a name that is not in the table.
	lacks string
	// laterMinor and laterPatch say that the cluster's release is newer than the table, and so may have more names.
	laterMinor, laterPatch bool
	// ever returns what any supported release takes. A correct file seldom needs all those tables read.
	ever func() upstream.Table
}

// knownTo returns what version v takes. If v is too old, or only stands in for a version that is not settled yet,
// that is what any supported release takes.
func knownTo(p upstream.Product, v Version, unsettled bool) known {
	title := map[upstream.Product]string{upstream.Kubernetes: "Kubernetes", upstream.Etcd: "etcd"}[p]
	releases := upstream.Releases(p)
	k := known{ever: func() upstream.Table {
		table, _ := upstream.Read(p, releases...)
		return table
	}}
	last := releases[len(releases)-1]
	switch {
	case !unsettled && slices.Contains(releases, v.Release()):
		table, version := upstream.Read(p, v.Release())
		k.Table, k.lacks, k.laterPatch = table, title+" "+v.Release()+" has no", v.Compare(tableVersion(version)) > 0
	case !unsettled && v.Compare(tableVersion(last+".0")) > 0:
		k.Table, _ = upstream.Read(p, last)
		k.lacks, k.laterMinor, k.laterPatch = title+" "+last+", the latest that bootstrap knows, has no", true, true
	default:
		k.Table, k.lacks = k.ever(), "no supported release of "+title+" has the"
	}
	return k
}

func (c *Cluster) knownKubernetes() known {
	return knownTo(upstream.Kubernetes, c.Kubernetes.Version, c.unnamedKubernetes)
}

// checkName reports whether a section has the name, and else says so. part is the entry of a list that holds the name.
// With doubt, the cluster's release may have what the table lacks, so that is only a warning.
func (r *report) checkName(k known, section, what, name, field, part string, doubt bool) bool {
	if k.Has(section, name) {
		return true
	}
	p := Problem{Field: field, Part: part, Class: Unusable, Message: fmt.Sprintf("%s %s %s", k.lacks, what, quote(name)), Hint: "correct the spelling, or remove it"}
	if k.ever().Has(section, name) {
		p.Hint = "remove it: only other releases have it"
	} else if match := r.nearest(name, k.Names(section)); match != "" && !strings.HasPrefix(name, "insecure-") { // Those flags were removed, not renamed.
		p.Hint = fmt.Sprintf("did you mean %q?", match)
	}
	if doubt {
		p.Class = General
		r.warnings = append(r.warnings, p)
	} else {
		r.faults = append(r.faults, p)
	}
	return false
}

// nearest suggests names only for the first problems, so that a file with thousands of them is still refused quickly.
func (r *report) nearest(word string, choices []string) string {
	if len(r.faults)+len(r.warnings) > 100 {
		return ""
	}
	return nearest(word, choices)
}

// checkGate judges one feature gate. Patch releases add gates now and then.
func (r *report) checkGate(k known, name string, on bool, field, part string) {
	if !r.checkName(k, upstream.Gates, "feature gate", name, field, part, k.laterPatch) {
		return
	}
	if locked, err := strconv.ParseBool(k.Table[upstream.Gates][name]); err == nil && locked != on {
		r.faults = append(r.faults, Problem{Field: field, Part: part, Class: Unusable, Hint: "remove it",
			Message: fmt.Sprintf("the feature gate %s is locked to %t in this release", name, locked)})
	}
}

// checkGateList judges the value of a feature-gates flag.
func (r *report) checkGateList(k known, list, field string) {
	for entry := range strings.SplitSeq(list, ",") {
		if len(r.faults) > 1000 {
			return // The limit on a file's values does not count the entries within one.
		}
		name, value, _ := strings.Cut(entry, "=")
		// A gate may be given for one component, as in kube:Name.
		name = strings.TrimSpace(name[strings.Index(name, ":")+1:])
		if on, err := strconv.ParseBool(strings.TrimSpace(value)); err == nil {
			r.checkGate(k, name, on, field, entry)
		} else if entry != "" {
			r.fail(field, "write each like Name=true, with commas between", "%s is not a feature gate and its value", quote(entry))
		}
	}
}
