package daemon

import (
	"context"

	"example.com/bootstrap/bootstrap/internal/agent"
	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/publish"
	"example.com/bootstrap/bootstrap/internal/state"
)

// handleChanges serves this host's part of `apply` and `certs`.
func (d *Daemon) handleChanges(server *agent.Server) {
	agent.Handle(server, peers.Publish(), func(_ context.Context, _ agent.Caller, config state.Config) (struct{}, error) {
		return struct{}{}, publish.Accept(d.root, config)
	})
}
