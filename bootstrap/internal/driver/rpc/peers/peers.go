package peers

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// askTimeout bounds a question that an agent answers from its own files.
const askTimeout = 4 * time.Second

// CallAbsentEvery is how often an agent calls a declared host that does not answer.
const CallAbsentEvery = 400 * time.Millisecond

// Peer is a declared host that has an agent.
type Peer struct {
	Role spec.Role
	spec.Host
}

// Identity is what the peer's certificate says.
func (p Peer) Identity() pki.Identity { return pki.Identity{Role: p.Role, ID: p.ID} }

// Agent is where the peer's agent listens.
func (p Peer) Agent() string { return p.HostPort(spec.AgentPort) }

func (p Peer) String() string { return fmt.Sprintf("%s at %s", p.Identity(), p.Address) }

// All lists a cluster's masters, then its etcd hosts.
func All(c *spec.Cluster) (all []Peer) {
	for _, role := range anyHost() {
		for _, h := range c.Hosts(role) {
			all = append(all, Peer{role, h})
		}
	}
	return all
}

// Answer is one peer's reply.
type Answer[T any] struct {
	Peer  Peer
	Reply T
	Err   error
}

// Each calls ask for every peer at once and returns the answers in the peers' order.
func Each[T any](ctx context.Context, peers []Peer, ask func(context.Context, Peer) (T, error)) []Answer[T] {
	answers := make([]Answer[T], len(peers))
	var wg sync.WaitGroup
	for i, p := range peers {
		wg.Go(func() {
			reply, err := ask(ctx, p)
			answers[i] = Answer[T]{p, reply, err}
		})
	}
	wg.Wait()
	return answers
}

// Ask makes one quick call to one peer.
func Ask[Request, Response any](ctx context.Context, c *rpc.Client, p Peer, route rpc.Route[Request, Response], request Request) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return rpc.Call(ctx, c, p.Agent(), route, request)
}

// Survey asks these peers for their state.
func Survey(ctx context.Context, c *rpc.Client, self state.Self, peers []Peer) []Answer[Report] {
	declared, _ := self.Cluster.Host(self.Host.Role, self.Host.ID)
	hello := Hello{Address: declared.Address, Incarnation: self.Host.Incarnation, Generation: self.Config.Generation}
	return Each(ctx, peers, func(ctx context.Context, p Peer) (Report, error) {
		report, err := Ask(ctx, c, p, State(), hello)
		if got := (pki.Identity{Role: report.Role, ID: report.ID}); err == nil && got != p.Identity() {
			return Report{}, fmt.Errorf("the host there is %s", got)
		}
		return report, err
	})
}

// SpecDigest lets hosts see that their cluster files differ without sending them.
func SpecDigest(canonical string) string {
	sum := sha256.Sum256([]byte(canonical))
	return hex.EncodeToString(sum[:])
}

// Dial returns the client with which a master or etcd host calls the others. A master signs itself a
// certificate on the spot, so it can call before its own is written and after that has expired.
func Dial(self state.Self, now time.Time) (*rpc.Client, error) {
	var (
		leaf pki.Pair
		err  error
	)
	if self.Secrets.Agent.Key != "" {
		declared, _ := self.Cluster.Host(self.Host.Role, self.Host.ID)
		request := pki.AgentLeaf(self.Host.Identity(), declared.Address)
		request.Lifetime = 24 * time.Hour
		if leaf, err = self.Secrets.Agent.Issue(request, Quick(self.Cluster.PKI), now); err != nil {
			return nil, err
		}
	} else {
		leaf = currentLeaf(self)
	}
	trust, err := Trust(leaf, self.Secrets.Agent, self.Host.Incarnation)
	if err != nil {
		return nil, err
	}
	return NewClient(self, trust), nil
}

// NewClient returns a client that calls from the declared address, by which the agents know this host.
func NewClient(self state.Self, trust rpc.Trust) *rpc.Client {
	client := rpc.NewClient(trust)
	if host.HasAddress(self.Host.Address) {
		client.From(self.Host.Address)
	}
	return client
}

// Quick is p for a key that lives in memory only, and must not take an RSA key's time to make.
func Quick(p spec.PKI) spec.PKI {
	p.Algorithm, p.Size = "ecdsa", 256
	return p
}

// The names of the leaves in an etcd host's part of the secrets.
const (
	AgentLeaf  = "agent"
	MemberLeaf = "etcd"
)

// Part issues a dedicated etcd host's part of the secrets, which holds no CA key.
func Part(c *spec.Cluster, s *pki.Secrets, h spec.Host, now time.Time) (*pki.Secrets, error) {
	agentPair, err := s.Agent.Issue(pki.AgentLeaf(pki.Identity{Role: spec.EtcdRole, ID: h.ID}, h.Address), c.PKI, now)
	if err != nil {
		return nil, err
	}
	memberPair, err := s.Etcd.Issue(pki.EtcdLeaf(c, h), c.PKI, now)
	if err != nil {
		return nil, err
	}
	return s.Part(map[string]pki.Pair{AgentLeaf: agentPair, MemberLeaf: memberPair}, c.FilesFor(spec.EtcdRole)...), nil
}
