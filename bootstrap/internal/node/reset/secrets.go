package reset

import (
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/internal/cluster/backup"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/node/apiserver"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/node/renewal"
	"example.com/bootstrap/bootstrap/internal/node/role"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// survivors is what the rest of the cluster is known to hold. Nothing else is deleted.
type survivors struct {
	// removed says that the cluster goes on, and no longer declares this host.
	removed bool
	// secrets says that a master has the cluster's secrets.
	secrets bool
	// backups names those that a master has.
	backups []string
}

func (r reset) askSurvivors(ctx context.Context) (s survivors) {
	if r.opts.Removed {
		return survivors{true, true, r.opts.Backups}
	}
	if later := peers.LaterMasters(ctx, r.self); r.self.Host.Role == spec.Master && later != nil && !peers.Lists(later, r.self) {
		return survivors{removed: true, secrets: true}
	}
	client, err := peers.Dial(r.self, time.Now())
	if err != nil {
		return s
	}
	defer client.Close()
	for _, a := range peers.Survey(ctx, client, r.self, peers.Others(r.self)) {
		if peers.IsUndeclared(a.Err) && r.self.Host.Role == spec.EtcdRole && a.Peer.Role == spec.Master {
			s.removed, s.secrets = true, true
		}
		if !keepsCopies(a) {
			continue
		}
		s.secrets = s.secrets || a.Reply.Generation > r.self.Config.Generation || r.self.Host.Role == spec.EtcdRole || maps.Equal(a.Reply.Secrets, r.self.Secrets.Fingerprints())
		// A master that does not list its backups is taken to have none.
		held, _ := peers.Ask(ctx, client, a.Peer, backup.HoldingsRoute(), struct{}{})
		s.backups = append(s.backups, held.Sound()...)
	}
	return s
}

// keepsCopies reports whether a host's secrets and backups can stand in for this one's. Each host records that it leaves
// before it asks, so of masters that are reset at once the last keeps its own.
func keepsCopies(a peers.Answer[peers.Report]) bool {
	return a.Err == nil && a.Peer.Role == spec.Master && a.Reply.Disk.Incarnation() != nil && !a.Reply.Leaving
}

// giveUp revokes the host's certificates, and deletes its secrets and backups if it leaves for good. A host that is
// still declared keeps the files that it was given, unless the user says otherwise, so that its command joins it again.
func (r reset) giveUp(ctx context.Context) error {
	s := r.askSurvivors(ctx)
	forGood := s.removed || r.opts.DeleteData
	given := r.givenSecrets()
	keeps := given != nil && (!forGood || !s.secrets)
	if !s.removed {
		var kept map[string]pki.Pair
		if keeps {
			kept = given.Leaves
		}
		r.revoke(ctx, kept)
	}
	switch {
	case keeps && forGood:
		plan.Warnf(ctx, "%s stays, since no master answers that has the same secrets; delete it yourself if it is not the last copy", state.SecretsFile)
	case keeps:
		plan.Infof(ctx, "%s stays, so that this host can join again, and it gives access to the cluster; --delete-data deletes it", state.SecretsFile)
	}
	if !forGood {
		return nil
	}
	if _, err := os.Stat(r.self.Root.Path(path.Join(state.ConfigDir, role.RecoveryKeyFile))); err == nil {
		plan.Warnf(ctx, "%s stays, since it may be the only key to the backups; move it off this host", path.Join(state.ConfigDir, role.RecoveryKeyFile))
	}
	if text, err := spec.ReadFile(r.self.Root.Path(state.ClusterFile)); err == nil && spec.HasContents(string(text)) {
		plan.Warnf(ctx, "%s stays, with the content of the listed files; delete it if they hold a secret", state.ClusterFile)
	}
	doomed := r.tokenFiles()
	if given != nil && !keeps {
		doomed = append(doomed, state.SecretsFile)
	}
	// A removed host can't ask which backups the masters have, so it takes the user's word.
	asked := s.removed && r.opts.DeleteData
	left, err := backup.Discard(r.self, func(name string) bool { return asked || slices.Contains(s.backups, name) })
	if left > 0 {
		plan.Warnf(ctx, "%d backups stay in %s, since that folder may be shared, or no master is known to have them; they hold the cluster's data", left, r.self.Cluster.Backup.Dir)
	}
	return errors.Join(err, r.remove(doomed...))
}

// givenSecrets returns nil unless the host's secrets file is this cluster's.
func (r reset) givenSecrets() *pki.Secrets {
	text, _ := os.ReadFile(r.self.Root.Path(state.SecretsFile))
	if s, err := pki.ParseSecrets(state.SecretsFile, text); err == nil && s.ClusterID() == r.self.Secrets.ClusterID() {
		return s
	}
	return nil
}

// tokenFiles lists this cluster's tokens in state.ConfigDir.
func (r reset) tokenFiles() (files []string) {
	entries, _ := os.ReadDir(r.self.Root.Path(state.ConfigDir))
	for _, e := range entries {
		if file := path.Join(state.ConfigDir, e.Name()); strings.HasSuffix(file, "token") {
			text, _ := os.ReadFile(r.self.Root.Path(file))
			if token, err := pki.ParseToken(string(text)); err == nil && r.self.Owns(token) {
				files = append(files, file)
			}
		}
	}
	return files
}

// revoke does not fail the reset: a host must be able to leave a cluster that is gone.
func (r reset) revoke(ctx context.Context, kept map[string]pki.Pair) {
	others, report := peers.Others(r.self), state.Holding{Certificates: renewal.Held(r.self), Leaving: true}
	for _, c := range renewal.Issued(r.self.Host.Identity(), "", kept) {
		report.Keep = append(report.Keep, c.Value)
	}
	if cert, err := pki.Certificate(hostfiles.ReadPair(r.self.Root.Path(state.ClientPair)).Cert); err == nil && r.self.Host.EtcdOnly && apiserver.NeedsClientFiles(r.self.Root) {
		// The user's own API server goes on with it.
		report.Keep = append(report.Keep, state.ValueOf(state.EtcdCertificate, cert))
	}
	if len(others) == 0 || len(report.Certificates) == 0 {
		return
	}
	client, err := peers.Dial(r.self, time.Now())
	if err == nil {
		defer client.Close()
		for _, a := range peers.Each(ctx, others, func(ctx context.Context, p peers.Peer) (struct{}, error) {
			return peers.Ask(ctx, client, p, peers.Hold(), report)
		}) {
			// The others learn it from that host.
			if err = a.Err; err == nil {
				return
			}
		}
	}
	plan.Warnf(ctx, "no other host has revoked this host's certificates (%v); that happens when it joins again, or when `bootstrap apply` removes it", err)
}
