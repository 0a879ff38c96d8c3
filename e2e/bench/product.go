package main

import (
	"context"
	"encoding/json"
	"fmt"

	"example.com/bootstrap/e2e/lab"
)

// product is bootstrap as an operator with no network runs it: the plain binary, out of the bundle.
type product struct {
	bundle string
	files  lab.Files
}

func (*product) name() string { return "bootstrap" }

func (p *product) supply(ctx context.Context, l *lab.Lab) (err error) {
	p.bundle, err = l.Bundle(ctx, l.ClusterFile())
	return err
}

func (*product) etcdFiles() (ca, cert, key string) {
	const dir = "/etc/bootstrap/pki/etcd/"
	return dir + "ca.crt", dir + "member.pem", dir + "member.pem"
}

func (p *product) etcd(ctx context.Context, t *trial) error {
	return p.build(ctx, t, t.lab.Hosts(lab.Etcd))
}

func (p *product) cluster(ctx context.Context, t *trial) error { return p.build(ctx, t, t.lab.Hosts()) }

func (p *product) build(ctx context.Context, t *trial, hosts []*lab.Host) error {
	if err := t.step(hosts[0].Name, "init", func() (err error) {
		p.files, err = t.lab.Init(ctx, t.lab.ClusterFile())
		return err
	}); err != nil {
		return err
	}
	return p.workers(ctx, t, hosts...)
}

// workers runs the role command of any hosts.
func (p *product) workers(ctx context.Context, t *trial, hosts ...*lab.Host) error {
	return together(ctx, hosts, func(h *lab.Host, ctx context.Context) error {
		if err := t.step(h.Name, "copy files", func() error { return h.Install(ctx, p.files) }); err != nil {
			return err
		}
		start := t.now()
		out, err := h.Sh(ctx, `cd /var/tmp; tar -xf "$1" bin/bootstrap; exec bin/bootstrap "${@:2}" -o json 2> >(tee /var/log/bootstrap.log >&2)`,
			append([]string{p.bundle}, h.RoleArgs(p.bundle)...)...)
		if err != nil {
			return err
		}
		var result struct {
			Steps []struct {
				Step       string
				Start, End float64
			}
		}
		if err := json.Unmarshal([]byte(out), &result); err != nil {
			return fmt.Errorf("%s: %w", h.Name, err)
		}
		// The steps are timed from the first of them, and the command ends with the last.
		var length float64
		for _, s := range result.Steps {
			length = max(length, s.End)
		}
		first := t.now() - length
		t.note(span{h.Name, "check host and bundle", start, first})
		for _, s := range result.Steps {
			t.note(span{h.Name, s.Step, first + s.Start, first + s.End})
		}
		return nil
	})
}
