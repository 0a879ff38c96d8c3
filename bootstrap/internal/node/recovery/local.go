package recovery

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster/restore"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/node/apiserver"
	"example.com/bootstrap/bootstrap/internal/node/controlplane"
	"example.com/bootstrap/bootstrap/internal/node/member"
	"example.com/bootstrap/bootstrap/internal/node/role"
	"example.com/bootstrap/bootstrap/internal/node/workload"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

const (
	kubelet = "kubelet.service"
	// etcdGrace lets a member that takes no more requests write its database, which it does every 100 ms. After that it
	// only waits: 1 s for its clients to hang up, and as the leader 7 s for a successor, although the others stop too.
	etcdGrace = 400 * time.Millisecond
)

// place stops the member, moves its data aside, and puts what it has staged in its place. Until release, the
// marker keeps everybody from starting it.
func place(ctx context.Context, self state.Self, inc *state.Incarnation) error {
	if _, isMember := self.Member(); !isMember {
		return nil
	}
	if err := member.CheckDisk(self); err != nil {
		return err
	}
	disk, err := member.ReadDisk(self)
	if err != nil {
		return err
	}
	marker := disk.Marker
	if marker.Incarnation.Name() != inc.ID {
		if marker, err = vacate(ctx, self, marker, inc); err != nil {
			return err
		}
	}
	if !marker.Held || !isStaged(self, inc.ID) {
		return nil
	}
	plan.Infof(ctx, "putting the restored data in place")
	if err := os.Rename(filepath.Join(stagedDir(self, inc.ID), etcd.MemberDir), filepath.Join(dataDir(self), etcd.MemberDir)); err != nil {
		return err
	}
	return atomicfile.SyncDir(dataDir(self))
}

func vacate(ctx context.Context, self state.Self, marker state.Marker, inc *state.Incarnation) (state.Marker, error) {
	marker.Cluster, marker.Member, marker.Held = self.Secrets.ClusterID(), self.Host.ID, true
	if err := state.SaveMarker(dataDir(self), marker); err != nil {
		return marker, err
	}
	engines := new(workload.Engines)
	defer engines.Close()
	runner, err := workload.Open(ctx, self, engines, workload.Etcd)
	if err != nil {
		return marker, err
	}
	plan.Infof(ctx, "stopping etcd")
	// The data of a member that was left out may hold lost writes, so that one stops in its own time.
	var process *host.Process
	if inc.HasFounder(self.Host.ID) {
		// Without its process, it does too.
		process, _, _ = workload.EtcdProcess(ctx, self)
	}
	if err := process.KillIfSlow(ctx, etcdGrace, runner.Stop); err != nil {
		return marker, err
	}
	if err := setAside(ctx, self, marker, inc); err != nil {
		return marker, err
	}
	marker.Incarnation, marker.Nonce, marker.Permit, marker.Loss = inc, rand.Text(), nil, nil
	for _, f := range inc.Founders {
		if f.ID == self.Host.ID && isStaged(self, inc.ID) {
			marker.Nonce = f.Nonce
		}
	}
	return marker, state.SaveMarker(dataDir(self), marker)
}

// controlPlane returns this host's API server, or nil if it has none that keeps its data in the cluster's etcd.
func controlPlane(ctx context.Context, self state.Self) (*apiserver.Server, error) {
	server, err := apiserver.Read(self.Root)
	if server == nil || (self.Host.EtcdOnly || self.Host.Role != spec.Master) && !server.Uses(ctx, self) {
		return nil, err
	}
	return server, nil
}

// halt stops the control plane, whose caches hold a future that is about to be undone. Other pods run on.
func halt(ctx context.Context, self state.Self) error {
	server, err := controlPlane(ctx, self)
	if server == nil {
		return err
	}
	plan.Infof(ctx, "stopping the control plane")
	machine := host.New()
	if err := errors.Join(machine.Stop(ctx, kubelet), machine.KillSystemContainers(ctx, kubeadm.ControlPlane())); err != nil {
		return err
	}
	if conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", server.Address()); err == nil {
		return errors.Join(conn.Close(), fmt.Errorf("the API server still answers at %s, and containerd does not run it: stop its container", server.Address()))
	}
	return nil
}

// release lets the member start, once no host that answers has a control plane from before. On the way it tells
// them all of the restore.
func release(ctx context.Context, self state.Self, inc *state.Incarnation) error {
	disk, err := member.ReadDisk(self)
	if err != nil || !disk.Marker.Held {
		return err
	}
	client, err := peers.Dial(self, time.Now())
	if err != nil {
		return err
	}
	defer client.Close()
	if err := plan.Wait(ctx, "the other hosts to stop", func(ctx context.Context) error {
		for _, a := range peers.Each(ctx, peers.All(self.Cluster), func(ctx context.Context, p peers.Peer) (*peers.Restoring, error) {
			return peers.Ask(ctx, client, p, restore.FollowRoute(), inc)
		}) {
			// An abandoned member holds nobody up.
			abandoned := a.Peer.Role == state.MemberRole(self.Cluster) && !inc.HasFounder(a.Peer.ID)
			if a.Reply != nil && !a.Reply.Halted && !abandoned {
				return fault.WithHint(fmt.Errorf("%s has not: %s", a.Peer, a.Reply.Doing), "repair that host, or turn it off")
			}
		}
		return nil
	}); err != nil {
		return err
	}
	disk.Marker.Held = false
	return state.SaveMarker(dataDir(self), disk.Marker)
}

// resume needs the host's lock. A role command that holds it does the same work, and this then finds it done.
func resume(ctx context.Context, self state.Self, inc *state.Incarnation) error {
	unlock, err := host.Lock(self.Root.Path(state.LockFile))
	if err != nil {
		return fmt.Errorf("its data is in place, and %w", err)
	}
	defer unlock()
	env := role.Local()
	defer env.Engines.Close()
	if err := role.Resume(ctx, env, inc); err != nil {
		return err
	}
	// Resume knows only a control plane that is ours.
	if server, err := controlPlane(ctx, self); server == nil {
		return err
	}
	controlplane.ReleaseLeases(ctx, self)
	return env.Machine.Start(ctx, kubelet)
}
