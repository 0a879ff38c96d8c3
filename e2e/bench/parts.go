package main

import (
	"context"
	"fmt"
	"slices"
)

// part is one thing that --parts can name. It has either run or on.
type part struct {
	name string
	// run brings its own hosts, if it needs any.
	run func(*bench, context.Context) error
	// on is given the clusters of the first row, which by then may have a third worker.
	on func(*bench, context.Context, *built) error
	// long gives it only the first --long-pairs of each side's clusters.
	long bool
	// extra leaves it out unless it is named.
	extra bool
}

// allParts is in the order in which they run. Those that leave a cluster changed come after those that do not.
func allParts() []part {
	return []part{
		{name: "cluster", run: (*bench).clusters},

		{name: "status", on: (*bench).status, long: true},
		{name: "probes", on: (*bench).probes, long: true, extra: true},

		{name: "worker", on: (*bench).oneMoreWorker},

		{name: "idle", on: (*bench).idle, long: true},
		{name: "rerun", on: (*bench).rerun, long: true},
		{name: "proxy", on: (*bench).throughput, long: true},

		{name: "restore", on: (*bench).restores, long: true},

		{name: "commands", on: (*bench).commands, long: true, extra: true},

		{name: "outage", on: (*bench).outage, long: true},

		{name: "replace", on: (*bench).replaceMaster, long: true},
		{name: "new-address", on: (*bench).replaceByApply, long: true, extra: true},

		{name: "etcd", run: (*bench).etcdAlone},

		{name: "upgrade", run: (*bench).upgrades},

		{name: "bundle", run: (*bench).bundles},

		{name: "snapshot", run: (*bench).snapshots},

		{name: "scale", run: (*bench).scale, extra: true},
		{name: "crowd", run: (*bench).crowds, extra: true},
	}
}

func partNames(keep func(part) bool) (names []string) {
	for _, p := range allParts() {
		if keep(p) {
			names = append(names, p.name)
		}
	}
	return names
}

// partsNamed adds the cluster if one of the named parts needs it.
func partsNamed(names []string) ([]part, error) {
	for _, name := range names {
		if len(partNames(func(p part) bool { return p.name == name })) == 0 {
			return nil, fmt.Errorf("there is no part %q; --help lists them", name)
		}
	}
	if len(partNames(func(p part) bool { return p.on != nil && slices.Contains(names, p.name) })) > 0 {
		names = append(slices.Clip(names), "cluster")
	}
	return slices.DeleteFunc(allParts(), func(p part) bool { return !slices.Contains(names, p.name) }), nil
}

func (b *bench) measure(ctx context.Context) error {
	for _, p := range b.parts {
		if p.run != nil {
			if err := p.run(b, ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// inTurns lets the sides go first in turn, so that neither always has the caches that the other has warmed.
func (b *bench) inTurns(pairs int, do func(s side, pair int) error) error {
	order := slices.Clone(b.sides)
	for pair := range pairs {
		for _, s := range order {
			if err := do(s, pair); err != nil {
				return err
			}
		}
		slices.Reverse(order)
	}
	return nil
}
