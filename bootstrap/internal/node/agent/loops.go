package agent

import (
	"context"
	"net/netip"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/node/controlplane"
	"example.com/bootstrap/bootstrap/internal/node/member"
	"example.com/bootstrap/bootstrap/internal/node/recovery"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// followSecretsEvery is how often work that outlasts a round looks whether the secrets have changed.
const followSecretsEvery = time.Second

// loops is all that the agent does by itself.
func (d *Daemon) loops() []plan.Loop {
	var (
		certificates = &certificateKeeper{Daemon: d}
		copies       = &copier{Daemon: d, lastScrub: time.Now()}
		room         member.Defragmenter
	)
	keepRoom := func(ctx context.Context, self state.Self) error {
		if usersUnitRuns(ctx, self) {
			return nil
		}
		return room.Tend(d.logging(ctx), self)
	}
	keepPins := func(_ context.Context, self state.Self) error { return recovery.KeepAgentPins(self) }
	return []plan.Loop{
		{Name: "read this host's records", Retry: callEvery, Round: d.callPeers()},
		{Name: "follow a restore", Round: untilEnd(d.follower.Run)},
		{Name: "check whether this host was removed from its cluster", Every: plan.OnWake, Wake: d.outdated, Round: d.checkRemoval},
		{Name: "keep the certificates valid", AtOnce: true, Due: certificates.due, Retry: 5 * time.Second, MaxRetry: time.Minute, Wake: d.renewed, Round: certificates.renew},
		{Name: "serve metrics", AtOnce: true, Every: lookEvery, Round: d.when(anyHost, d.serveMetrics())},
		{Name: "trim the containers' logs", Every: time.Minute, Round: d.trimLogs},
		{Name: "delete the files of abandoned commands", Every: time.Minute, Round: d.sweepCommands},
		{Name: "continue the command that has rebooted this master", AtOnce: true, Every: lookEvery, Round: d.commands.ContinueReboot},

		{Name: "take part in the election for the virtual IP", Round: untilEnd(d.vip.Run)},
		{Name: "read the virtual IP's configuration", AtOnce: true, Every: followVIPEvery, Round: d.configureVIP()},
		{Name: "check that this master can hold the virtual IP", AtOnce: true, Every: followVIPEvery, Round: d.when(mayHoldVIP, d.rateForVIP())},

		{Name: "watch the member", Round: untilEnd(d.watchMember)},
		{Name: "tell the member the agents' CA", AtOnce: true, Every: followSecretsEvery, Round: d.when(stayingMember, keepPins)},
		{Name: "have etcd refuse revoked certificates", AtOnce: true, Every: updateMemberEvery, Round: d.when(stayingMember, d.keepRevokedOut())},
		// A defragmentation that fails, as on a full disk, pauses the member each time.
		{Name: "keep etcd within its quota", Every: lookEvery, Retry: 3 * lookEvery, Round: d.when(isMember, keepRoom)},

		{Name: "take a backup", Every: lookEvery, Round: d.when(holdsBackups, d.keepBackups())},
		{Name: "keep a copy of every backup", Due: copies.due, Round: d.when(holdsBackups, copies.copy)},
		{Name: "save the list of tokens and revocations with the backups", Every: 2 * noticeEvery, Round: d.when(storesLedger, d.keepLedger())},
		{Name: "enforce the revocations", Every: noticeEvery, Round: d.when(controlplane.EnforcesRevocations, d.keepRevocations())},
		{Name: "change the probes that the API server refuses", Every: callEvery, Round: d.when(servesAPI, d.keepProbes)},
		{Name: "repair the cluster's objects", Every: retryObjectsAfter, Round: d.watching(d.watchObjects)},
		{Name: "keep the pools' labels and taints", Every: rewatchAfter, Round: d.watching(d.watchPools)},
		{Name: "apply the add-ons", Every: 3 * time.Second, Retry: 5 * time.Second, MaxRetry: 30 * time.Second, Round: d.when(hasAddons, d.applyAddons)},
		{Name: "sign the kubelets' serving certificates", Every: rewatchAfter, Round: d.watching(d.watchKubelets)},
		{Name: "renew the kubelets' client certificates", Every: rewatchAfter, Round: d.watching(d.watchRenewals)},
		{Name: "keep the certificate and the APIService of metrics-server", Every: rewatchAfter, Round: d.when(runsMetricsServer, d.keepMetricsAPI)},
	}
}

// round is one pass of a loop, on the host as it is at that moment.
type round = func(context.Context, state.Self) error

// when skips a round on a host that it does not apply to. Only callPeers reports records that can't be read.
func (d *Daemon) when(applies func(state.Self) bool, do round) plan.Func {
	return func(ctx context.Context) error {
		if self, err := d.files.self(); err == nil && applies(self) {
			return do(ctx, self)
		}
		return nil
	}
}

// watching makes a round of a watch on a master's own API server, so that neither a proxy nor another master has to
// work. `status` reports an API server that is down.
func (d *Daemon) watching(watch func(context.Context, state.Self, *kube.Client) error) plan.Func {
	return d.when(servesAPI, func(ctx context.Context, self state.Self) error {
		ctx, cancel := d.whileSecretsLast(ctx, self)
		defer cancel()
		api, err := kube.AdminOf(self.Secrets, netip.AddrPortFrom(self.Host.Address, spec.APIServerPort).String())
		if err == nil {
			err = watch(ctx, self, api)
		}
		return plan.Quiet(err)
	})
}

// whileSecretsLast returns a context that ends once the host has other secrets than self. A client that was made from
// those would go on trusting a dropped CA, and showing its certificate.
func (d *Daemon) whileSecretsLast(ctx context.Context, self state.Self) (context.Context, context.CancelFunc) {
	return d.while(ctx, func(now state.Self) bool { return now.Config.Secrets == self.Config.Secrets })
}

// while returns a context that ends once the host's records no longer meet a condition.
func (d *Daemon) while(ctx context.Context, holds func(state.Self) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go plan.Repeat(ctx, d.log, plan.Loop{Every: followSecretsEvery, Round: func(context.Context) error {
		if now, err := d.files.self(); err == nil && !holds(now) {
			cancel()
		}
		return nil
	}})
	return ctx, cancel
}

// untilEnd makes a round of work that returns only when its context ends.
func untilEnd(run func(context.Context)) plan.Func {
	return func(ctx context.Context) error {
		run(ctx)
		return nil
	}
}

func anyHost(state.Self) bool { return true }

func isMember(self state.Self) bool {
	_, is := self.Member()
	return is
}

func stayingMember(self state.Self) bool { return isMember(self) && !self.Host.Leaving }

func servesAPI(self state.Self) bool {
	return self.Host.Role == spec.Master && self.Host.Joined && !self.Host.Leaving
}

func storesLedger(self state.Self) bool {
	return self.Host.Role == spec.Master && !self.Host.Leaving && (self.Host.Joined || self.Host.EtcdOnly)
}
