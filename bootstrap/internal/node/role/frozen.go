package role

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"example.com/bootstrap/bootstrap/internal/node/workload"
	"example.com/bootstrap/bootstrap/internal/plan"
)

// restartFrozen kills the agent or the proxy if it is frozen. The agent does the same for etcd.
func restartFrozen(ctx context.Context, env Env, log *slog.Logger) (faults error) {
	// The rest of Upkeep reports records that can't be read, and an engine that does not answer.
	self, runs, _ := containerHost(env)
	if !runs {
		return nil
	}
	for _, name := range []string{workload.Agent, workload.Proxy} {
		round, cancel := context.WithTimeout(ctx, 30*time.Second)
		killed, err := workload.KillFrozen(round, self, env.Engines, name)
		if cancel(); killed && err != nil {
			faults = errors.Join(faults, fmt.Errorf("the %s is frozen: %w", name, err))
		} else if killed {
			log.Warn("killed the " + name + ", which was frozen; its engine starts it again")
		}
	}
	return faults
}

// ourServiceStep is serviceStep for the agent and the proxy. A user's own service may be paused on purpose.
func (r *run) ourServiceStep(name string) plan.Step {
	step, service := r.serviceStep(name), r.project.Service(name)
	step.Done, step.Do = service.Works, service.Revive
	// Both run the installed binary if it is there when they start.
	return step.After("binary")
}
