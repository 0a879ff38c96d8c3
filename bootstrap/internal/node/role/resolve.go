package role

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// resolve finds the host's spec and secrets, and its place in them. It changes nothing.
func resolve(ctx context.Context, env Env, opts Options) (self state.Self, files seeds, err error) {
	if self, err = env.Root.Self(); errors.Is(err, state.ErrNoRole) {
		self.Host = state.Host{Role: opts.Role, Install: rand.Text()}
	} else if err != nil {
		return self, files, err
	}
	if self.Host.Leaving {
		return self, files, fault.New("this host has left its cluster, and is not fully reset", "run `bootstrap reset --yes` first")
	}
	if h := self.Host; h.Role != opts.Role || opts.ID != 0 && h.ID != 0 && h.ID != opts.ID {
		if h.Incarnation != nil {
			return self, files, fault.Usage(fault.New(fmt.Sprintf("this host is already %s of cluster %s", describe(h), self.Cluster.Name),
				"run the command that it first had, or `bootstrap reset` to give it another role"))
		}
		self = state.Self{Root: env.Root, Host: state.Host{Role: opts.Role, Engine: h.Engine, Install: rand.Text()}}
	}
	if t := opts.Token; t != nil && t.Role != opts.Role {
		return self, files, fault.WithHint(fmt.Errorf("the token is for the role %s, not %s", t.Role, opts.Role),
			"make one on a master: bootstrap token create --role %s", opts.Role)
	}
	switch {
	case opts.Role == spec.Worker:
		if self, err = resolveWorker(ctx, env, opts, self); err == nil && self.Host.Joined {
			warnOfRegistration(ctx, env.Network, self, opts)
			self, _, err = withWorkingEndpoint(ctx, env.Network, self)
		}
	case self.Config.Generation > 0:
		err = compareSeeds(ctx, env, opts, self)
	default:
		self, files, err = seed(ctx, env, opts, self)
	}
	if err == nil {
		self, err = identify(ctx, env, opts, self)
	}
	return self, files, err
}

func describe(h state.Host) string {
	if h.Role == spec.Worker {
		return "a worker"
	}
	return h.Identity().String()
}

// readSeeds reads the user's two files. One that is absent is nil.
func readSeeds(ctx context.Context, env Env, opts Options, load spec.Loader) (*spec.Cluster, *pki.Secrets, error) {
	c, warnings, err := load(env.Root.Path(opts.ClusterFile))
	// Only the default file may be absent.
	if err != nil && (!errors.Is(err, fs.ErrNotExist) || opts.ClusterFile != state.ClusterFile) {
		return nil, nil, fault.Usage(err)
	}
	for _, w := range warnings {
		plan.Warnf(ctx, "%s", w)
	}
	data, err := spec.ReadFile(env.Root.Path(opts.secretsFile()))
	if errors.Is(err, fs.ErrNotExist) && opts.SecretsFile == "" {
		return c, nil, nil
	} else if err != nil {
		return nil, nil, fault.Usage(err)
	}
	s, err := pki.ParseSecrets(opts.secretsFile(), data)
	return c, s, err
}

// compareSeeds tells a member of a formed cluster that its files no longer count.
func compareSeeds(ctx context.Context, env Env, opts Options, self state.Self) error {
	c, s, err := readSeeds(ctx, env, opts, spec.LoadExisting)
	if err != nil {
		return err
	}
	if s != nil && s.ClusterID() != self.Secrets.ClusterID() || opts.Token != nil && !self.Owns(*opts.Token) {
		return fault.New(fmt.Sprintf("this host is %s of cluster %s, and the secrets or the token that it was given are another cluster's", describe(self.Host), self.Cluster.Name),
			"nothing was changed; to move it to the other cluster, run `bootstrap reset` first")
	}
	// An etcd host keeps only a part of the secrets, and its certificates are renewed.
	if s != nil && self.Host.Role == spec.Master {
		if keys := s.Differing(self.Secrets); s.Predates(self.Secrets) {
			plan.Warnf(ctx, "%s is from before `bootstrap certs rotate-ca`, and is ignored; replace it with another master's %s, or delete it", opts.secretsFile(), state.SecretsFile)
		} else if len(keys) > 0 {
			plan.Warnf(ctx, "the cluster has formed, so its stored secrets are used, and these keys of %s are ignored: %s; of the secrets, `bootstrap apply` changes registries and s3",
				opts.secretsFile(), strings.Join(keys, ", "))
		}
	}
	if c != nil {
		c.KeepAdopted(self.Cluster)
		if err := c.KeepVersions(self.Cluster.Versions()); err != nil {
			return err
		}
		if _, err := SeedTexts(env.Root, opts.ClusterFile, c, self.Secrets); err != nil {
			plan.Warnf(ctx, "the cluster has formed, so its stored manifests are used, and not this host's: %v", err)
		}
		warnOfDifferences(ctx, c, self.Cluster)
	}
	return nil
}

func warnOfDifferences(ctx context.Context, ours, theirs *spec.Cluster) {
	if diff := spec.Diff(ours, theirs.AfterCommit()); len(diff) > 0 {
		plan.Warnf(ctx, "the cluster has formed, so its stored configuration is used, and not this host's file (%s); `bootstrap apply` on a master changes it, and where no master can start under it, reset every host", strings.Join(diff, "; "))
	}
}

// seed gets a new host its spec and secrets: given, received or generated.
func seed(ctx context.Context, env Env, opts Options, self state.Self) (_ state.Self, files seeds, err error) {
	c, s, err := readSeeds(ctx, env, opts, spec.Load)
	switch {
	case err != nil:
		return self, files, err
	case opts.Token != nil && (c == nil || s == nil):
		self, err := receive(ctx, env, opts, self, c)
		return self, files, err
	case opts.Token != nil && opts.Token.CAPin != s.Agent.Fingerprint() && !pki.Pinned(s.RetiredAgents().Pins(), opts.Token.CAPin):
		// A rotation has replaced the agents' CA since the secrets were written, and the token is the newer of the two.
		if self, err = receive(ctx, env, opts, self, c); err == nil && self.Secrets.ClusterID() != s.ClusterID() {
			err = fault.Usage(fault.New("the token is of another cluster than "+opts.secretsFile(), "nothing was changed; give only one of them"))
		}
		return self, seeds{outdated: opts.secretsFile() == state.SecretsFile}, err
	case c == nil && (opts.Role != spec.Master || opts.ID > 1 || s != nil):
		return self, files, fault.Usage(fault.WithHint(fmt.Errorf("there is no cluster file at %s", opts.ClusterFile),
			"put the one that `bootstrap init` wrote there, name it with -f, or join with --token"))
	case c == nil:
		if c, err = oneHostCluster(); err != nil {
			return self, files, err
		}
		files.clusterIsOurs = true
	}
	if s != nil {
		err = c.KeepVersions(s.Versions())
	} else if err = c.Begin(); err == nil {
		s, err = files.generate(ctx, env, opts, c)
	}
	if err != nil {
		return self, files, err
	}
	if s, err = SeedTexts(env.Root, opts.ClusterFile, c, s); err != nil {
		return self, files, err
	}
	if s, err = ownPart(ctx, env, opts, c, s); err != nil {
		return self, files, err
	}
	config, err := state.NewConfig(0, c, s)
	if err != nil {
		return self, files, err
	}
	self, err = self.With(config)
	return self, files, err
}

// ownPart checks that s is enough for the role, and drops what an etcd host must not keep.
func ownPart(ctx context.Context, env Env, opts Options, c *spec.Cluster, s *pki.Secrets) (*pki.Secrets, error) {
	switch {
	case opts.Role == spec.Master && !s.Complete():
		return nil, fault.Usage(fault.New(opts.secretsFile()+" lacks keys that a master needs", "use the whole secrets.yaml that `bootstrap init` wrote"))
	case opts.Role == spec.Master:
		return s, nil
	}
	me, _, err := findHost(ctx, env, c, opts.Role, opts.ID)
	if err != nil {
		return nil, err
	}
	if text, _ := spec.ReadFile(env.Root.Path(opts.ClusterFile)); hasOthersTexts(text) {
		plan.Warnf(ctx, "%s holds the texts of other hosts' listed files, which an etcd host does not need: delete it once this command has finished", opts.ClusterFile)
	}
	if s.Complete() {
		plan.Warnf(ctx, "%s holds the CAs' keys, which an etcd host does not need: delete it once this command has finished", opts.secretsFile())
		return peers.Part(c, s, me, time.Now())
	}
	id := pki.Identity{Role: opts.Role, ID: me.ID}
	if cert, err := pki.Certificate(s.Leaves[peers.AgentLeaf].Cert); err != nil || s.Leaves[peers.MemberLeaf].Cert == "" {
		return nil, fault.Usage(fault.New(opts.secretsFile()+" has no certificates for an etcd host", "use the file that `bootstrap render` wrote for "+id.String()+", or --token"))
	} else if owner, _ := pki.IdentityOf(cert); owner != id {
		return nil, fault.Usage(fault.New(fmt.Sprintf("%s is for %s, and this host is %s", opts.secretsFile(), owner, id), "use this host's own file"))
	}
	return s, nil
}

// hasOthersTexts reports whether a cluster file has the content of a listed file that etcd hosts do not get.
func hasOthersTexts(clusterFile []byte) bool {
	c, err := spec.ParsePartial("", clusterFile)
	return err == nil && slices.ContainsFunc(c.Files, func(f spec.File) bool { return f.Content != "" && !f.IsFor(spec.EtcdRole) })
}
