package role

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/artifact"
	"example.com/bootstrap/bootstrap/internal/driver/engine"
	"example.com/bootstrap/bootstrap/internal/driver/engine/containerd"
	"example.com/bootstrap/bootstrap/internal/node/workload"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/bootstrap/internal/state/memo"
)

const (
	upkeepEvery = 10 * time.Second
	// After each failure in a row the pause doubles up to this, to spare a registry that refuses.
	upkeepAtLeastEvery = 5 * time.Minute
	// protectEvery is longer, since loading the Compose project takes more work than the rest of a round.
	protectEvery = time.Minute
	// thawEvery is how often a frozen agent or proxy is looked for.
	thawEvery = 5 * time.Second
	// importBound ends an import that hangs.
	importBound = time.Hour
)

// Upkeep imports the host's images again when they go missing, bounds the logs that containerd never
// rotates, keeps our containers' OOM scores, and restarts a frozen agent or proxy, and a containerd that a role
// command had to leave running. It returns when ctx ends, or when the installed binary has been replaced, for its unit to start
// the new one.
//
// Only followEndpoint takes the host's lock, which turns a user's command away. An import is atomic, and safe to repeat.
func Upkeep(ctx context.Context, env Env, log *slog.Logger) error {
	defer env.Engines.Close()
	env.lastSelf = new(memo.Value[state.Self])
	started, err := os.Stat(env.Root.Path(state.Binary))
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	watchBinary := func(context.Context) error {
		if now, err := os.Stat(env.Root.Path(state.Binary)); err == nil && !os.SameFile(started, now) {
			log.Info("the binary has been replaced")
			stop()
		}
		return nil
	}
	// importing keeps a restart of containerd from cutting an import short.
	var importing sync.Mutex
	restartIfIdle := env.Machine.IdleRestarter(state.LockFile)
	restartContainerd := func(ctx context.Context) error {
		importing.Lock()
		defer importing.Unlock()
		restarted, err := restartIfIdle(ctx)
		if restarted {
			log.Info("restarted containerd, which had not read its configuration")
		}
		return err
	}
	importImages := func(ctx context.Context) error {
		importing.Lock()
		defer importing.Unlock()
		return restoreImages(ctx, env, log)
	}
	plan.Repeat(ctx, log, []plan.Loop{
		{Name: "watch the binary", Every: upkeepEvery, Round: watchBinary},
		{Name: "restart containerd, which has not read its configuration", AtOnce: true, Every: upkeepEvery, Round: restartContainerd},
		{Name: "put the images in place", AtOnce: true, Every: upkeepEvery, Retry: upkeepEvery, MaxRetry: upkeepAtLeastEvery, Round: importImages},
		{Name: "trim the containers' logs", AtOnce: true, Every: upkeepEvery, Round: func(context.Context) error { return containerd.TrimLogs(env.Root.Path(state.LogDir)) }},
		{Name: "put the list of revoked credentials in place", AtOnce: true, Every: upkeepEvery, Round: func(context.Context) error { return keepRevocations(env) }},
		{Name: "set the containers' OOM scores", AtOnce: true, Every: protectEvery, Round: func(ctx context.Context) error { return protectContainers(ctx, env) }},
		{Name: "follow a change of the endpoint", AtOnce: true, Every: upkeepEvery, Round: func(ctx context.Context) error { return followEndpoint(ctx, env, log) }},
		{Name: "restart a frozen agent or proxy", Every: thawEvery, Round: func(ctx context.Context) error { return restartFrozen(ctx, env, log) }},
	}...)
	if err := handOverAtShutdown(ctx, env); err != nil {
		log.Error("hand the virtual IP over", "error", err)
	}
	return nil
}

// containerHost returns the host, and whether it is one that runs our containers.
func containerHost(env Env) (self state.Self, runs bool, err error) {
	if self, err = env.readSelf(); errors.Is(err, state.ErrNoRole) {
		return self, false, nil
	}
	return self, err == nil && !self.Host.Leaving && !self.Host.EtcdOnly, err
}

func protectContainers(ctx context.Context, env Env) error {
	ctx, cancel := context.WithTimeout(ctx, upkeepEvery)
	defer cancel()
	self, runs, err := containerHost(env)
	if !runs || !engine.MayLowerOOMScores() {
		return err
	}
	project, err := workload.Load(ctx, self, env.Engines)
	if err != nil {
		return err
	}
	return project.Protect(ctx)
}

// restoreImages goes on past an image that can't be had.
func restoreImages(ctx context.Context, env Env, log *slog.Logger) error {
	ctx, cancel := context.WithTimeout(ctx, importBound)
	defer cancel()
	self, runs, err := containerHost(env)
	if !runs {
		return err
	}
	// Only the kept bundle counts. The declared one may be gone, or gigabytes away.
	cluster := *self.Cluster
	cluster.Bundle.Source, cluster.Bundle.SHA256 = "", ""
	selfRoot, err := installedImage(self)
	if err != nil {
		return err
	}
	r := newRun(env, self, Options{})
	if err := r.openSupply(ctx, &cluster, selfRoot); err != nil {
		return err
	}
	defer r.supply.Close()
	var faults []error
	for engine, refs := range r.imagesByEngine() {
		lacking, err := r.missing(ctx, engine, refs)
		faults = append(faults, err)
		for _, ref := range lacking {
			if err := r.imageStep(ref, engine, ref).Do(ctx); err != nil {
				faults = append(faults, err)
				continue
			}
			log.Info("imported a missing image", "image", ref, "engine", engine)
		}
	}
	if self.Host.Role != spec.EtcdRole {
		sandbox := r.sandboxStep()
		done, err := sandbox.Done(ctx)
		if err == nil && !done {
			err = sandbox.Do(ctx)
		}
		faults = append(faults, err)
	}
	return errors.Join(faults...)
}

// installedImage returns a folder laid out as the bootstrap image, or "". No registry has that image
// under its default name, but a node of the built-in network has all of its files installed.
func installedImage(self state.Self) (string, error) {
	if !artifact.IsLocalOnly(self.Cluster.Image) || self.Cluster.Network.Plugin != spec.Flannel || self.Host.Role == spec.EtcdRole {
		return "", nil
	}
	root := self.Root.Path("/run/bootstrap/image")
	if err := os.MkdirAll(root, 0o700); err != nil {
		return "", err
	}
	for name, target := range map[string]string{"bootstrap": state.Binary, "opt": "/opt"} {
		if err := os.Symlink(self.Root.Path(target), root+"/"+name); err != nil && !errors.Is(err, os.ErrExist) {
			return "", fmt.Errorf("lay out the bootstrap image: %w", err)
		}
	}
	return root, nil
}
