package state

import (
	"errors"
	"io/fs"
	"os"

	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// What only `render` gives a host.
const (
	ProxyUnit  = "bootstrap-proxy.service"
	WorkerUnit = "bootstrap-worker.service"
	// FirstBootDir holds what user data runs, until that has succeeded. Meanwhile the link PerBootLink has
	// cloud-init run it at every boot.
	FirstBootDir = Dir + "/first-boot"
	PerBootLink  = "/var/lib/cloud/scripts/per-boot/bootstrap"
)

// SelfOrRendered is Self, and also knows a master or etcd host that has only its rendered files. Such a
// host has no record: its certificate says who it is, and it has Secrets only if it was shipped them.
func (r Root) SelfOrRendered() (Self, error) {
	self, noRole := r.Self()
	if !errors.Is(noRole, ErrNoRole) {
		return self, noRole
	}
	pair, errPair := os.ReadFile(r.Path(AgentPair))
	cluster, errCluster := spec.ReadFile(r.Path(ClusterFile))
	if err := errors.Join(errPair, errCluster); errors.Is(err, fs.ErrNotExist) {
		return self, noRole
	} else if err != nil {
		return self, err
	}
	cert, err := pki.Certificate(string(pair))
	if err != nil {
		return self, noRole
	}
	identity, err := pki.IdentityOf(cert)
	if err != nil {
		return self, noRole
	}
	self.Host = Host{Role: identity.Role, ID: identity.ID}
	if self.Cluster, _, err = spec.Parse(ClusterFile, cluster); err != nil {
		return self, err
	}
	secrets, err := spec.ReadFile(r.Path(SecretsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return self, nil
	} else if err == nil {
		self.Secrets, err = pki.ParseSecrets(SecretsFile, secrets)
	}
	if err == nil {
		self.Cluster.ReadFiles(self.Secrets.Texts)
	}
	return self, err
}
