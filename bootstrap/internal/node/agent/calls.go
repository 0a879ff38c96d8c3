package agent

import (
	"context"
	"slices"
	"sync"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/engine/containerd"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// callEvery is how often an agent calls the hosts that answer.
const callEvery = 10 * time.Second

// callPeers calls the other hosts, in rounds that last callEvery. The answers bring revocations. A call tells a wiped host that
// its cluster exists, which stops it from forming another, so absent hosts are called often. A host is absent from the moment
// that its connection ends, since it can be rebuilt in less than a round.
func (d *Daemon) callPeers() plan.Func {
	var (
		client *rpc.Client
		used   rpc.Trust
	)
	synced := sync.OnceFunc(func() { close(d.synced) })
	return func(ctx context.Context) error {
		self, trust, err := d.files.load()
		if err != nil {
			return err
		}
		if trust != used {
			if client != nil {
				client.Close()
			}
			client, used = peers.NewClient(self, trust), trust
			client.NoticeHangUps()
		}
		d.recordCertificates(self, trust)
		answered := peers.Each(ctx, peers.Others(self), func(ctx context.Context, p peers.Peer) (bool, error) {
			return d.call(ctx, client, p), nil
		})
		if !slices.ContainsFunc(answered, func(a peers.Answer[bool]) bool { return !a.Reply && a.Peer.Role == spec.Master }) {
			d.inTouch()
		}
		synced()
		round, cancel := context.WithTimeout(ctx, callEvery)
		var wg sync.WaitGroup
		for _, a := range answered {
			wg.Go(func() {
				keepCalling(round, a.Reply, func() bool { return client.AwaitHangUp(round, a.Peer.Agent()) }, func() bool { return d.call(round, client, a.Peer) })
			})
		}
		<-round.Done()
		cancel()
		wg.Wait()
		return nil
	}
}

// keepCalling calls one host whenever it is absent, until ctx ends.
func keepCalling(ctx context.Context, answered bool, awaitHangUp, call func() bool) {
	for (!answered || awaitHangUp()) && plan.Pause(ctx, peers.CallAbsentEvery) {
		answered = call()
	}
}

// call reports whether the peer answered.
func (d *Daemon) call(ctx context.Context, client *rpc.Client, p peers.Peer) bool {
	self, err := d.files.self()
	if err != nil {
		return false
	}
	answer := peers.Survey(ctx, client, self, []peers.Peer{p})[0]
	if rpc.Refused(answer.Err) {
		d.suspectRemoval()
		return d.swapNews(ctx, client, self, p) == nil
	} else if answer.Err != nil {
		return false
	}
	d.vip.Heard(p.Address)
	if d.hear(ctx, self, answer.Reply.Disk.Incarnation(), p.Role); answer.Reply.Restoring != nil {
		d.hear(ctx, self, answer.Reply.Restoring.Incarnation, p.Role)
	}
	reportCertificates(ctx, client, self, p, answer.Reply.Ledger)
	d.noteGeneration(self, answer.Reply.Generation)
	if _, err := d.root.MergeLedger(answer.Reply.Ledger); err != nil {
		d.log.Error("save a peer's list of tokens and revocations", "error", err)
	}
	return true
}

// trimLogs trims the logs that containerd never rotates.
func (d *Daemon) trimLogs(context.Context) error {
	return containerd.TrimLogs(d.root.Path(state.LogDir))
}
