package role

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// busyPause is the most that a host stays away when masters tell it to retry later.
const busyPause = 3 * time.Second

// maxJoinSkew is the time by which Kubernetes backdates a kubelet's certificate.
const maxJoinSkew = 5 * time.Minute

// redeem presents the token to one master after another until one answers or refuses.
func redeem(ctx context.Context, env Env, token *pki.Token, known []spec.Host, request peers.JoinRequest) (response peers.JoinResponse, err error) {
	request.Token, request.Role = token.Encode(), token.Role
	addresses := slices.Clone(token.Masters)
	for _, m := range known {
		addresses = append(addresses, m.Address)
	}
	slices.Sort(addresses)
	addresses = slices.Compact(addresses)
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	// A VIP outlasts the masters that the token knew.
	if endpoint, _ := (&spec.Cluster{Kubernetes: spec.Kubernetes{Endpoint: token.Endpoint}}).Endpoint(); token.Endpoint != "" && !slices.Contains(addresses, endpoint) {
		addresses = append(addresses, endpoint)
	}
	var strangers doubt
	err = plan.Wait(ctx, "a master to accept the token", func(ctx context.Context) error {
		var (
			causes     []string
			wrongClock error
		)
		ours, foreign, replaced, busy := false, false, false, false
		for _, address := range addresses {
			var err error
			asked := time.Now()
			if response, err = env.Network.Join(ctx, token.CAPin, address, request); err == nil {
				if wrongClock = checkClock(address, asked, response.Time); wrongClock == nil {
					return nil
				}
				// The wrong clock may be this master's.
				continue
			} else if rpc.Refused(err) {
				return plan.Permanent(fmt.Errorf("the master at %s refused: %w", address, err))
			}
			ours = ours || errors.As(err, new(*rpc.Error))
			busy = busy || rpc.Busy(err)
			foreign = foreign || errors.Is(err, rpc.ErrOtherCA) || errors.Is(err, rpc.ErrNotMaster)
			replaced = replaced || errors.Is(err, rpc.ErrCAReplaced)
			causes = append(causes, fmt.Sprintf("%s: %v", address, err))
		}
		if wrongClock != nil {
			return plan.Permanent(wrongClock)
		}
		slices.Sort(causes)
		err := errors.New(strings.Join(causes, "; "))
		if replaced && !ours {
			return strangers.raise(fault.WithHint(fmt.Errorf("%w, so it was not sent: %w", pki.ErrTokenRotated, err),
				"make a new one on a master: bootstrap token create --role %s", token.Role))
		} else if foreign && !ours {
			return strangers.raise(fault.WithHint(fmt.Errorf("no server proved to be a master of the token's cluster, so the token was not sent: %w", err),
				"use a token of the cluster that runs at these addresses"))
		}
		strangers.clear()
		if busy {
			// A crowd that asked again at once would keep the masters at handshakes and not at joins.
			plan.Pause(ctx, rand.N(busyPause))
		}
		return err
	})
	return response, err
}

func checkClock(master string, asked, theirs time.Time) error {
	if skew := peers.Skew(asked, theirs, time.Now()); !theirs.IsZero() && skew > maxJoinSkew {
		return fault.New(fmt.Sprintf("this host's clock is %s from that of the master at %s, which reads %s", skew.Round(time.Second), master, theirs.UTC().Format(time.RFC3339)),
			"set the clock that is wrong, run a time service on both hosts, and run this command again")
	}
	return nil
}

// receive fetches a master's or etcd host's spec and secrets. given is the host's own cluster file, or nil.
func receive(ctx context.Context, env Env, opts Options, self state.Self, given *spec.Cluster) (state.Self, error) {
	response, err := redeem(ctx, env, opts.Token, nil, peers.JoinRequest{FileOnly: true})
	if err != nil {
		return self, err
	}
	if self, err = self.With(response.Config); err != nil {
		return self, err
	}
	agreed := false
	compare := func() error {
		diff := spec.Diff(given, self.Cluster)
		if agreed = len(diff) == 0; !agreed && response.Config.Generation == 0 {
			return otherFile("the master that accepted the token", diff)
		}
		warnOfDifferences(ctx, given, self.Cluster)
		return nil
	}
	if given != nil {
		if err := given.KeepVersions(self.Cluster.Versions()); err != nil {
			return self, err
		}
		if err := compare(); err != nil {
			return self, err
		}
	}
	me, address, err := findHost(ctx, env, self.Cluster, opts.Role, opts.ID)
	if err != nil {
		return self, err
	}
	if response, err = redeem(ctx, env, opts.Token, self.Cluster.Masters, peers.JoinRequest{ID: me.ID, From: address}); err != nil {
		return self, err
	}
	// The texts of the listed files come only with the secrets.
	if self, err = self.With(response.Config); err == nil && agreed && len(given.Files) > 0 {
		err = compare()
	}
	return self, err
}

// resolveWorker gets a worker its cluster's spec.
func resolveWorker(ctx context.Context, env Env, opts Options, self state.Self) (state.Self, error) {
	switch {
	case self.Host.Joined:
		return resolveJoined(ctx, env, opts.Token, self)
	case opts.Token == nil:
		return self, errNoToken()
	}
	response, err := fetchAsWorker(ctx, env, opts.Token, nil)
	if err != nil {
		return self, err
	}
	self.Host.Incarnation = response.Incarnation
	return self.With(response.Config)
}

// fetchAsWorker asks for a worker's configuration, and for no certificate.
func fetchAsWorker(ctx context.Context, env Env, token *pki.Token, known []spec.Host) (peers.JoinResponse, error) {
	if !token.Expires.IsZero() && time.Now().After(token.Expires) {
		return peers.JoinResponse{}, fault.WithHint(fmt.Errorf("%w on %s, by this host's clock", pki.ErrTokenExpired, token.Expires.Format(time.RFC3339)),
			"make a new one on a master: bootstrap token create")
	}
	return redeem(ctx, env, token, known, peers.JoinRequest{})
}

func errNoToken() error {
	return fault.Usage(fault.New("a worker needs a token", "give --token or --token-file: worker.token from `bootstrap init`, or `bootstrap token create` on a master"))
}

func otherIncarnation(ours, theirs *state.Incarnation) error {
	return plan.Permanent(fault.New(fmt.Sprintf("this host belongs to an earlier cluster (history ID %s), and the current one (%s) was not restored from it", ours.Name(), theirs.Name()),
		"run `bootstrap reset --force --yes` here to join the new one"))
}
