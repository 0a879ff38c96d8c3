package state

import (
	"cmp"
	"errors"
	"io/fs"
	"net/netip"
	"os"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// Host is what a host remembers about itself. Only the holder of the host's lock writes it.
type Host struct {
	// Role is empty on a host that no role command has changed.
	Role spec.Role `json:"role"`
	// ID is 0 on a worker.
	ID      int        `json:"id,omitempty"`
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	// Pool is the pool that a worker has joined, and PoolTaints are those of its taints that the kubelet's flags have.
	Pool       string   `json:"pool,omitempty"`
	PoolTaints []string `json:"poolTaints,omitempty"`
	// Incarnation is nil until the host belongs to one.
	Incarnation *Incarnation `json:"incarnation,omitempty"`
	// Install is random, and tells this host from the one that had its id and address before a reset or a rebuild.
	Install string `json:"install,omitempty"`
	// Engine is the one that was chosen at first, so that installing Docker later moves nothing.
	Engine string `json:"engine"`
	// Joined is set once kubeadm has finished on this host.
	Joined bool `json:"joined,omitempty"`
	// KeepsName is set where the endpoint's name did not resolve and so lives in /etc/hosts.
	KeepsName bool `json:"keepsName,omitempty"`
	// Leaving is set once a reset has taken the host out of its cluster, and has only local work left.
	Leaving bool `json:"leaving,omitempty"`
	// CheckOnly is set where the user prepares the host, so that no boot changes it either.
	CheckOnly bool `json:"checkOnly,omitempty"`
	// ChecksKubelets is set on a master whose API server is to check the kubelets' certificates.
	ChecksKubelets bool `json:"checksKubelets,omitempty"`
	// Adoption is nil unless the host's member was built by hand.
	Adoption *Adoption `json:"adoption,omitempty"`
	// DataDir is where the member's data is. It is set from the first change of etcd.dataDir, which members follow in turn.
	DataDir string `json:"dataDir,omitempty"`
	// EtcdOnly is set on an adopted master until `master` makes it a node. It runs no container of ours.
	EtcdOnly bool `json:"etcdOnly,omitempty"`
	// CopiedEtcd is set where `adopt` made the etcd in BinDir, so that undoing it may remove that file.
	CopiedEtcd bool `json:"copiedEtcd,omitempty"`
	// SANs are the names that `tls migrate` has added to the member's certificate: the user's, and the
	// addresses from which the other members see this host call.
	SANs []string `json:"sans,omitempty"`
}

// Identity is how a master or etcd host is known to the agents.
func (h Host) Identity() pki.Identity { return pki.Identity{Role: h.Role, ID: h.ID} }

// Host reads the host's record.
func (r Root) Host() (Host, error) { return load[Host](r.Path(HostFile)) }

// SaveHost replaces the host's record.
func (r Root) SaveHost(h Host) error { return saveTwice(r, HostFile, h) }

// Config is the cluster's own spec and secrets, as far as this host may hold them.
type Config struct {
	// Generation is 0 until the cluster has formed. From then on a host's files only seed it.
	Generation int64  `json:"generation"`
	Cluster    string `json:"cluster"`
	// Secrets is empty on a worker, and holds no CA key on an etcd host.
	Secrets string `json:"secrets,omitempty"`
	// A worker has these in their place: the Kubernetes CA as PEM, and the agents' CA's fingerprint.
	// NodeTrust describes them, and the next three.
	KubernetesCA string `json:"kubernetesCA,omitempty"`
	AgentCA      string `json:"agentCA,omitempty"`
	ClusterID    string `json:"clusterID,omitempty"`
	RetiredCAs   string `json:"retiredCAs,omitempty"`
	Switch       string `json:"switch,omitempty"`
	// Logins is a worker's copy of the registries' credentials, as JSON.
	Logins string `json:"logins,omitempty"`
}

// NewConfig encodes a spec and its secrets, which may be nil.
func NewConfig(generation int64, c *spec.Cluster, s *pki.Secrets) (Config, error) {
	cluster, err := c.Marshal()
	var secrets []byte
	if err == nil && s != nil {
		secrets, err = s.Marshal()
	}
	return Config{Generation: generation, Cluster: string(cluster), Secrets: string(secrets)}, err
}

// Open decodes the spec and the secrets, which are nil on a worker. The listed files have the contents that the secrets hold.
func (c Config) Open() (*spec.Cluster, *pki.Secrets, error) {
	cluster, _, err := spec.Parse("the cluster's stored configuration", []byte(c.Cluster))
	if err != nil || c.Secrets == "" {
		return cluster, nil, err
	}
	secrets, err := pki.ParseSecrets("the cluster's stored secrets", []byte(c.Secrets))
	if err == nil {
		cluster.ReadFiles(secrets.Texts)
	}
	return cluster, secrets, err
}

// File returns the configuration as a user's cluster file, which has none of the keys that only `apply` sets.
// A master's has the contents of the listed files.
func (c Config) File() string { return c.resolved((*spec.Cluster).AfterCommit) }

// CommittedFile is File with the version of Kubernetes that has written etcd's data, or that a trial emulates.
func (c Config) CommittedFile() string { return c.resolved((*spec.Cluster).WithoutTrial) }

func (c Config) resolved(endTrial func(*spec.Cluster) *spec.Cluster) string {
	cluster, _, err := Config{Cluster: c.Cluster}.Open()
	if err != nil || !cluster.Kubernetes.OnTrial() && !cluster.Kubernetes.MovesEndpoint() && len(cluster.Files) == 0 {
		return c.Cluster
	}
	// An etcd host could not make the digests again.
	if whole, secrets, err := c.Open(); err == nil && secrets != nil && secrets.Complete() {
		cluster = whole.WithContents()
	}
	cluster.Kubernetes.InterimSANs = nil
	text, _ := endTrial(cluster).Marshal() // It has been written before, with one key more.
	return string(text)
}

// Config reads the host's copy of the cluster's spec and secrets.
func (r Root) Config() (Config, error) { return load[Config](r.Path(ConfigFile)) }

// SaveConfig replaces that copy.
func (r Root) SaveConfig(c Config) error { return saveTwice(r, ConfigFile, c) }

// Self is a host that has a role, with its cluster's spec and secrets.
type Self struct {
	Root   Root
	Host   Host
	Config Config
	// Cluster and Secrets are Config, decoded. The directory that the member's data is in now stands in etcd.dataDir,
	// and the kubelet settings of a worker's pool in the KubeletConfiguration.
	Cluster *spec.Cluster
	Secrets *pki.Secrets
}

// With returns s under another spec and secrets.
func (s Self) With(config Config) (_ Self, err error) {
	s.Config = config
	if s.Cluster, s.Secrets, err = config.Open(); err == nil && s.Host.Adoption != nil {
		s.Cluster.Etcd.DataDir = s.Host.Adoption.DataDir
	} else if err == nil {
		s.Cluster.Etcd.DataDir = cmp.Or(s.Host.DataDir, s.Cluster.Etcd.DataDir)
		s.Cluster = s.Cluster.InPool(s.Host.Pool)
	}
	return s, err
}

// KubernetesCA is the bundle that API servers are checked against.
func (s Self) KubernetesCA() []byte {
	if s.Secrets == nil {
		return []byte(s.Config.KubernetesCA)
	}
	return s.Secrets.Kubernetes.Bundle()
}

// ErrNoRole is the error of Self on a host that no role command has changed.
var ErrNoRole = errors.New("this host is in no cluster")

// Self reads the host's record and its copy of the spec and secrets.
func (r Root) Self() (Self, error) {
	s := Self{Root: r}
	config, err := r.Config()
	if err != nil {
		return s, err
	}
	if s.Host, err = r.Host(); err != nil {
		return s, err
	}
	if s.Host.Role == "" || config.Cluster == "" {
		return s, fault.WithHint(ErrNoRole, "run this on a master, or run `bootstrap master`, `etcd` or `worker` here first")
	}
	return s.With(config)
}

// Member returns this host as an etcd member, if it is declared as one.
func (s Self) Member() (spec.Host, bool) {
	if s.Cluster.Etcd.External != nil || s.Host.Role != MemberRole(s.Cluster) {
		return spec.Host{}, false
	}
	return s.Cluster.Host(s.Host.Role, s.Host.ID)
}

// MemberRole is the role of the hosts that run c's etcd.
func MemberRole(c *spec.Cluster) spec.Role {
	if len(c.Etcd.Hosts) > 0 {
		return spec.EtcdRole
	}
	return spec.Master
}

// Forget removes the records of the host's role. The token ledger stays: revocations only accumulate.
func (r Root) Forget() error {
	for _, path := range []string{FollowingFile, noticeFile, CopyOf(ConfigFile), CopyOf(HostFile), ConfigFile, HostFile} {
		if err := os.Remove(r.Path(path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
