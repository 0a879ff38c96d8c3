package bootstrap

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster/health"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/node/doctor"
	"example.com/bootstrap/bootstrap/internal/node/role"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// StatusResult is a cluster as this host sees it.
type StatusResult = health.Status

// StatusHost is one master or etcd host of a StatusResult.
type StatusHost = health.Host

// StatusNode is one Kubernetes node of a StatusResult.
type StatusNode = health.Node

// Status asks the cluster's agents, etcd members and API servers.
func Status(ctx context.Context) (*StatusResult, error) {
	env := role.Local()
	defer env.Engines.Close()
	self, err := env.Root.Self()
	if err != nil {
		return nil, err
	}
	return doctor.Look(ctx, env, self)
}

// RollCall returns only the names and addresses of a StatusResult. It has none on a worker or a host without a role.
func RollCall(ctx context.Context) *StatusResult {
	self, err := state.Local.Self()
	if err != nil || self.Host.Role == spec.Worker {
		return new(StatusResult)
	}
	return health.RollCall(ctx, self)
}

// DoctorOptions are the flags of `doctor`.
type DoctorOptions struct {
	// ClusterFile says what a host without a role is meant to become.
	ClusterFile string
	// Report is where to write an archive of logs and state, or "".
	Report string
	// Benchmark runs the hardened profile's checks under any profile, and makes an error of each that fails.
	Benchmark bool
}

// Benchmark names the document whose numbers the checks in a DoctorResult have.
const Benchmark = spec.Benchmark

// DoctorResult is every fault of this host, each with its fix.
type DoctorResult = doctor.Diagnosis

// Doctor examines this host and its way to its peers.
func Doctor(ctx context.Context, o DoctorOptions) (*DoctorResult, error) {
	env := role.Local()
	defer env.Engines.Close()
	asking, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	self, err := role.Recall(asking, env, role.Options{ClusterFile: o.ClusterFile})
	hasRole := err == nil
	if err != nil && len(role.DamagedRecords(env.Root)) > 0 {
		return doctor.WithoutRecords(ctx, env, err), nil
	} else if errors.Is(err, state.ErrNoRole) {
		self, err = candidate(ctx, env, o.ClusterFile)
	}
	if err != nil {
		return nil, err
	}
	if o.Benchmark && !hasRole {
		return nil, fault.Usage(fault.New("--benchmark checks what runs, and this host has no role yet", "run this host's bootstrap command first, or leave out --benchmark"))
	}
	diagnosis := doctor.Diagnose(ctx, env, self, hasRole)
	if o.Benchmark || hasRole && self.Cluster.Hardened() {
		diagnosis.AddBenchmark(ctx, env, self, o.Benchmark)
	}
	if o.Report != "" {
		err = doctor.WriteReport(ctx, env, self, diagnosis, o.Report)
	}
	return diagnosis, err
}

// candidate is this host as the cluster file declares it, or else as a worker.
func candidate(ctx context.Context, env role.Env, clusterFile string) (self state.Self, err error) {
	self = state.Self{Root: env.Root, Host: state.Host{Role: spec.Worker}}
	if self.Cluster, err = loadCluster(ctx, clusterFile); errors.Is(err, fs.ErrNotExist) && clusterFile == state.ClusterFile {
		self.Cluster = new(spec.Cluster)
		self.Cluster.SetDefaults()
	} else if err != nil {
		return self, err
	}
	if err := keepVersions(env.Root, self.Cluster, clusterFile, ""); err != nil {
		return self, err
	}
	for _, r := range []spec.Role{spec.Master, spec.EtcdRole} {
		for _, h := range self.Cluster.Hosts(r) {
			if address, ok := env.Machine.IsLocal(ctx, h.Address); ok {
				self.Host = state.Host{Role: r, ID: h.ID, Address: address}
				return self, nil
			}
		}
	}
	self.Host.Address, err = host.DefaultAddress()
	return self, err
}
