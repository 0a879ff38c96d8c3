package role

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"time"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// TokenLifetime is how long a token lasts unless the user says otherwise.
const TokenLifetime = 24 * time.Hour

// RecoveryKeyFile is the name of the file that opens a cluster's backups.
const RecoveryKeyFile = "recovery.key"

// TokenFile is the name of the file that holds a role's first token.
func TokenFile(role spec.Role) string { return string(role) + ".token" }

// seeds is what a host that was not given its files has to write down.
type seeds struct {
	// clusterIsOurs is true where there was no cluster file and no token.
	clusterIsOurs bool
	// outdated says that the secrets file is from before a rotation, and is to be replaced.
	outdated bool
	// extras go beside the secrets, by file name.
	extras map[string]string
}

func (o Options) secretsFile() string {
	if o.SecretsFile != "" {
		return o.SecretsFile
	}
	return path.Join(path.Dir(o.ClusterFile), path.Base(state.SecretsFile))
}

// oneHostCluster is the spec of a host that was given none. Its master has no taint, so it runs pods.
func oneHostCluster() (*spec.Cluster, error) {
	address, err := host.DefaultAddress()
	if err != nil {
		return nil, err
	}
	c, err := spec.ParsePartial("the one-host cluster file",
		[]byte("masters: []\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nnodeRegistration:\n  taints: []\n"))
	if err != nil {
		return nil, err
	}
	c.Masters = []spec.Host{{ID: 1, Address: address.String()}}
	c.SetDefaults()
	c.PickFreeRanges()
	_, err = c.Validate()
	return c, err
}

// generate makes a new cluster's secrets, if this host may.
func (f *seeds) generate(ctx context.Context, env Env, opts Options, c *spec.Cluster) (*pki.Secrets, error) {
	if opts.Role != spec.Master || len(c.Masters) > 1 && !opts.NewCluster {
		return nil, fault.Usage(fault.WithHint(fmt.Errorf("there are no secrets at %s", opts.secretsFile()),
			"put the file that `bootstrap init` wrote there, or join with --token (`bootstrap token create --role %s` on a master); "+
				"for a new cluster, one master can generate them with --new-cluster", opts.Role))
	}
	// No server can match the empty pin, so any agent at all fails this call with ErrOtherCA.
	for _, a := range peers.Each(ctx, peers.All(c), func(ctx context.Context, p peers.Peer) (peers.JoinResponse, error) {
		return env.Network.Join(ctx, "", p.Address, peers.JoinRequest{})
	}) {
		if errors.Is(a.Err, rpc.ErrOtherCA) {
			return nil, fault.New(a.Peer.String()+" already has secrets, so this host must not make new ones",
				"give it the cluster's secrets.yaml, or join with --token (`bootstrap token create --role master` on a master)")
		}
	}
	s, now := new(pki.Secrets), time.Now()
	s.SetVersions(c.Versions())
	recovery, err := s.Fill(c.Name, c.PKI, now)
	if err != nil {
		return nil, err
	}
	f.extras = map[string]string{RecoveryKeyFile: recovery}
	for _, role := range []spec.Role{spec.Master, spec.EtcdRole, spec.Worker} {
		if role == spec.EtcdRole && len(c.Etcd.Hosts) == 0 || role == spec.Master && len(c.Masters) == 1 {
			continue
		}
		token, err := s.NewToken(c, role, TokenLifetime, now)
		if err != nil {
			return nil, err
		}
		s.Tokens, f.extras[TokenFile(role)] = append(s.Tokens, token.TokenInfo), token.Encode()
	}
	return s, nil
}

// writeSeeds puts the cluster file and the secrets where the user did not. The secrets come last: until
// they are written a rerun generates others, so nothing has been promised.
func (r *run) writeSeeds(ctx context.Context) error {
	self, dir := r.current(), path.Dir(r.opts.secretsFile())
	if self.Host.Role == spec.Worker {
		return nil
	}
	if err := WriteExtras(ctx, r.Root, dir, r.seeds.extras); err != nil {
		return err
	}
	file := self.Config.File()
	if err := atomicfile.Create(r.Root.Path(r.opts.ClusterFile), []byte(file), spec.FileMode(file)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if r.seeds.outdated {
		return atomicfile.Write(r.Root.Path(r.opts.secretsFile()), []byte(self.Config.Secrets), 0o600)
	}
	if err := atomicfile.Create(r.Root.Path(r.opts.secretsFile()), []byte(self.Config.Secrets), 0o600); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// WriteExtras puts into dir the tokens and the recovery key that come with new secrets, by file name.
func WriteExtras(ctx context.Context, root state.Root, dir string, extras map[string]string) error {
	for name, text := range extras {
		file := root.Path(path.Join(dir, name))
		if name == RecoveryKeyFile && !atomicfile.Same(file, []byte(text+"\n"), 0o600) {
			// An older key may be all that opens an older cluster's backups.
			if err := os.Rename(file, file+"."+time.Now().UTC().Format("20060102T150405.000Z")); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			plan.Warnf(ctx, "move %s to a safe place off this host: only this key can decrypt the cluster's backups", path.Join(dir, name))
		}
		if err := atomicfile.Write(file, []byte(text+"\n"), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// invite says how the other hosts join, on the master that generated the secrets and until it has joined.
func (r *run) invite(ctx context.Context) error {
	self := r.current()
	if self.Host.Joined || r.opts.Invite == nil || r.seeds.extras == nil && !r.opts.NewCluster {
		return nil
	}
	for _, p := range append(peers.All(self.Cluster), peers.Peer{Role: spec.Worker}) {
		file := path.Join(path.Dir(r.opts.secretsFile()), TokenFile(p.Role))
		if text, err := os.ReadFile(r.Root.Path(file)); err == nil && p.Identity() != self.Host.Identity() {
			token, err := pki.ParseToken(string(text))
			if err != nil {
				return fmt.Errorf("%s: %w", file, err)
			}
			r.opts.Invite(p.Role, p.ID, token.Encode())
		}
	}
	plan.Infof(ctx, "the other hosts' tokens are in %s, and last a day; `bootstrap token create` makes new ones", path.Join(path.Dir(r.opts.secretsFile()), "*.token"))
	return nil
}
