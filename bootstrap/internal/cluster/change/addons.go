package change

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/kube/addons"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// AddonWork is what a change has to do for the add-ons of its goal. A rollback looks that up as it goes.
type AddonWork struct {
	// Due names the add-ons that are not applied as the goal has them.
	Due   []string       `json:"due,omitempty"`
	Stale []addons.Stale `json:"stale,omitempty"`
	// Blocking are the add-ons' webhook configurations that would make the change fail.
	Blocking []addons.Ref `json:"blocking,omitempty"`
	// Undoes marks the rollback of a change that had any such work.
	Undoes bool `json:"undoes,omitempty"`
}

func (w AddonWork) exists() bool { return w.Undoes || len(w.Due)+len(w.Stale)+len(w.Blocking) > 0 }

// The actions on add-ons.
type (
	// UnblockAddons deletes the add-ons' webhook configurations that do not answer, and would block the change.
	UnblockAddons struct{}
	// ApplyAddons applies the add-ons that are due. It fails only for those in Changed, and warns of the others: one
	// that was broken before must not stop another change, or a rollback.
	ApplyAddons struct{ Changed []string }
	// PruneAddons deletes those of the listed objects that are still stale. With Back it deletes every stale object
	// that holds no data, and the custom resources that the change has created: the listed ones are older.
	PruneAddons struct {
		Listed []addons.Stale
		Back   bool
	}
)

// Kind implements Action.
func (UnblockAddons) Kind() string { return "unblock-addons" }

// Kind implements Action.
func (ApplyAddons) Kind() string { return "apply-addons" }

// Kind implements Action.
func (PruneAddons) Kind() string { return "prune-addons" }

// Judge says what becomes of a stale object.
func (a PruneAddons) Judge(s addons.Stale) addons.Verdict {
	switch {
	case a.Back && s.Loses != "" && slices.ContainsFunc(a.Listed, func(l addons.Stale) bool { return l.Ref == s.Ref }):
		return addons.Postpone
	case a.Back && s.Loses != "" && !s.Custom:
		return addons.Abandon
	case a.Back, slices.ContainsFunc(a.Listed, func(l addons.Stale) bool { return l.Ref == s.Ref && l.Loses == s.Loses }):
		return addons.Delete
	}
	return addons.Postpone
}

// changedAddons names the goal's add-ons that are new, or have another manifest.
func (a *Apply) changedAddons() (names []string) {
	for _, addon := range a.Goal().Cluster.Addons {
		if !slices.Contains(a.From.Cluster.Addons, addon) {
			names = append(names, addon.Name)
		}
	}
	return names
}

// planAddons also counts what the outlook can't show while the API is down, and what a change that this one replaces may have applied.
func (a *Apply) planAddons() {
	a.Addons = a.outlook.Addons
	for _, name := range a.changedAddons() {
		if !slices.Contains(a.Addons.Due, name) {
			a.Addons.Due = append(slices.Clip(a.Addons.Due), name)
		}
	}
}

// unblockAddons comes first, since even the download on a worker needs a pod.
func (p *planning) unblockAddons() {
	w := p.Addons
	s := Step{Key: key(0, UnblockAddons{}), Action: UnblockAddons{}, Bound: clusterBound, Summary: "delete any webhook of an add-on that blocks the rollback"}
	for _, r := range w.Blocking {
		s.Summary = "delete the webhooks that do not answer, and would block this change: " + fault.Abridged(w.Blocking)
		if !slices.ContainsFunc(w.Stale, func(stale addons.Stale) bool { return stale.Ref == r }) {
			s.Costs = append(s.Costs, r.String()+" is deleted, and checks no request until it is applied again and answers")
		}
	}
	if w.Undoes || len(w.Blocking) > 0 {
		p.add(s)
	}
}

func (p *planning) applyAddons() {
	s := Step{Key: key(0, ApplyAddons{}), Action: ApplyAddons{p.changedAddons()}, Bound: hostBound, Summary: "apply the add-ons " + fault.Abridged(p.Addons.Due)}
	if len(p.Addons.Due) == 0 {
		s.Summary = "apply the add-ons that differ from the configuration"
	}
	if p.Addons.exists() && len(p.Goal().Cluster.Addons) > 0 {
		p.add(s)
	}
}

// pruneAddons comes last, so that no failure needs what it has deleted.
func (p *planning) pruneAddons() {
	w := p.Addons
	s := Step{
		Key: key(0, PruneAddons{}), Action: PruneAddons{w.Stale, w.Undoes}, Bound: hostBound,
		Summary: "prune the objects that the change has added, except namespaces, CustomResourceDefinitions and volumes",
	}
	var names []string
	for _, stale := range w.Stale {
		if names = append(names, stale.String()); stale.Loses != "" && !w.Undoes {
			s.Costs = append(s.Costs, fmt.Sprintf("%s of add-on %s is deleted, with %s", stale.Ref, stale.Addon, stale.Loses))
		}
	}
	if len(names) > 0 && !w.Undoes {
		s.Summary = "prune the objects that no add-on has any more: " + strings.Join(names, ", ")
	}
	if w.Undoes || len(names) > 0 {
		p.add(s)
	}
}

// wantTexts stores the manifests and the listed files of the user's file. It refuses a digest whose text the cluster never had.
func (r *Request) wantTexts(o Files, current *pki.Secrets) error {
	c, known := o.Cluster, *current
	known.Texts = map[string]spec.Packed{}
	if o.Secrets != nil {
		maps.Copy(known.Texts, o.Secrets.Texts)
	}
	if r.Open != nil {
		maps.Copy(known.Texts, r.Open.From.Texts)
	}
	maps.Copy(known.Texts, current.Texts)
	next, err := known.StoreTexts(c)
	if err != nil {
		return err
	}
	r.Wanted.Texts = next.Texts
	for _, a := range c.Addons {
		switch stored := slices.Contains(r.Facts.Stored.Cluster.Addons, a); {
		case a.Digest == "":
		case next.Texts[a.Digest] == "" && !stored:
			return fault.Usage(fault.New(fmt.Sprintf("add-on %s has the digest of a manifest that the cluster does not hold, so the cluster file may be out of date", a.Name),
				"nothing was changed; `bootstrap config get` prints the present digest, or replace `digest` with `manifest: PATH`"))
		case stored && current.Texts[a.Digest] != next.Texts[a.Digest]:
			// Every master was rebuilt without it.
			r.Wanted.changes = append(r.Wanted.changes, spec.Change{Field: "secrets: addons[" + a.Name + "]", From: "unset", To: "(hidden)"})
		}
	}
	for _, f := range r.Facts.Stored.Cluster.Files {
		if current.Texts[f.Digest] == "" && next.Texts[f.Digest] != "" {
			r.Wanted.changes = append(r.Wanted.changes, spec.Change{Field: "secrets: files[" + f.Path + "]", From: "unset", To: "(hidden)"})
		}
	}
	return spec.CheckContents(c.Files)
}
