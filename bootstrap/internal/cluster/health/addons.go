package health

import (
	"context"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/kube/addons"
)

// checkAddons is in no gate: an add-on that is broken must not stop the change that repairs it, or any other.
func checkAddons(ctx context.Context, v *view, f Findings) {
	if v.api == nil || v.etcd == nil {
		return
	}
	m, err := addons.NewManager(v.api.Config, v.etcd, addons.Sources(v.self.Cluster, v.self.Secrets.Texts))
	var (
		statuses []addons.Status
		stale    []addons.Stale
	)
	if err == nil {
		statuses, err = m.Statuses(ctx)
	}
	if err == nil {
		stale, err = m.Stale(ctx)
	}
	if err != nil {
		f.Warn(Advice("fix any problem of etcd and the API servers first"), "the add-ons can't be checked: %v", err)
	}
	judgeAddons(statuses, stale, f)
}

func judgeAddons(statuses []addons.Status, stale []addons.Stale, f Findings) {
	const again = "run `bootstrap apply` with the file that you applied last"
	for _, s := range statuses {
		switch {
		case s.Refused:
			f.Problem(Advice("correct its manifest, or take it out of the cluster file, and run `bootstrap apply`"), "add-on %s could not be applied: %s", s.Name, s.Error)
		case s.Error != "":
			f.Warn(Advice("the masters keep trying; if its manifest is wrong, correct it and run `bootstrap apply`"), "add-on %s is not applied yet: %s", s.Name, s.Error)
		case !s.Applied:
			f.Warn(Advice("a master applies it within seconds, unless a change is unfinished"), "add-on %s is not applied yet", s.Name)
		case len(s.Missing) > 0:
			f.Warn(Advice("to create them again, "+again), "objects of add-on %s have been deleted: %s", s.Name, fault.Abridged(s.Missing))
		}
		if len(s.NotReady) > 0 {
			f.Warn(Advice("`kubectl describe` shows more; to change the add-on, edit its manifest and run `bootstrap apply`"), "add-on %s is not ready: %s", s.Name, fault.Abridged(s.NotReady))
		}
	}
	var names []string
	for _, s := range stale {
		names = append(names, s.String())
	}
	if len(names) > 0 {
		f.Warn(Advice("to prune them, "+again), "these objects are in no add-on any more: %s", fault.Abridged(names))
	}
}
