package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"example.com/bootstrap/e2e/lab"
)

// product is bootstrap as an operator with no network runs it: the plain binary, out of the bundle.
type product struct {
	bundle string
	files  lab.Files
}

func (*product) name() string { return ours }

func (p *product) supply(ctx context.Context, l *lab.Lab) (err error) {
	p.bundle, err = l.Bundle(ctx, l.ClusterFile())
	return err
}

// ownBundle is where a host has its copy, as after scp or a download.
const ownBundle = "/var/tmp/bundle.tar"

func (p *product) equip(ctx context.Context, hosts ...*lab.Host) error {
	return lab.Each(ctx, hosts, func(h *lab.Host, ctx context.Context) error {
		_, err := h.Run(ctx, "cp", p.bundle, ownBundle)
		return err
	})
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

// productScript takes the host's files on its input, the bundle as $0, and the role's arguments.
const productScript = `mkdir /etc/bootstrap
for name in cluster.yaml secrets.yaml worker.token; do
	IFS= read -rd '' text; [ -z "$text" ] || (umask 077; printf %s "$text" >/etc/bootstrap/$name)
done
cd /var/tmp; tar -xf "$0" --occurrence bin/bootstrap
exec bin/bootstrap "$@" -o json 2> >(tee /var/log/bootstrap.log >&2)`

// workers runs the role command of any hosts.
func (p *product) workers(ctx context.Context, t *trial, hosts ...*lab.Host) error {
	return together(ctx, hosts, func(h *lab.Host, ctx context.Context) error {
		files := []string{string(p.files.Cluster), string(p.files.Secrets), ""}
		if h.Role() == lab.Worker {
			files = []string{"", "", string(p.files.WorkerToken)}
		}
		start := t.now()
		run, err := h.Exec(ctx, lab.Cmd{
			Args:  append([]string{"bash", "-ec", productScript, ownBundle}, h.RoleArgs(ownBundle)...),
			Stdin: strings.NewReader(strings.Join(files, "\x00") + "\x00"),
		})
		if err := cmp.Or(err, run.Err()); err != nil {
			return fmt.Errorf("%s: %w", h.Name, err)
		}
		var result struct {
			Steps []struct {
				Step       string
				Start, End float64
			}
		}
		if err := json.Unmarshal([]byte(run.Stdout), &result); err != nil {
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
