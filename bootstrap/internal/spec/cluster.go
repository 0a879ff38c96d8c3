// Package spec is the cluster file: its types, its defaults, and the reading and checking of it.
package spec

import (
	"time"

	"go.yaml.in/yaml/v3"
)

// APIVersion is the cluster file's format.
const APIVersion = "bootstrap/v1"

// Ports that every cluster uses. They are part of the contract between releases.
const (
	EtcdClientPort = 2379
	EtcdPeerPort   = 2380
	APIServerPort  = 6443
	ProxyPort      = 7445
	AgentPort      = 7446
)

// Cluster is a cluster file. One that Parse returned has its defaults filled in.
type Cluster struct {
	APIVersion string     `yaml:"apiVersion,omitempty"`
	Name       string     `yaml:"name,omitempty"`
	Masters    []Host     `yaml:"masters,omitempty"`
	Etcd       Etcd       `yaml:"etcd,omitempty"`
	Kubernetes Kubernetes `yaml:"kubernetes,omitempty"`
	Network    Network    `yaml:"network,omitempty"`
	PKI        PKI        `yaml:"pki,omitempty"`
	// Image is the bootstrap image that the agent, the proxy, the overlay and kubeadm run in.
	Image string `yaml:"image,omitempty"`
	// Registries is keyed by the registry's host, as image names spell it.
	Registries   map[string]Registry `yaml:"registries,omitempty"`
	BinaryMirror string              `yaml:"binaryMirror,omitempty"`
	Bundle       Bundle              `yaml:"bundle,omitempty"`
	Backup       Backup              `yaml:"backup,omitempty"`
	Metrics      Metrics             `yaml:"metrics,omitempty"`
	Rollout      Rollout             `yaml:"rollout,omitempty"`
	Files        []File              `yaml:"files,omitempty"`
	Addons       []Addon             `yaml:"addons,omitempty"`
	// Pools is keyed by the name that `worker --pool` takes.
	Pools map[string]Pool `yaml:"pools,omitempty"`
	// Kubeadm holds the documents that follow the first.
	Kubeadm []Document `yaml:"-"`

	// These are set by Parse for each of the Versions that the file leaves out.
	unnamedKubernetes, unnamedEtcd, unnamedProfile bool
	// ofPool is set while one pool's kubelet settings are checked. The rules that they can't affect are then left out.
	ofPool bool
	// judge is set by Load. It holds a cluster to the file's rules again, with the file's lines.
	judge func(*Cluster) error
	// locate is set with it, and gives problems the file's name and lines.
	locate func(Problems) Problems
}

// Host is a declared master or etcd host.
type Host struct {
	ID int `yaml:"id"`
	// Address is an IP address without brackets, or a DNS name.
	Address string `yaml:"address"`
	// Name is the node's name. Empty means the host's own, lower-cased.
	Name string `yaml:"name,omitempty"`
	// Member is set for a host whose etcd member was adopted.
	Member Member `yaml:"member,omitempty"`
}

// EtcdRun says what runs an etcd member.
type EtcdRun string

// The ways to run a member.
const (
	RunContainer EtcdRun = "container"
	RunSystemd   EtcdRun = "systemd"
)

// Etcd describes the cluster's etcd.
type Etcd struct {
	Hosts     []Host   `yaml:"hosts,omitempty"`
	Version   Version  `yaml:"version,omitempty"`
	Run       EtcdRun  `yaml:"run,omitempty"`
	DataDir   string   `yaml:"dataDir,omitempty"`
	ExtraSANs []string `yaml:"extraSANs,omitempty"`
	// ExtraArgs are etcd's flags, named without their dashes.
	ExtraArgs map[string]string `yaml:"extraArgs,omitempty"`
	// Image overrides the image that imageRepository and Version give.
	Image    string        `yaml:"image,omitempty"`
	External *ExternalEtcd `yaml:"external,omitempty"`
	// Only marks an adopted cluster that has no Kubernetes of ours yet. Its etcd may be of any version.
	Only bool `yaml:"only,omitempty"`
}

// ExternalEtcd is an etcd that someone else runs. The files are on every master.
type ExternalEtcd struct {
	Endpoints []string `yaml:"endpoints"`
	CAFile    string   `yaml:"caFile"`
	CertFile  string   `yaml:"certFile"`
	KeyFile   string   `yaml:"keyFile"`
}

// Kubernetes describes the control plane.
type Kubernetes struct {
	Version         Version  `yaml:"version,omitempty"`
	Endpoint        string   `yaml:"endpoint,omitempty"`
	ExtraSANs       []string `yaml:"extraSANs,omitempty"`
	ImageRepository string   `yaml:"imageRepository,omitempty"`
	// VIP is an IP address without brackets, which one healthy master holds.
	VIP     string  `yaml:"vip,omitempty"`
	Profile Profile `yaml:"profile,omitempty"`
	// PodSubnet and ServiceSubnet hold one range, or one of each family with a comma between.
	PodSubnet     string `yaml:"podSubnet,omitempty"`
	ServiceSubnet string `yaml:"serviceSubnet,omitempty"`
	DNSDomain     string `yaml:"dnsDomain,omitempty"`
	// PlainSecrets keeps a control plane that was taken over from encrypting Secrets, which those of its
	// API servers that kubeadm set up could not read.
	PlainSecrets bool `yaml:"plainSecrets,omitempty"`
	// TrialOf is the version before an upgrade that is not committed yet. No user's file has it.
	TrialOf Version `yaml:"trialOf,omitempty"`
	// InterimSANs are the old and the new names of the API while the endpoint changes. No user's file has them.
	InterimSANs []string `yaml:"interimSANs,omitempty"`
}

// Plugin names a pod network.
type Plugin string

// The pod networks. Custom is a manifest of the user's own.
const (
	Flannel Plugin = "flannel"
	Calico  Plugin = "calico"
	Custom  Plugin = "custom"
	None    Plugin = "none"
)

// Network describes the pod network.
type Network struct {
	Plugin Plugin `yaml:"plugin,omitempty"`
	// Manifest is a path or a URL.
	Manifest string `yaml:"manifest,omitempty"`
	// PodsOpenTo lists the addresses and ranges outside the cluster that may connect to those of pods and Services.
	PodsOpenTo      []string        `yaml:"podsOpenTo,omitempty"`
	MetadataService MetadataService `yaml:"metadataService,omitempty"`
}

// PKI shapes the certificates that are issued.
type PKI struct {
	// Algorithm is "ecdsa" or "rsa".
	Algorithm    string        `yaml:"algorithm,omitempty"`
	Size         int           `yaml:"size,omitempty"`
	Subject      Subject       `yaml:"subject,omitempty"`
	CALifetime   time.Duration `yaml:"caLifetime,omitempty"`
	LeafLifetime time.Duration `yaml:"leafLifetime,omitempty"`
}

// Subject is the part of a certificate's name that the user chooses.
type Subject struct {
	Country            string `yaml:"country,omitempty"`
	State              string `yaml:"state,omitempty"`
	Locality           string `yaml:"locality,omitempty"`
	Organization       string `yaml:"organization,omitempty"`
	OrganizationalUnit string `yaml:"organizationalUnit,omitempty"`
}

// Registry says how to reach one image registry. Its credentials are in the secrets file.
type Registry struct {
	// Mirrors are URLs, tried in order before the registry itself.
	Mirrors []string `yaml:"mirrors,omitempty"`
	// CA is PEM text, trusted for the registry and its mirrors.
	CA string `yaml:"ca,omitempty"`
}

// Bundle says where hosts find their bundle, and what a new one holds besides the cluster's own images.
type Bundle struct {
	// Source is a path or a URL.
	Source      string   `yaml:"source,omitempty"`
	SHA256      string   `yaml:"sha256,omitempty"`
	ExtraImages []string `yaml:"extraImages,omitempty"`
}

// Document is one of kubeadm's own documents, to be merged over the generated one of its kind.
type Document struct {
	Kind string
	// Node is the document's mapping, with aliases resolved.
	Node *yaml.Node
}
