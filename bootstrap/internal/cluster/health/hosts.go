package health

import (
	"context"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// HostBound ends an agent's checks. Each is over sooner, but for a disk or an engine that hangs.
const HostBound = 12 * time.Second

// HostRequest asks an agent to check its host.
type HostRequest struct {
	// Gate asks only for the checks that stop a rolling change.
	Gate bool `json:"gate,omitempty"`
}

// HostReport is the answer.
type HostReport struct {
	Findings []Finding `json:"findings"`
	// Unreached has the addresses of the agents that this one could not connect to.
	Unreached []string `json:"unreached,omitempty"`
}

// Route is where an agent serves CheckHost.
func Route() rpc.Route[HostRequest, HostReport] {
	return rpc.Route[HostRequest, HostReport]{Path: "/v1/health", Roles: []spec.Role{spec.Master, spec.EtcdRole}}
}

func (v *view) observeHosts(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, HostBound+Patience)
	defer cancel()
	v.hosts = peers.Each(ctx, peers.All(v.self.Cluster), func(ctx context.Context, p peers.Peer) (HostReport, error) {
		return rpc.Call(ctx, v.agents, p.Agent(), Route(), HostRequest{Gate: v.caller == ForGate})
	})
}

// checkHosts passes on what each agent has found on its own host.
func checkHosts(_ context.Context, v *view, f Findings) {
	for i, a := range v.checkedHosts() {
		if v.caller == ForDoctor && a.Peer.Address == f.Here {
			continue
		}
		if a.Err != nil && v.reports[i].Err == nil && v.reports[i].Reply.Disk.Incarnation().Name() == v.self.Host.Incarnation.Name() {
			f.About(a.Peer.Address).Warn(DoctorOn(a.Peer.Address), "%s, which runs release %s, did not check its host: %v", a.Peer, v.reports[i].Reply.Release, a.Err)
		}
		for _, found := range a.Reply.Findings {
			found.Message = a.Peer.String() + ": " + found.Message
			*f.List = append(*f.List, found)
		}
	}
}

// checkAgentLinks reports an agent that answers this host, and not another.
func checkAgentLinks(_ context.Context, v *view, f Findings) {
	for _, to := range v.reports {
		var from []string
		for _, a := range v.checkedHosts() {
			if slices.Contains(a.Reply.Unreached, to.Peer.Address) {
				from = append(from, a.Peer.Address)
			}
		}
		if to.Err == nil && len(from) > 0 {
			f.About(to.Peer.Address).Problem(v.unblock(from, to.Peer.Address, spec.AgentPort), "%s: its agent runs, but can't be called from %s", to.Peer, strings.Join(from, ", "))
		}
	}
}
