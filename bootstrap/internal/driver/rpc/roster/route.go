package roster

import (
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/rpc"
)

// Answer is what a master's agent tells a proxy. It comes from that host's own records, so nobody can
// change it through Kubernetes.
type Answer struct {
	// Roster has the newest incarnation that the agent knows. It has none until the cluster has formed.
	Roster Roster `json:"roster"`
	// Serves is the incarnation of this master's own API server. It is an earlier one than the roster's
	// until the master has stopped that server for a restore.
	Serves string `json:"serves"`
	// LeftOut lists the masters that the restore abandoned. They may have joined again since.
	LeftOut []string `json:"leftOut,omitempty"`
	// Endpoint is the host and port by which nodes are to reach the API.
	Endpoint string `json:"endpoint,omitempty"`
	// CAs digests the CAs that nodes are to trust. Rotating says that a rotation may still be bringing them to the nodes.
	CAs      string `json:"cas,omitempty"`
	Rotating bool   `json:"rotating,omitempty"`
	// Pause is how long the proxy is to wait, at least, before it asks again with no cause.
	Pause time.Duration `json:"pause,omitempty"`
}

// LongestPause bounds Answer.Pause.
const LongestPause = time.Minute

// Route gives the Answer to any caller, since a proxy holds no credential.
func Route() rpc.Route[struct{}, Answer] {
	return rpc.Route[struct{}, Answer]{Path: "/v1/masters", ByToken: true}
}
