package rollout

import (
	"context"
	"net/netip"
	"slices"

	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/cluster/operation"
	"example.com/bootstrap/bootstrap/internal/cluster/publish"
	"example.com/bootstrap/bootstrap/internal/plan"
)

// note records on a worker's Node what it has applied.
func (c *conn) note(ctx context.Context, node, applied string) error {
	return c.annotate(ctx, node, publish.SpecAnnotation, applied)
}

func (c *conn) noteApplied(ctx context.Context, name string) error {
	node, err := c.node(ctx, name)
	if err != nil || node == nil {
		return err
	}
	return c.note(ctx, name, publish.WorkerSpecOf(c.self)(node))
}

func (c *conn) annotate(ctx context.Context, node, key, value string) error {
	return plan.WaitFor(ctx, "the API", patience, func(ctx context.Context) error { return c.api.Note(ctx, node, key, value) })
}

// markWorkers notes the stored configuration on the workers that have no note, before another is published.
func (c *conn) markWorkers(ctx context.Context, a change.Publish) error {
	return sideBySide(c.facts.Nodes, func(_ int, n change.Node) error {
		switch present := c.facts.Stored.WorkersIn(n.Pool); {
		case slices.Contains(a.Revisit, n.Name):
			return c.note(ctx, n.Name, change.Unfinished)
		case !n.Master && n.Applied == "" && present != a.Config.WorkersIn(n.Pool):
			return c.note(ctx, n.Name, present)
		}
		return nil
	})
}

// beginWorker stages a worker that this run has not, such as one that was not Ready when the others were.
func (c *conn) beginWorker(ctx context.Context, r *operation.Record, on change.Target) error {
	if err := c.stageUnder(ctx, r, c.self, on, netip.Addr{}); err != nil {
		return err
	}
	// A worker that stops halfway has applied neither configuration.
	return c.note(ctx, on.Worker, change.Unfinished)
}
