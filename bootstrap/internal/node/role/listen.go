package role

import (
	"context"

	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/node/member"
	"example.com/bootstrap/bootstrap/internal/plan"
)

// listen begins a new member's wait for callers, which then passes while the host is checked and gets its images.
func (r *run) listen() {
	if _, isMember := r.current().Member(); !isMember || r.needs.Resumed || r.formed || r.opts.DryRun || r.Listen == nil {
		return
	}
	// The host's checks report a port that is taken.
	if port, err := r.Listen(); err == nil {
		r.listener = member.Listen(port)
	}
}

// mayOpenPort has the firewall's step abandon the listener, which no caller could reach until then.
func (r *run) mayOpenPort(s plan.Step) plan.Step {
	if open := s.Do; s.Name == host.StepFirewall {
		s.Do = func(ctx context.Context) error {
			r.listener.Abandon()
			return open(ctx)
		}
	}
	return s
}
