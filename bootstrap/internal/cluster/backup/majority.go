package backup

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

const saveOneHint = "`bootstrap snapshot save --from-member ID` saves one member's data, marked as unconfirmed"

// NoQuorum explains why no backup can be taken.
func NoQuorum(cause error) error {
	return fault.WithHint(fmt.Errorf("etcd has no quorum: %w", cause), "see `bootstrap status`; %s", saveOneHint)
}

// voters are those of etcd's that answer.
type voters struct {
	tls *tls.Config
	// endpoints has one for each.
	endpoints []string
	// majority counts the others too.
	majority int
	// reached is the last revision that a majority have.
	reached int64
}

func findVoters(ctx context.Context, self state.Self) (v voters, err error) {
	client, err := cluster.Connect(ctx, self)
	if err != nil {
		return v, NoQuorum(err)
	}
	defer client.Close()
	if err := checkIncarnation(ctx, client, self); err != nil {
		return v, err
	}
	all, err := cluster.Voters(ctx, self)
	if err != nil {
		return v, fault.WithHint(err, "see `bootstrap status`; %s", saveOneHint)
	}
	if v.tls, err = cluster.TLS(self); err != nil {
		return v, err
	}
	v.majority = len(all)/2 + 1
	var (
		revisions []int64
		failures  []string
	)
	for _, voter := range all {
		switch {
		case voter.Err != nil:
			failures = append(failures, fmt.Sprintf("%s: %v", voter, voter.Err))
		// A balancer may lead to the same member each time, so it has one vote.
		case !slices.Contains(v.endpoints, voter.Endpoint):
			v.endpoints, revisions = append(v.endpoints, voter.Endpoint), append(revisions, voter.Status.Revision)
		}
	}
	if len(v.endpoints) < v.majority {
		return v, fault.New(fmt.Sprintf("a backup needs %d etcd members to confirm its data, and %d answered (%s)", v.majority, len(v.endpoints), strings.Join(failures, "; ")),
			"see `bootstrap status`; with etcd.external, list every member under its endpoints")
	}
	slices.Sort(revisions)
	v.reached = revisions[len(revisions)-v.majority]
	return v, nil
}

// checkIncarnation keeps a snapshot from being named for another incarnation than the one whose data it holds.
func checkIncarnation(ctx context.Context, client *etcd.Client, self state.Self) error {
	record, err := cluster.ReadRecord(ctx, client)
	if own := self.Host.Incarnation; err == nil && record != nil && own != nil && record.Incarnation.Name() != own.ID {
		return fault.New(fmt.Sprintf("%s has another etcd history (%s) than this host (%s)", client.Endpoints()[0], record.Incarnation.Name(), own.ID),
			"a restore may be under way; see `bootstrap status`")
	}
	return err
}

// downloadAgreed writes to file a verified snapshot whose keys and values a majority of the members hold.
func downloadAgreed(ctx context.Context, self state.Self, file string) (snapshot.Info, error) {
	v, err := findVoters(ctx, self)
	if err != nil {
		return snapshot.Info{}, err
	}
	return v.download(ctx, file, func(ctx context.Context, c *etcd.Client, file string) error { return c.SaveSnapshot(ctx, file) })
}

// stream writes the snapshot of a client's one member to a file.
type stream func(context.Context, *etcd.Client, string) error

func (v voters) download(ctx context.Context, file string, save stream) (info snapshot.Info, err error) {
	// The API server compacts every five minutes, and keeps the five before. That rarely overtakes a snapshot twice.
	retakes := 2
	for sources := v.endpoints; len(sources) > 0 && ctx.Err() == nil; {
		info, failure := v.downloadFrom(ctx, sources[0], file, save)
		if failure == nil {
			return info, nil
		} else if errors.Is(failure, rpctypes.ErrCompacted) && retakes > 0 {
			retakes--
			continue
		}
		failure = fmt.Errorf("the snapshot of %s: %w", sources[0], failure)
		err, sources = cmp.Or(err, failure), sources[1:]
		if errors.Is(failure, errDiffers) || errors.Is(failure, snapshot.ErrDamaged) {
			if sources, err = v.soundAmong(ctx, sources, failure); len(sources) > 0 {
				plan.Warnf(ctx, "%v; taking another member's. `bootstrap status` says how to repair this one", failure)
			}
		}
	}
	return info, cmp.Or(err, context.Cause(ctx))
}

// soundAmong returns the sources that may hold the majority's data, and the error for when those fail too. A member
// that can't give a hash may: etcd 3.2 never can, and 3.4 can't at the revision of its last compaction.
func (v voters) soundAmong(ctx context.Context, sources []string, failure error) (sound []string, _ error) {
	comparison := etcd.Compare(ctx, v.tls, v.endpoints)
	unknown := slices.ContainsFunc(comparison.Copies, func(m etcd.Copy) bool { return m.Err != nil })
	for _, m := range comparison.Copies {
		if slices.Contains(sources, m.Endpoint) && (m.Agrees || unknown && !m.Differs) {
			sound = append(sound, m.Endpoint)
		}
	}
	if _, err := comparison.Agreed(); err != nil && !unknown {
		failure = fmt.Errorf("%w, and %w", failure, err)
	}
	return sound, fault.WithHint(failure, "no backup was made, and the earlier ones are kept. `bootstrap status` compares the members; %s", saveOneHint)
}

func (v voters) downloadFrom(ctx context.Context, endpoint, file string, save stream) (info snapshot.Info, err error) {
	client, err := etcd.Dial(v.tls, endpoint)
	if err != nil {
		return info, err
	}
	defer client.Close()
	if err := save(ctx, client, file); err != nil {
		return info, err
	}
	keys := newKeyDigest()
	return snapshot.InspectAnd(ctx, file, keys.add, func(info snapshot.Info) error {
		if info.Revision < v.reached {
			return fmt.Errorf("%w: its last revision is %d, and they have reached %d", errDiffers, info.Revision, v.reached)
		}
		// The trial restore mostly waits for the disk, and the comparison for the members.
		rehearsed := make(chan error)
		go func() { rehearsed <- snapshot.Rehearse(ctx, file, filepath.Dir(file), info) }()
		return cmp.Or(v.confirm(ctx, keys, info.Revision), <-rehearsed)
	})
}
