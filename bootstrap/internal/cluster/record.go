package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Our keys in etcd.
const (
	RecordKey = "/bootstrap/cluster"
	ledgerKey = "/bootstrap/tokens"
	// InitLease is held by the master that runs kubeadm's cluster-wide phases.
	InitLease = "/bootstrap/leases/init"
)

// maxLedger is below the 1.5 MiB that etcd takes in one request. The masters keep what does not fit.
const maxLedger = 1400 << 10

// Record says in etcd which cluster it belongs to. It shows none of the secrets, since etcd hosts can read it.
type Record struct {
	Incarnation *state.Incarnation `json:"incarnation"`
	Generation  int64              `json:"generation"`
	Cluster     string             `json:"cluster"`
	// Secrets holds a digest of each part of the secrets.
	Secrets map[string]string `json:"secrets"`
	// Rotation names the new keys of a rotation that is under way. Secrets does not show one once those keys sign.
	Rotation map[pki.Part]string `json:"rotation,omitempty"`
	// Files holds the listed files' part of the secrets, encrypted with a key that only masters have.
	Files []byte `json:"files,omitempty"`
	// Seal is a master's signature of Generation and Cluster.
	Seal []byte `json:"seal,omitempty"`
}

// ReadRecord returns nil where no master has registered yet.
func ReadRecord(ctx context.Context, c *etcd.Client) (*Record, error) {
	data, _, err := c.Read(ctx, RecordKey)
	if err != nil || data == nil {
		return nil, err
	}
	record, err := state.Decode[Record]("etcd's key "+RecordKey, data)
	return &record, plan.Permanent(err)
}

// Register returns etcd's record, and writes it first if this master is the first to come. inc is nil
// for an etcd that someone else formed.
func Register(ctx context.Context, c *etcd.Client, self state.Self, inc *state.Incarnation) (*Record, error) {
	if err := checkKubernetesCA(ctx, c, self); err != nil {
		return nil, err
	}
	if err := Succeed(ctx, c, self, inc); err != nil {
		return nil, err
	}
	if err := reseal(ctx, c, self); err != nil {
		return nil, err
	}
	if record, err := ReadRecord(ctx, c); err != nil || record != nil {
		return record, err
	}
	if self.Host.Joined {
		return nil, plan.Permanent(fault.New("etcd holds nothing of the cluster that this master belongs to",
			"restore etcd from a snapshot, or run `bootstrap reset --force --yes` on every host to start again"))
	}
	if inc == nil {
		inc = &state.Incarnation{ID: strings.ToLower(rand.Text())}
	}
	record := Record{Incarnation: inc, Generation: max(self.Config.Generation, 1), Cluster: self.Config.Cluster}
	record.SetKeys(self.Secrets)
	if err := record.Sign(self.Secrets); err != nil {
		return nil, err
	}
	data, err := state.Encode(record)
	if err != nil {
		return nil, err
	}
	if won, err := c.Swap(ctx, RecordKey, 0, data); err != nil || won {
		return &record, err
	}
	return Register(ctx, c, self, inc)
}

// checkKubernetesCA looks in the two ConfigMaps in which Kubernetes keeps its CA as plain text.
func checkKubernetesCA(ctx context.Context, c *etcd.Client, self state.Self) error {
	ours := bytes.TrimSpace([]byte(self.Secrets.Kubernetes.Cert))
	var foreign bool
	for _, name := range []string{"kube-root-ca.crt", "extension-apiserver-authentication"} {
		data, _, err := c.Read(ctx, "/registry/configmaps/kube-system/"+name)
		if err != nil || bytes.Contains(data, ours) {
			return err
		}
		foreign = foreign || bytes.Contains(data, []byte("BEGIN CERTIFICATE"))
	}
	if foreign {
		return plan.Permanent(fault.WithHint(errors.New("this etcd already holds a Kubernetes cluster, whose CA is not the one in this host's secrets"),
			"use that cluster's secrets (`bootstrap init --pki DIR` takes its CAs), or an empty etcd"))
	}
	return nil
}

// ReadLedger returns etcd's copy of the ledger, and the revision of its key.
func ReadLedger(ctx context.Context, c *etcd.Client) (stored state.Ledger, revision int64, err error) {
	data, revision, err := c.Read(ctx, ledgerKey)
	if err == nil && data != nil {
		stored, err = state.Decode[state.Ledger]("etcd's key "+ledgerKey, data)
	}
	return stored, revision, err
}

// ShareLedger merges the host's ledger with etcd's copy, both ways, so that a revocation outlives
// the loss of every master.
func ShareLedger(ctx context.Context, c *etcd.Client, root state.Root) error {
	stored, revision, err := ReadLedger(ctx, c)
	if err != nil {
		return err
	}
	merged, err := root.MergeLedger(stored)
	if err == nil {
		merged, err = merged.Within(maxLedger)
	}
	if err != nil {
		return err
	}
	next, err := state.Encode(merged)
	if err != nil || merged.Same(stored) {
		return err
	}
	if won, err := c.Swap(ctx, ledgerKey, revision, next); err != nil {
		return fmt.Errorf("save the list of tokens and revocations: %w", err)
	} else if !won {
		return ShareLedger(ctx, c, root)
	}
	return nil
}
