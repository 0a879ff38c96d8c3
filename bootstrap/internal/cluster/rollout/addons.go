package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/cluster/operation"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/kube/addons"
	"example.com/bootstrap/bootstrap/internal/plan"
)

const (
	// acceptBound is for the API to take the objects, some of which may need the add-ons' own pods.
	acceptBound = 3 * time.Minute
	// readyBound is how long `apply` watches an add-on start. One that takes longer is no failure.
	readyBound = time.Minute
)

// withAddons calls do once.
func (c *conn) withAddons(ctx context.Context, sources []addons.Source, do func(context.Context, *addons.Manager) error) error {
	return once(ctx, c.self, func(ctx context.Context, store *etcd.Client) error {
		m, err := addons.NewManager(c.api.Config, store, sources)
		if err != nil {
			return err
		}
		return do(ctx, m)
	})
}

// untilAddons calls do with the stored configuration's add-ons, until it succeeds.
func (c *conn) untilAddons(ctx context.Context, what string, bound time.Duration, do func(context.Context, *addons.Manager) error) error {
	sources := addons.Sources(c.self.Cluster, c.self.Secrets.Texts)
	return plan.WaitFor(ctx, what, bound, func(ctx context.Context) error { return c.withAddons(ctx, sources, do) })
}

// addonWork looks up what a change to a configuration has to do for its add-ons.
func (c *conn) addonWork(ctx context.Context, to change.Config) (w change.AddonWork, err error) {
	if len(c.facts.Nodes) == 0 {
		return w, nil
	}
	err = c.withAddons(ctx, addons.Sources(to.Cluster, to.Texts), func(ctx context.Context, m *addons.Manager) error {
		statuses, err := m.Statuses(ctx)
		for _, s := range statuses {
			if s.Due() {
				w.Due = append(w.Due, s.Name)
			}
		}
		if err == nil {
			w.Stale, err = m.Stale(ctx)
		}
		if err == nil {
			w.Blocking, err = m.Blocking(ctx)
		}
		return err
	})
	if err != nil {
		return w, fmt.Errorf("look at the add-ons: %w", err)
	}
	return w, nil
}

func (c *conn) unblockAddons(ctx context.Context) error {
	return c.untilAddons(ctx, "the API to delete the webhooks", acceptBound, func(ctx context.Context, m *addons.Manager) error { return m.Unblock(ctx) })
}

// applyAddons tries every add-on in each round, so that one may need another that comes later in the list.
func (c *conn) applyAddons(ctx context.Context, a change.ApplyAddons) error {
	sources := addons.Sources(c.self.Cluster, c.self.Secrets.Texts)
	var applied []addons.Source
	// left holds the last error of each add-on that is still to be applied.
	var left map[string]error
	err := c.untilAddons(ctx, "the API to accept the add-ons", acceptBound, func(ctx context.Context, m *addons.Manager) error {
		if left == nil {
			statuses, err := m.Statuses(ctx)
			if err != nil {
				return err
			}
			left = map[string]error{}
			for _, s := range statuses {
				if s.Due() {
					left[s.Name] = errors.New("add-on " + s.Name + " is not applied yet")
				}
			}
		}
		var failures []error
		for _, s := range sources {
			if left[s.Name] == nil {
				continue
			}
			switch err := m.Ensure(ctx, s); {
			case err == nil:
				plan.Infof(ctx, "applied add-on %s", s.Name)
				applied, left[s.Name] = append(applied, s), nil
			case !addons.IsFinal(err):
				failures = append(failures, err)
			case slices.Contains(a.Changed, s.Name):
				return plan.Permanent(err)
			default:
				plan.Warnf(ctx, "%v; the change goes on", err)
				left[s.Name] = nil
			}
		}
		return errors.Join(failures...)
	})
	if err != nil && (ctx.Err() != nil || operation.Lost(err) || left == nil || slices.ContainsFunc(a.Changed, func(name string) bool { return left[name] != nil })) {
		return err
	} else if err != nil {
		plan.Warnf(ctx, "%v; the change goes on, and the masters keep trying", err)
	}
	c.awaitStarted(ctx, applied)
	return ctx.Err()
}

// awaitStarted only warns. Pods may be waiting for a worker, or for a long download.
func (c *conn) awaitStarted(ctx context.Context, applied []addons.Source) {
	if err := plan.WaitFor(ctx, "the add-ons to be ready", readyBound, func(ctx context.Context) error {
		return c.withAddons(ctx, applied, func(ctx context.Context, m *addons.Manager) error {
			statuses, err := m.Statuses(ctx)
			for _, s := range statuses {
				if len(s.NotReady) > 0 {
					err = errors.Join(err, fmt.Errorf("add-on %s: %s", s.Name, fault.Abridged(s.NotReady)))
				}
			}
			return err
		})
	}); err != nil {
		plan.Warnf(ctx, "%v; the change goes on, and `bootstrap status` shows when they are ready", err)
	}
}

func (c *conn) pruneAddons(ctx context.Context, a change.PruneAddons) error {
	var kept []string
	err := c.untilAddons(ctx, "the API to prune the add-ons", acceptBound, func(ctx context.Context, m *addons.Manager) error {
		kept = nil
		return m.Prune(ctx, func(s addons.Stale) addons.Verdict {
			verdict := a.Judge(s)
			if verdict == addons.Abandon {
				kept = append(kept, s.String())
			}
			return verdict
		})
	})
	if len(kept) > 0 {
		plan.Warnf(ctx, "a rollback deletes no data, so these objects stay; delete them with kubectl if you do not need them: %s", strings.Join(kept, ", "))
	}
	if err != nil && a.Back && ctx.Err() == nil && !operation.Lost(err) {
		plan.Warnf(ctx, "%v; the rollback goes on, and the next `bootstrap apply` prunes the rest", err)
		return nil
	}
	return err
}
