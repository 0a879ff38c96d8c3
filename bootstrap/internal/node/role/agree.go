package role

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// doubtFor is how long a conflict with another host must last before it is a refusal. A user who has
// corrected every host's files reruns them one after another.
const doubtFor = 10 * time.Second

// doubt turns an error that lasts into a permanent one.
type doubt struct {
	mu    sync.Mutex
	since time.Time
}

func (d *doubt) raise(err error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.since.IsZero() {
		d.since = time.Now()
	}
	if time.Since(d.since) > doubtFor {
		return plan.Permanent(err)
	}
	return err
}

func (d *doubt) clear() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.since = time.Time{}
}

// catchUp fetches the cluster's current spec and secrets before a host with old files acts on them.
func (r *run) catchUp(ctx context.Context) error {
	self := r.current()
	if self.Host.Role == spec.Worker {
		return nil
	}
	answers, err := r.Network.Survey(ctx, self)
	if err != nil {
		return err
	}
	if err := r.checkWelcome(self, answers); err != nil {
		return err
	}
	r.formed = slices.ContainsFunc(answers, func(a peers.Answer[peers.Report]) bool { return a.Reply.Disk.Incarnation() != nil })
	// Whatever else goes wrong here is met again, and explained, by the steps' own surveys.
	if err := r.followNewer(ctx, self, answers); errors.Is(err, errSuperseded) {
		return err
	}
	return nil
}

// survey asks every host for its state, and fails unless this host agrees with them.
func (r *run) survey(ctx context.Context) ([]peers.Answer[peers.Report], error) {
	self := r.current()
	answers, err := r.Network.Survey(ctx, self)
	if err != nil {
		return nil, err
	}
	if err := r.checkWelcome(self, answers); err != nil {
		return nil, err
	}
	if err := r.followNewer(ctx, self, answers); err != nil {
		return nil, err
	}
	if err := r.conflict(ctx, self, answers); err != nil {
		return nil, r.doubt.raise(err)
	}
	r.doubt.clear()
	return answers, nil
}

// followNewer takes the spec and secrets of a host that has a later generation of them.
func (r *run) followNewer(ctx context.Context, self state.Self, answers []peers.Answer[peers.Report]) error {
	for _, a := range answers {
		address, role, generation, inc := a.Peer.Address, a.Peer.Role, a.Reply.Generation, a.Reply.Disk.Incarnation()
		if caller := a.Reply.Caller; caller != nil && a.Peer.Identity() == self.Host.Identity() {
			address, role, generation, inc = caller.Address, caller.Role, caller.Generation, caller.Incarnation
		}
		// A master that had the spec from an etcd host, or from etcd, got no secrets with it.
		lacksSecrets := generation == self.Config.Generation && generation > 1 && inc != nil && self.Host.Incarnation == nil &&
			a.Peer.Role == spec.Master && a.Peer.Identity() != self.Host.Identity() && len(differingParts(self.Secrets, a.Reply.Secrets)) > 0
		if a.Err != nil || generation <= self.Config.Generation && !lacksSecrets || !self.Host.Incarnation.Admits(inc) {
			continue
		}
		config, err := r.Network.Config(ctx, self, address)
		if err != nil {
			return fmt.Errorf("fetch the cluster's configuration from %s: %w", address, err)
		}
		if self.Host.Role == spec.Master && role != spec.Master {
			if err := r.followRecord(ctx, self, config, answers); err != nil {
				return err
			}
			continue
		}
		if config, err = peers.KeepLeaves(self, config); err != nil {
			return plan.Permanent(err)
		}
		if config.Generation > 1 || config.Cluster != self.Config.Cluster || config.Secrets != self.Config.Secrets {
			theirs, secrets, err := config.Open()
			if err != nil {
				return plan.Permanent(err)
			}
			// That host may have been rebuilt from old files.
			if secrets.Predates(self.Secrets) {
				continue
			}
			warnOfDifferences(ctx, self.Cluster, theirs)
			return r.supersede(config)
		}
	}
	return nil
}

// supersede ends this attempt, so that the next runs under config.
func (r *run) supersede(config state.Config) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	next, err := r.self.With(config)
	if err == nil {
		r.self, err = next, errSuperseded
	}
	return plan.Permanent(err)
}

// conflict names what keeps hosts from being one cluster. Once this host's is formed, strangers are
// merely absent.
func (r *run) conflict(ctx context.Context, self state.Self, answers []peers.Answer[peers.Report]) error {
	formed := self.Config.Generation > 0 || slices.ContainsFunc(answers, func(a peers.Answer[peers.Report]) bool { return a.Reply.Generation > 0 })
	for _, a := range answers {
		switch {
		case a.Peer.Identity() == self.Host.Identity():
		case a.Err == nil && a.Reply.Name == self.Host.Name && a.Peer.Role == spec.Master && self.Host.Role == spec.Master && !self.Host.Joined:
			return fault.New(fmt.Sprintf("%s has the same name as this host, %s", a.Peer, a.Reply.Name), "give each host its own name, or set `name` in the cluster file")
		case formed:
		case errors.Is(a.Err, rpc.ErrOtherCA):
			return otherSecrets(a.Peer.String(), []string{"the agents' CA"})
		case a.Err != nil:
		case a.Reply.Spec != peers.SpecDigest(self.Config.Cluster):
			config, err := r.Network.Config(ctx, self, a.Peer.Address)
			if err != nil {
				return fmt.Errorf("%s has another cluster file: %w", a.Peer, err)
			}
			theirs, _, err := config.Open()
			if err != nil {
				return fmt.Errorf("%s has another cluster file: %w", a.Peer, err)
			}
			if diff := spec.Diff(self.Cluster, theirs); len(diff) > 0 {
				return otherFile(a.Peer.String(), diff)
			}
			fallthrough
		default:
			if parts := differingParts(self.Secrets, a.Reply.Secrets); len(parts) > 0 {
				return otherSecrets(a.Peer.String(), parts)
			}
		}
	}
	return nil
}

// differingParts names the parts of the secrets that both sides hold and that are not the same.
func differingParts(ours *pki.Secrets, theirs map[string]string) []string {
	own := ours.Fingerprints()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(own)), func(part string) bool { return theirs[part] == "" || theirs[part] == own[part] })
}

func otherFile(who string, diff []string) error {
	return fault.New(fmt.Sprintf("%s has another cluster file: %s", who, strings.Join(diff, "; ")), "give every host the same file, then run the command again on each")
}

func otherSecrets(who string, parts []string) error {
	return fault.New(fmt.Sprintf("%s has other secrets; they differ in %s", who, strings.Join(parts, ", ")),
		"give every host the secrets of one `bootstrap init`, then run the command again on each")
}

// register waits for etcd, and checks this master against what etcd says of its cluster.
func (r *run) register(ctx context.Context) error {
	return plan.Wait(ctx, "etcd", func(ctx context.Context) error {
		self := r.current()
		inc := self.Host.Incarnation
		if inc == nil {
			answers, err := r.survey(ctx)
			if err != nil {
				return err
			}
			if inc, err = formedBy(self.Cluster, answers); err != nil {
				return err
			}
		}
		record, err := r.Network.Register(ctx, self, inc)
		switch {
		case err != nil:
			return err
		case !inc.Admits(record.Incarnation):
			return otherIncarnation(inc, record.Incarnation)
		case record.Generation > self.Config.Generation && record.Cluster != self.Config.Cluster:
			if err := checkSeal(self, record); err != nil {
				return err
			}
			return r.supersede(record.ConfigFor(self))
		}
		if parts := differingParts(self.Secrets, record.Secrets); len(parts) > 0 && !self.Host.Joined {
			return plan.Permanent(fault.New("the cluster in etcd has other secrets; they differ in "+strings.Join(parts, ", "),
				"run `bootstrap reset --force --yes` here, and give this host the cluster's current secrets.yaml; "+
					"after `bootstrap certs rotate-ca`, take it from a master, or from a later backup with `bootstrap snapshot unpack`"))
		}
		return plan.Permanent(r.remember(record.Incarnation))
	})
}

// formedBy returns the incarnation that a majority of the dedicated etcd hosts are in. It is nil for an
// etcd that someone else runs.
func formedBy(c *spec.Cluster, answers []peers.Answer[peers.Report]) (*state.Incarnation, error) {
	if c.Etcd.External != nil {
		return nil, nil
	}
	var absent []string
	count := map[string]int{}
	for _, a := range answers {
		if inc := a.Reply.Disk.Incarnation(); a.Peer.Role == spec.EtcdRole && inc != nil {
			if count[inc.ID]++; count[inc.ID] > len(c.Etcd.Hosts)/2 || inc.Restore != nil {
				return inc, nil
			}
		} else if a.Peer.Role == spec.EtcdRole && a.Err != nil {
			absent = append(absent, fmt.Sprintf("; no answer from %s (%v)", a.Peer, a.Err))
		}
	}
	return nil, fault.New("it has not formed yet"+strings.Join(absent, ""), "run `bootstrap etcd` on each etcd host")
}
