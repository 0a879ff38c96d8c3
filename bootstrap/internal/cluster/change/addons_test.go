package change

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"example.com/bootstrap/bootstrap/internal/driver/kube/addons"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
)

const ownAddon = three + "addons: [{name: mine, manifest: mine.yaml}]\n"

// edited is a change of nothing but the text of a manifest.
func edited(from, to string) *Request {
	withText := func(text string) *spec.Cluster {
		c := parse(ownAddon)
		c.Addons[0].Content = spec.Pack(text)
		return c
	}
	r := request(three, three)
	r.Facts.Stored.Cluster = withText(from)
	secrets := must((&pki.Secrets{TokenKey: "key"}).StoreTexts(r.Facts.Stored.Cluster))
	r.Facts.Stored.Texts = secrets.Texts
	must(0, r.Want(Files{Cluster: withText(to)}, secrets))
	return r
}

func TestAnEditedManifestIsAChangeThatShowsNoContent(t *testing.T) {
	if d := described(edited("old", "old")); len(d.Steps) > 0 {
		t.Errorf("the same text has the steps %q", d.Steps)
	}
	r := edited("old", "hunter2")
	d := described(r)
	shown := string(must(json.Marshal(d))) + string(must(r.Wanted.Cluster.Marshal()))
	if len(d.Changes) != 1 || !has(d.Steps, "apply the add-ons mine") || len(d.Costs) > 0 || strings.Contains(shown, "hunter2") || strings.Contains(shown, string(spec.Pack("hunter2"))) {
		t.Error(shown)
	}
}

func TestARollbackHasTheOldManifestAndDeletesNoData(t *testing.T) {
	older := addons.Stale{Ref: addons.Ref{Kind: "Database", Name: "older"}, Loses: "data", Custom: true}
	r := edited("old", "new")
	r.Outlook.Addons.Stale = []addons.Stale{older}
	stopAt(r, "apply the add-ons")
	// Another master goes on from the record.
	stored := must(json.Marshal(r.Open))
	r.Open, r.Abort = new(Apply), true
	must(0, json.Unmarshal(stored, r.Open))
	back := decided(r).Goal()
	if got := must(back.Texts[back.Cluster.Addons[0].Digest].Text()); got != "old" || len(back.Texts) != 1 {
		t.Errorf("the rollback leads to %q", got)
	}
	steps := planned(r).Steps
	apply := steps[slices.IndexFunc(steps, func(s Step) bool { return s.Action.Kind() == ApplyAddons{}.Kind() })].Action.(ApplyAddons)
	prune := steps[len(steps)-1].Action.(PruneAddons)
	if len(apply.Changed) > 0 || prune.Judge(addons.Stale{}) != addons.Delete || prune.Judge(addons.Stale{Loses: "data"}) != addons.Abandon ||
		prune.Judge(older) != addons.Postpone || prune.Judge(addons.Stale{Loses: "data", Custom: true}) != addons.Delete {
		t.Errorf("%+v", steps)
	}
}

func TestOnlyWhatThePlanListsIsPruned(t *testing.T) {
	plain, volume := addons.Stale{Ref: addons.Ref{Kind: "ConfigMap", Name: "c"}}, addons.Stale{Ref: addons.Ref{Kind: "PersistentVolume", Name: "v"}, Loses: "data"}
	r := request(three, three)
	r.Outlook.Addons.Stale = []addons.Stale{plain, volume}
	d, steps := described(r), planned(r).Steps
	if len(d.Costs) != 1 || !has(d.Costs, "PersistentVolume v") || !strings.HasSuffix(d.Steps[len(d.Steps)-1], "ConfigMap c, PersistentVolume v") {
		t.Fatalf("%+v", d)
	}
	prune := steps[len(steps)-1].Action.(PruneAddons)
	if prune.Judge(volume) != addons.Delete || prune.Judge(addons.Stale{Ref: addons.Ref{Name: "later"}}) != addons.Postpone ||
		prune.Judge(addons.Stale{Ref: plain.Ref, Loses: "data"}) != addons.Postpone {
		t.Errorf("%+v", prune)
	}
}

func TestABlockingWebhookGoesFirstAndNeedsYesUnlessItIsPruned(t *testing.T) {
	hook := addons.Ref{Kind: "ValidatingWebhookConfiguration", Name: "w"}
	for costs, stale := range [][]addons.Stale{{{Ref: hook}}, nil} {
		r := request(three, three)
		r.Outlook.Addons = AddonWork{Blocking: []addons.Ref{hook}, Stale: stale}
		if d := described(r); d.Actions[0].Action != (UnblockAddons{}).Kind() || len(d.Costs) != costs {
			t.Errorf("%+v", d)
		}
	}
}

func TestADigestThatTheClusterLacksIsRefused(t *testing.T) {
	file := parse(three + "addons: [{name: mine, digest: hmac-0123456789abcdef01234567}]")
	if err := request(three, three).Want(Files{Cluster: file}, new(pki.Secrets)); err == nil || !strings.Contains(err.Error(), "does not hold") {
		t.Error(err)
	}
}
