package bootstrap

import (
	"context"

	"example.com/bootstrap/bootstrap/internal/host"
	"example.com/bootstrap/bootstrap/internal/retire"
	"example.com/bootstrap/bootstrap/internal/role"
)

// ResetOptions are the flags of `reset`.
type ResetOptions struct {
	Yes, Force, DeleteData, DryRun bool
	Token                          string
}

// ResetResult lists what Reset undid.
type ResetResult = retire.Result

// Reset takes this host out of its cluster.
func Reset(ctx context.Context, o ResetOptions) (*ResetResult, error) {
	token, err := parseToken(o.Token)
	if err != nil {
		return nil, err
	}
	return retire.Run(ctx, role.Local(), host.New(), retire.Options{Yes: o.Yes, Force: o.Force, DeleteData: o.DeleteData, Token: token, DryRun: o.DryRun})
}
