package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"example.com/bootstrap/e2e/lab"
)

const (
	bundleSize = 5e9
	// bundleMemory is what no bundle command may exceed, in bytes, whatever the size of the bundle.
	bundleMemory = 150e6
	bundleDir    = "/var/job"
)

// bundleJob is a host with the sources of a large bundle.
type bundleJob struct {
	*bench
	lab  *lab.Lab
	host *lab.Host
	// shape says what the bundle has besides a cluster's own images.
	shape   string
	sources []string
}

// bundles takes 15 GB of disk.
func (b *bench) bundles(ctx context.Context) error {
	if err := b.bundleOf(ctx, "many layers", manyLayers, false); err != nil {
		return err
	}
	return b.bundleOf(ctx, "one layer", oneLayer, true)
}

func (b *bench) bundleOf(ctx context.Context, shape string, layers func(total int64) [][]int64, load bool) (err error) {
	l, err := lab.Create(ctx, lab.Topology{Hosts: []lab.HostSpec{{Name: "master1", Kind: lab.Containerd}}}, b.log)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(b.dir, "images")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	j, saved := &bundleJob{bench: b, lab: l, host: l.Host("master1"), shape: shape}, filepath.Join(dir, "large.tar")
	if err := j.supply(ctx, saved, layers); err != nil {
		return err
	}
	if err := b.inTurns(b.longPairs, func(s side, _ int) error { return j.createAndVerify(ctx, s.name()) }); err != nil || !load {
		return err
	}
	// The host shares this file, whose disk space the load needs.
	if err := os.Truncate(saved, 0); err != nil {
		return err
	}
	return j.load(ctx)
}

// supply gives the host the usual bundle, the binary, and an archive at saved with the rest of bundleSize.
func (j *bundleJob) supply(ctx context.Context, saved string, layers func(total int64) [][]int64) error {
	cluster := j.lab.Cluster()
	usual, err := j.lab.Bundle(ctx, cluster.File())
	if err != nil {
		return err
	}
	size, err := numbers(ctx, j.host, `mkdir "$1"; tar -C "$1" -xf "$2" bin/bootstrap; stat -c %s "$2"`, bundleDir, usual)
	if err != nil {
		return err
	}
	names, err := writeImages(saved, j.lab.Parts.Arch, layers(bundleSize-int64(size[0])))
	if err != nil {
		return err
	}
	large, err := j.lab.Share(saved, "large.tar")
	if err != nil {
		return err
	}
	j.sources, cluster.Bundle.ExtraImages = []string{usual, large}, append(cluster.Bundle.ExtraImages, names...)
	return j.host.WriteFile(ctx, bundleDir+"/cluster.yaml", cluster.File(), 0o644)
}

func (j *bundleJob) createAndVerify(ctx context.Context, by string) error {
	run, out := j.command, "bundle.tar"
	create, verify := []string{"create", "-f", "cluster.yaml", "--offline", "--from", j.sources[0], "--from", j.sources[1], "--out", out}, []string{"verify", out}
	if by != ours {
		run, out = j.script, "stock.tar"
		create, verify = append([]string{"pack", bundleDir + "/" + out}, j.sources...), []string{"check_pack", bundleDir + "/" + out}
	}
	// Each side begins without its result, and with its sources in the page cache.
	if _, err := j.host.Sh(ctx, `rm -f "$1"; cat "$2" "$3" >/dev/null`, bundleDir+"/"+out, j.sources[0], j.sources[1]); err != nil {
		return err
	}
	t, err := j.timed(ctx, run, create)
	if err := j.record("Create a 5 GB bundle, "+j.shape, by, t, err); err != nil {
		return err
	}
	// `bundle create` leaves its result out of the page cache.
	if _, err := j.host.Sh(ctx, `cat "$1" >/dev/null`, bundleDir+"/"+out); err != nil {
		return err
	}
	t, err = j.timed(ctx, run, verify)
	return j.record("Verify a 5 GB bundle, "+j.shape, by, t, err)
}

func (j *bundleJob) load(ctx context.Context) error {
	if _, err := j.host.Run(ctx, "rm", "-f", bundleDir+"/stock.tar"); err != nil {
		return err
	}
	t, err := j.timed(ctx, j.command, []string{"load", bundleDir + "/bundle.tar"})
	if err != nil {
		return err
	}
	j.figure("bundle load, %s: %.1f s, %.1f CPU s", j.shape, t.seconds, t.cpu)
	_, err = j.host.Sh(ctx, `test "$(stat -c %s /var/lib/bootstrap/bundle.tar)" -gt "$1"
test "$(du -sb /var/lib/containerd/*.overlayfs | cut -f1)" -gt "$1"`, strconv.Itoa(bundleSize*0.9))
	return err
}

// timed stops the clock when run returns.
func (j *bundleJob) timed(ctx context.Context, run func(context.Context, *trial, []string) error, args []string) (*trial, error) {
	ended := make(chan error, 1)
	return j.clock(ctx, j.lab, func(ctx context.Context, t *trial) error {
		ended <- run(ctx, t, args)
		return nil
	}, func(context.Context, *trial) error { return <-ended })
}

func (j *bundleJob) script(ctx context.Context, t *trial, args []string) error {
	_, err := (&manual{}).call(ctx, t, j.host, "", args...)
	return err
}

// command runs a bundle command of the real binary, and notes its peak resident memory.
func (j *bundleJob) command(ctx context.Context, t *trial, args []string) error {
	return t.step(j.host.Name, args[0], func() error {
		kibibytes, err := numbers(ctx, j.host, `cd `+bundleDir+`; busybox time -o usage -f %M bin/bootstrap bundle "$@" >&2; cat usage`, args...)
		if err != nil {
			return err
		}
		peak := kibibytes[0] * 1024
		j.figure("bundle %s, %s: %.0f MB of resident memory at most", args[0], j.shape, peak/1e6)
		if peak > bundleMemory {
			return fmt.Errorf("bundle %s took more than %.0f MB of memory", args[0], bundleMemory/1e6)
		}
		return nil
	})
}
