package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrNoHash is the error of a member before 3.3, which can't hash its keys up to a revision.
var ErrNoHash = errors.New("etcd before 3.3 cannot hash its data at a revision")

// errCompacting is the error of a member that a compaction has reached before or after the others.
var errCompacting = errors.New("it was compacted at another revision than the other members")

// Copy is one member's data, as it compares with the others'. With neither Agrees nor Differs, nothing is known of it.
type Copy struct {
	Endpoint string
	Hash     Hash
	// Agrees says that a majority of the members, this one among them, hold the same data.
	Agrees bool
	// Differs says that a majority hold the same data, and this member does not.
	Differs bool
	// Err is why the member could not be compared.
	Err error

	// lacks says that the member has applied every write, and has still not reached the revision.
	lacks bool
}

// Comparison is the members' data at one revision.
type Comparison struct {
	Revision int64
	// Copies are in the order of the endpoints.
	Copies []Copy
	// Majority is how many members must hold the same data.
	Majority int
}

// Compare finds the members that hold the data that a majority agrees on. Each member reads its whole database, and
// applies no write meanwhile, so only ctx bounds it. A member that is merely behind, or down, never Differs.
func Compare(ctx context.Context, config *tls.Config, endpoints []string) Comparison {
	var clients []*Client
	for _, endpoint := range endpoints {
		client, err := Dial(config, endpoint)
		if err != nil {
			c := Comparison{Majority: len(endpoints)/2 + 1}
			for _, endpoint := range endpoints {
				c.Copies = append(c.Copies, Copy{Endpoint: endpoint, Err: err})
			}
			return c
		}
		defer client.Close()
		clients = append(clients, client)
	}
	return CompareWith(ctx, clients)
}

// CompareWith is Compare for a caller that has a client of each member.
func CompareWith(ctx context.Context, clients []*Client) (c Comparison) {
	// A compaction reaches the members at slightly different times, and the next is minutes away.
	for range 3 {
		c = compareOnce(ctx, clients)
		if !slices.ContainsFunc(c.Copies, func(m Copy) bool { return errors.Is(m.Err, errCompacting) }) {
			break
		}
	}
	return c
}

// Agreed returns the endpoints of the majority, or an error that says what each member answered.
func (c Comparison) Agreed() (endpoints []string, err error) {
	var answers []string
	for _, m := range c.Copies {
		switch {
		case m.Agrees:
			endpoints = append(endpoints, m.Endpoint)
		case m.Err != nil:
			answers = append(answers, fmt.Sprintf("%s: %v", m.Endpoint, m.Err))
		case m.lacks:
			answers = append(answers, fmt.Sprintf("%s lacks revision %d", m.Endpoint, c.Revision))
		default:
			answers = append(answers, fmt.Sprintf("%s has the hash %08x", m.Endpoint, m.Hash.Sum))
		}
	}
	if len(endpoints) == 0 {
		return nil, fmt.Errorf("no %d etcd members are known to hold the same data (%s)", c.Majority, strings.Join(answers, "; "))
	}
	return endpoints, nil
}

func compareOnce(ctx context.Context, clients []*Client) Comparison {
	c := Comparison{Copies: make([]Copy, len(clients))}
	each := func(ask func(context.Context, *Client, *Copy) error) {
		var wg sync.WaitGroup
		for i, client := range clients {
			if m := &c.Copies[i]; m.Err == nil {
				m.Endpoint = client.Endpoints()[0]
				wg.Go(func() { m.Err = ask(ctx, client, m) })
			}
		}
		wg.Wait()
	}
	var (
		mu        sync.Mutex
		revisions []int64
		voters    int
	)
	each(func(ctx context.Context, client *Client, _ *Copy) error {
		revision, err := client.revision(ctx)
		if err != nil {
			return err
		}
		list, err := client.OwnMembers(ctx)
		mu.Lock()
		defer mu.Unlock()
		revisions, voters = append(revisions, revision), max(voters, len(Voters(list)))
		return err
	})
	// The endpoints may name a member that has not joined yet, or only some members of an etcd that someone else runs.
	if voters == 0 || voters > len(clients) {
		voters = len(clients)
	}
	if c.Majority = voters/2 + 1; len(revisions) == 0 {
		return c
	}
	// A minority may be wrong about its revision, so this is the last one that a majority has reached.
	slices.Sort(revisions)
	c.Revision = revisions[max(0, len(revisions)-c.Majority)]
	each(func(ctx context.Context, client *Client, m *Copy) error {
		revision, err := client.revision(ctx)
		if m.lacks = err == nil && revision < c.Revision; err != nil || m.lacks {
			return err
		}
		switch m.Hash, err = client.HashAt(ctx, c.Revision); {
		case status.Code(err) == codes.Unimplemented:
			return ErrNoHash
		case errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted):
			return errCompacting
		}
		return err
	})
	c.judge()
	return c
}

// judge sets each copy's verdict from the hashes.
func (c *Comparison) judge() {
	var (
		votes     = map[Hash]int{}
		compacted = map[int64]int{}
		agreed    *Hash
	)
	for _, m := range c.Copies {
		if m.Err == nil && !m.lacks {
			compacted[m.Hash.Compacted]++
			if votes[m.Hash]++; votes[m.Hash] >= c.Majority {
				agreed = &m.Hash
			}
		}
	}
	for i := range c.Copies {
		switch m := &c.Copies[i]; {
		case m.Err != nil:
		case !m.lacks && len(compacted) > 1 && compacted[m.Hash.Compacted] < c.Majority:
			m.Err = errCompacting
		case agreed != nil:
			m.Agrees = !m.lacks && m.Hash == *agreed
			m.Differs = !m.Agrees
		}
	}
}

// revision returns the member's revision once it has applied every write that was acknowledged before the call.
func (c *Client) revision(ctx context.Context) (int64, error) {
	resp, err := bounded(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return c.Get(clientv3.WithRequireLeader(ctx), "health")
	})
	if err != nil {
		return 0, err
	}
	return resp.Header.Revision, nil
}

// Voters returns the members that are not learners.
func Voters(list []Member) []Member {
	return slices.DeleteFunc(slices.Clone(list), func(m Member) bool { return m.Learner })
}
