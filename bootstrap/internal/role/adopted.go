package role

import (
	"context"

	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/internal/fault"
)

// Redeem returns what a token is good for, from a master that has proved to be of the token's cluster.
func Redeem(ctx context.Context, env Env, token *pki.Token) (peers.JoinResponse, error) {
	return redeem(ctx, env, token, nil, peers.JoinRequest{})
}

// BinaryStep installs this program on the host.
func BinaryStep(env Env) plan.Step { return (&run{Env: env}).binaryStep() }

// checkEtcdOnly keeps the spec of an adopted etcd from making a node, or from forming a new etcd.
func checkEtcdOnly(self state.Self) error {
	if !self.Cluster.Etcd.Only {
		return nil
	}
	return fault.New("the cluster is an adopted etcd (etcd.only), and this host has not been adopted",
		"run `bootstrap adopt` here first, with --replace if the host was rebuilt")
}
