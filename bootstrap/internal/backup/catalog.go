package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/bootstrap/bootstrap/internal/agent"
	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/snapshot"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/internal/fault"
)

// Latest names the newest snapshot.
const Latest = "latest"

// Holdings is what a host has that a restore could start from.
type Holdings struct {
	Snapshots []Entry `json:"snapshots,omitempty"`
	// Revision is read from the member's disk, so it needs no etcd. It is 0 without data.
	Revision int64 `json:"revision,omitempty"`
}

// HoldingsRoute asks a host for them.
func HoldingsRoute() agent.Route[struct{}, Holdings] {
	return agent.Route[struct{}, Holdings]{Path: "/v1/snapshots", Roles: []spec.Role{spec.Master, spec.EtcdRole}, AnyIncarnation: true}
}

// Held answers HoldingsRoute. It leaves out what it can't read, which is no use to a restore either.
func Held(self state.Self) (h Holdings) {
	h.Snapshots, _ = InFolder(self)
	if _, ok := self.Member(); ok {
		h.Revision, _ = snapshot.Revision(snapshot.Database(self.Root.Path(self.Cluster.Etcd.DataDir)))
	}
	return h
}

// FileRoute streams the snapshot of that name from a host's folder.
func FileRoute() agent.Route[string, io.ReadCloser] {
	return agent.Route[string, io.ReadCloser]{Path: "/v1/snapshots/file", Roles: []spec.Role{spec.Master}, AnyIncarnation: true}
}

// File answers FileRoute.
func File(self state.Self, name string) (io.ReadCloser, error) {
	e, ok := parse(name, "", 0)
	if !ok {
		return nil, agent.Refuse(errors.New("that is not a snapshot's name"))
	}
	return os.Open(Path(self, e))
}

// Copy is a backup in one place.
type Copy struct {
	Entry
	// Place is a host's identity, or the store.
	Place string `json:"place"`

	host  peers.Peer
	store *Store
}

// Catalog is every copy of a cluster's backups, newest first.
type Catalog struct {
	Copies []Copy
	Hosts  []peers.Answer[Holdings]
	// StoreErr is why the store's are missing.
	StoreErr error
}

// Copies lists the backups of every cluster in the store, newest first.
func (s *Store) Copies(ctx context.Context) (copies []Copy, err error) {
	entries, err := s.Entries(ctx)
	for _, e := range entries {
		copies = append(copies, Copy{Entry: e, Place: s.String(), store: s})
	}
	return copies, err
}

// List asks every host and the store. It needs no etcd.
func List(ctx context.Context, self state.Self) (c Catalog, err error) {
	client, err := peers.Dial(self, time.Now())
	if err != nil {
		return c, err
	}
	defer client.Close()
	var wg sync.WaitGroup
	wg.Go(func() {
		c.Hosts = peers.Each(ctx, peers.All(self.Cluster), func(ctx context.Context, p peers.Peer) (Holdings, error) {
			if p.Identity() == self.Host.Identity() {
				return Held(self), nil
			}
			return peers.Ask(ctx, client, p, HoldingsRoute(), struct{}{})
		})
	})
	var store *Store
	if store, c.StoreErr = StoreOf(self); store != nil && c.StoreErr == nil {
		c.Copies, c.StoreErr = store.Copies(ctx)
	}
	wg.Wait()
	ours := owner(self.Secrets)
	c.Copies = slices.DeleteFunc(c.Copies, func(found Copy) bool { return found.Owner != ours })
	for _, a := range c.Hosts {
		for _, e := range a.Reply.Snapshots {
			c.Copies = append(c.Copies, Copy{Entry: e, Place: a.Peer.Identity().String(), host: a.Peer})
		}
	}
	slices.SortStableFunc(c.Copies, func(a, b Copy) int { return Newer(a.Entry, b.Entry) })
	return c, nil
}

// Pick returns the one backup that word names: Latest, or any part of its name. Of its copies it takes the
// store's if there is a key to open it, and else a folder's.
func Pick(copies []Copy, word string, key RecoveryKey) (Copy, error) {
	word = strings.TrimSuffix(strings.TrimSuffix(word, archiveSuffix), snapshotSuffix)
	if word == Latest && len(copies) > 0 {
		word = copies[0].Name
	}
	found := slices.DeleteFunc(slices.Clone(copies), func(c Copy) bool { return !strings.Contains(c.Name, word) })
	switch {
	case len(copies) == 0:
		return Copy{}, fault.New("no snapshot was found", "give a snapshot's file")
	case len(found) == 0:
		return Copy{}, fault.Usage(fault.New(fmt.Sprintf("%q is neither a file nor part of a snapshot's name", word), "`bootstrap snapshot list` shows the names"))
	case slices.ContainsFunc(found, func(c Copy) bool { return c.Name != found[0].Name }):
		return Copy{}, fault.Usage(fault.New(fmt.Sprintf("%q is part of several snapshots' names", word), "give more of the name; `bootstrap snapshot list` shows them"))
	}
	return found[max(0, slices.IndexFunc(found, func(c Copy) bool { return (c.store != nil) == (key != nil) }))], nil
}

// Pick refuses to guess which is the latest while the store does not answer.
func (c Catalog) Pick(word string, key RecoveryKey) (Copy, error) {
	picked, err := Pick(c.Copies, word, key)
	if c.StoreErr != nil && (err != nil || word == Latest) {
		return picked, fault.WithHint(fmt.Errorf("list the store: %w", c.StoreErr), "%s; or name a snapshot that `bootstrap snapshot list` shows", fault.Hint(c.StoreErr))
	}
	return picked, err
}

// Ledger returns the token ledger of the newest backup in the store, since it knows of later revocations than
// an older one. It is empty where there is none, or no key.
func (c Catalog) Ledger(ctx context.Context, key RecoveryKey) (state.Ledger, error) {
	i := slices.IndexFunc(c.Copies, func(found Copy) bool { return found.store != nil })
	if i < 0 || key == nil {
		return state.Ledger{}, nil
	}
	m, err := c.Copies[i].store.Open(ctx, c.Copies[i].Entry, key, "")
	if err != nil {
		return state.Ledger{}, err
	}
	return m.Ledger, nil
}

// OpenedBy drops, from the copies in a store that several clusters share, those at the front that are for another key.
func OpenedBy(ctx context.Context, copies []Copy, key RecoveryKey) []Copy {
	for rest := slices.Clone(copies); len(rest) > 0; {
		first := rest[0]
		if _, err := first.store.Open(ctx, first.Entry, key, ""); !errors.Is(err, errOtherKey) {
			return rest
		}
		rest = slices.DeleteFunc(rest, func(c Copy) bool { return c.Owner == first.Owner })
	}
	return copies
}
