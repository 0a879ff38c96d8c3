package rollout

import (
	"context"
	"errors"
	"fmt"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/cluster/publish"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

// ApplyOptions is what the user asked for.
type ApplyOptions struct {
	change.Options
	// Files is nil for --resume and --abort.
	Files        *change.Files
	Abort, Trial bool
	// Offer lets the hosts fetch a bundle from this master until withdraw is called. Without a bundle it returns nil.
	Offer func(ctx context.Context, next state.Self) (_ *peers.Offer, withdraw func(), err error)
}

// Apply brings the cluster of this master to another configuration, or finishes or rolls back the open change.
func Apply(ctx context.Context, self state.Self, o ApplyOptions) (*change.Result, error) {
	return run(ctx, self, change.ApplyCommand, o.Options, func(c *conn) (d decision, err error) {
		c.bundle.make = o.Offer
		r := change.Request{Abort: o.Abort, Trial: o.Trial, Digest: c.digest}
		if err := c.readOpenApply(&r, o.Files != nil); err != nil {
			return d, err
		}
		if r.Facts, err = c.Observe(ctx); err != nil || r.Open == nil && o.Files == nil {
			return decision{Planner: change.Closing[change.Facts]{}}, err
		}
		if o.Files != nil {
			if err := r.Want(*o.Files, c.self.Secrets); err != nil {
				return d, err
			}
			if warning := o.Files.Ignored(c.self.Secrets); warning != "" {
				plan.Warnf(ctx, "%s", warning)
			}
			if err := c.checkExternal(ctx, r.Wanted.Config); err != nil {
				return d, err
			}
		}
		if r.Outlook, err = c.outlook(ctx, r.Goal()); err != nil {
			return d, err
		}
		if r.Wanted != nil {
			if r.Outlook.Addons, err = c.addonWork(ctx, r.Wanted.Config); err != nil {
				return d, err
			}
		}
		// A change that has begun has its nodes check the endpoint.
		if d.Planner, d.progress, err = r.Decide(); err == nil && o.Files != nil && !d.progress.Back && len(d.progress.Begun) == 0 {
			err = c.checkEndpoint(ctx, r.Goal())
		}
		if a, ok := d.Planner.(*change.Apply); ok && err == nil && !d.progress.Back {
			c.dead = deadLeavers(r.Facts.Hosts, a.Leaving)
		}
		if err == nil && r.Facts.NoAPI != nil {
			plan.Warnf(ctx, "%v; going on, since this change may repair the API", r.Facts.NoAPI)
		}
		return d, err
	})
}

// readOpenApply refuses while another command's change is open. A file may set a rotation aside, to remove a dead host.
func (c *conn) readOpenApply(r *change.Request, hasFile bool) error {
	switch open := c.open; {
	case open != nil && open.Command != change.ApplyCommand:
		if r.Rotating = hasFile && open.Command == change.RotateCommand; !r.Rotating {
			return open.Refusal()
		}
		return nil
	case open != nil && open.Intent != nil:
		r.Open, r.Progress = new(change.Apply), open.Progress
		if err := c.Unseal(open, r.Open); err != nil {
			return err
		}
	case open != nil || c.leftover != nil:
		stored, err := c.stored()
		if err != nil {
			return err
		}
		r.Open = c.leftover.Apply(stored)
	default:
		return nil
	}
	c.undeclared = r.Open.StillLeaving(r.Progress)
	return nil
}

// under returns this master under a configuration.
func (c *conn) under(config change.Config) (state.Self, error) {
	next, err := state.NewConfig(c.self.Config.Generation+1, config.Cluster, config.Secrets(*c.self.Secrets))
	if err != nil {
		return c.self, err
	}
	return c.self.With(next)
}

func (c *conn) digest(config change.Config) string {
	return publish.WorkerSpec(state.Self{Cluster: config.Cluster, Secrets: config.Secrets(*c.self.Secrets)})
}

// stored leaves out what an adopted host has of its own in self.
func (c *conn) stored() (change.Config, error) {
	file, _, err := state.Config{Cluster: c.self.Config.Cluster}.Open()
	if err != nil {
		return change.Config{}, err
	}
	file.ReadFiles(c.self.Secrets.Texts)
	config := change.Config{Cluster: file, Registries: c.self.Secrets.Registries, S3: c.self.Secrets.S3, Texts: c.self.Secrets.Texts}
	config.Workers = c.digest(config)
	return config, nil
}

// checkExternal makes sure that other endpoints or files still lead to this cluster's data.
func (c *conn) checkExternal(ctx context.Context, config change.Config) error {
	if config.Cluster.Etcd.External == nil || c.self.Cluster.Etcd.External == nil {
		return nil
	}
	next, err := c.under(config)
	if err != nil {
		return err
	}
	client, err := cluster.Connect(ctx, next)
	if err == nil {
		defer client.Close()
		var record *cluster.Record
		if record, err = cluster.ReadRecord(ctx, client); err == nil && (record == nil || record.Incarnation.Name() != c.self.Host.Incarnation.Name()) {
			err = errors.New("it does not hold this cluster")
		}
	}
	if err != nil {
		return fault.WithHint(fmt.Errorf("the etcd that etcd.external names: %w", err), "nothing was changed; correct etcd.external")
	}
	return nil
}

func (c *conn) publish(ctx context.Context, a change.Publish) (err error) {
	if err := c.markWorkers(ctx, a); err != nil {
		return err
	}
	c.handOverVIP(ctx, a.Config.Cluster)
	// Those that the configuration leaves out have still to be removed.
	c.undeclared = append(c.undeclared, peers.All(c.self.Cluster)...)
	if c.self, err = publish.Next(ctx, c.self, a.Config.Cluster, a.Config.Secrets(*c.self.Secrets), a.To); err != nil {
		return err
	}
	plan.Infof(ctx, "published generation %d of the configuration", c.self.Config.Generation)
	return nil
}
