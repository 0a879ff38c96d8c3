package backup

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.yaml.in/yaml/v3"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Contents is what a verified snapshot holds.
type Contents struct {
	snapshot.Info
	// Encrypted counts the objects that an API server encrypted.
	Encrypted int `json:"encrypted"`
	// Record is nil in the snapshot of an etcd that no master of ours has registered in.
	Record *cluster.Record `json:"-"`
	// HasKubernetes says that an API server has written to it, and HasRoster that it was set up to the end by us.
	HasKubernetes bool `json:"kubernetes"`
	HasRoster     bool `json:"-"`
	// Unconfirmed says that it is one member's data, which was not compared with the others'.
	Unconfirmed bool `json:"unconfirmed,omitempty"`

	// authorities holds the ConfigMaps in which Kubernetes keeps its CA.
	authorities [][]byte
	unreadable  int
	// example is one of those, with the key that it asks for.
	example string
}

// Examine is Read, and then a trial restore in the folder scratch.
func Examine(ctx context.Context, o Opened, scratch string, keys Keys) (Contents, error) {
	c, err := Read(ctx, o, keys)
	if err != nil {
		return c, err
	}
	if err := snapshot.Rehearse(ctx, o.Path, scratch, c.Info); err != nil {
		return c, fmt.Errorf("%s: %w", o.Name, err)
	}
	return c, nil
}

// Read checks all of a snapshot, and tries the keys on all that is encrypted.
func Read(ctx context.Context, o Opened, keys Keys) (c Contents, err error) {
	const configMaps = "/registry/configmaps/"
	c.Info, err = snapshot.Inspect(ctx, o.Path, func(kv *mvccpb.KeyValue) {
		key, value := string(kv.Key), kv.Value
		switch key {
		case cluster.RecordKey:
			// One that can't be read counts as none.
			if record, err := state.Decode[cluster.Record](key, value); err == nil {
				c.Record = &record
			}
		case configMaps + roster.Namespace + "/" + roster.Name:
			c.HasRoster = !roster.IsPending(value)
		case configMaps + "kube-system/kube-root-ca.crt", configMaps + "kube-system/extension-apiserver-authentication":
			c.authorities = append(c.authorities, bytes.Clone(value))
		}
		c.HasKubernetes = c.HasKubernetes || strings.HasPrefix(key, "/registry/") || strings.HasSuffix(key, "/namespaces/kube-system")
		// The form is k8s:enc:PROVIDER:VERSION:NAME:DATA.
		if parts := bytes.SplitN(value, []byte(":"), 6); bytes.HasPrefix(value, []byte("k8s:enc:")) && len(parts) == 6 {
			provider, name := string(parts[2]), string(parts[4])
			if c.Encrypted++; !slices.ContainsFunc(keys, func(k Key) bool { return k.provider == provider && k.name == name && k.opens(key, parts[5]) }) {
				c.unreadable, c.example = c.unreadable+1, fmt.Sprintf("%q, under the %.20q key %.64q", key, provider, name)
			}
		}
	})
	named, _ := parse(o.Name, "", 0)
	switch {
	case err != nil:
	case o.Manifest != nil && o.Manifest.Digest != c.Digest:
		err = fault.New("the manifest beside it is another snapshot's", "move that "+manifestSuffix+" file away")
	case o.Place != "" && named.Revision != c.Revision:
		err = misnamed(fmt.Sprint("the data of revision ", c.Revision))
	}
	if err != nil {
		return c, fmt.Errorf("%s: %w", o.Name, err)
	}
	if o.Manifest != nil && o.Manifest.Name != "" {
		named, _ = parse(o.Manifest.Name, "", 0)
	}
	if c.Unconfirmed = named.Unconfirmed(); c.Unconfirmed {
		plan.Warnf(ctx, "%s is unconfirmed: it is one member's data, which was not compared with the other members'", o.Name)
	}
	return c, nil
}

// Readable returns nil if the keys opened everything.
func (c Contents) Readable() error {
	if c.unreadable == 0 {
		return nil
	}
	return fault.New(fmt.Sprintf("%d of the snapshot's %d encrypted Secrets can't be decrypted with this cluster's keys, such as %s", c.unreadable, c.Encrypted, c.example),
		"it needs the encryptionKeys of the cluster that it was taken from; `bootstrap snapshot unpack` takes that secrets.yaml out of a backup")
}

// OtherCA reports whether the snapshot is of a Kubernetes cluster that knows no CA which this one has or had.
func (c Contents) OtherCA(s *pki.Secrets) bool {
	holds := func(text string) bool {
		return slices.ContainsFunc(c.authorities, func(data []byte) bool { return bytes.Contains(data, []byte(strings.TrimSpace(text))) })
	}
	return holds("BEGIN CERTIFICATE") && !slices.ContainsFunc(generations(s), func(k pki.Keys) bool { return k.Kubernetes.Cert != "" && holds(k.Kubernetes.Cert) })
}

// generations returns the keys that s has or had.
func generations(s *pki.Secrets) []pki.Keys {
	return append([]pki.Keys{s.Keys(pki.AllParts()...), s.Rotation.Old, s.Rotation.New}, s.Retired...)
}

// Key is one that an API server decrypts with.
type Key struct {
	provider, name string
	secret         []byte
}

// Keys are all of them.
type Keys []Key

// KeysIn returns the keys of a secrets file. The retired ones count, since a restore encrypts their Secrets again.
func KeysIn(s *pki.Secrets) Keys { return Keys(nil).withAll(generations(s)) }

func (keys Keys) withAll(sets []pki.Keys) Keys {
	for _, set := range sets {
		for _, k := range set.EncryptionKeys {
			keys = keys.with("secretbox", k)
		}
	}
	return keys
}

func (keys Keys) with(provider string, k pki.EncryptionKey) Keys {
	secret, _ := base64.StdEncoding.DecodeString(k.Secret) // A bad one opens nothing.
	return append(keys, Key{provider, k.Name, secret})
}

// KeysOf returns the keys that this host's API server has, or will have once it is set up, and the retired ones.
// The server of an adopted cluster may name another file than ours.
func KeysOf(self state.Self) (keys Keys, err error) {
	server, _, err := kubeadm.ReadManifest(self.Root, kubeadm.APIServerManifest)
	if server == nil {
		return KeysIn(self.Secrets), err
	}
	path := kubeadm.PodFlag(server, "encryption-provider-config")
	if keys = keys.withAll(self.Secrets.Retired); path == "" {
		return keys, nil
	}
	data, err := os.ReadFile(self.Root.Path(path))
	if err != nil {
		return nil, fmt.Errorf("read the API server's encryption keys: %w", err)
	}
	var config struct {
		Resources []struct {
			Providers []map[string]struct {
				Name string
				Keys []pki.EncryptionKey
			}
		}
	}
	if yaml.Unmarshal(data, &config) != nil {
		return nil, fault.New(path+" is not an EncryptionConfiguration", "fix it: the API server can't start with it either")
	}
	for _, resource := range config.Resources {
		for _, entry := range resource.Providers {
			for provider, p := range entry {
				if provider == "kms" {
					keys = append(keys, Key{provider: provider, name: p.Name})
				}
				for _, k := range p.Keys {
					keys = keys.with(provider, k)
				}
			}
		}
	}
	return keys, nil
}
