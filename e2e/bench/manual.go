package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"example.com/bootstrap/e2e/lab"
	"example.com/bootstrap/images"
	"example.com/bootstrap/manifests"
)

//go:embed *.sh
var scripts embed.FS

// manualScript defines the functions of all scripts, and calls the one that its arguments name.
func manualScript() (script string) {
	// Embedded files can always be read.
	names, _ := fs.Glob(scripts, "*")
	for _, name := range names {
		text, _ := scripts.ReadFile(name)
		script += string(text)
	}
	return script + `"$@"`
}

const podSubnet = "10.244.0.0/16"

// manual is the runbooks' procedure with no human delay. Whatever they do on several hosts without an
// order, it does on all at once.
type manual struct {
	// env is what the script is told on every host.
	env    []string
	caHash string
}

func (*manual) name() string { return "script" }

func (m *manual) supply(ctx context.Context, l *lab.Lab) error {
	if err := shareManualFiles(ctx, l, l.ClusterFile()); err != nil {
		return err
	}
	hosts := l.Hosts(lab.Etcd)
	if len(hosts) == 0 {
		hosts = l.Hosts(lab.Master)
	}
	var members []string
	for _, h := range hosts {
		members = append(members, h.Name+"="+h.Address())
	}
	secret := strings.ToLower(rand.Text())
	m.env = []string{
		"FILES=" + lab.ShareDir, "FIRST=" + l.Host("master1").Address(), "MEMBERS=" + strings.Join(members, " "),
		"KUBERNETES=" + l.Topology().Kubernetes, "PAUSE=" + release(l).Pause(), "ETCD_IMAGE=" + release(l).EtcdImage(), "PODS=" + podSubnet,
		"TOKEN=" + secret[:6] + "." + secret[6:22], fmt.Sprintf("KEY=%x", sha256.Sum256([]byte(rand.Text()))),
	}
	return nil
}

// equip has nothing to do: the script reads each file once, from the shared folder.
func (*manual) equip(context.Context, ...*lab.Host) error { return nil }

func release(l *lab.Lab) images.Release {
	return images.Release{Kubernetes: l.Topology().Kubernetes, Etcd: l.Topology().Etcd}
}

func (*manual) etcdFiles() (ca, cert, key string) {
	const dir = "/etc/etcd/pki/"
	return dir + "ca.pem", dir + "etcd.pem", dir + "etcd-key.pem"
}

// call runs one of the script's functions, and returns its output.
func (m *manual) call(ctx context.Context, t *trial, h *lab.Host, input string, args ...string) (out string, err error) {
	err = t.step(h.Name, args[0], func() error {
		result, err := h.Exec(ctx, lab.Cmd{
			Args: append([]string{"bash", "-c", manualScript(), "manual"}, args...),
			Env:  append([]string{"ADDRESS=" + h.Address()}, m.env...), Stdin: strings.NewReader(input),
		})
		if out = result.Stdout; err == nil && result.Code != 0 {
			err = fmt.Errorf("%s: %s: %w", h.Name, args[0], result.Err())
		}
		return err
	})
	return out, err
}

func (m *manual) onAll(ctx context.Context, t *trial, hosts []*lab.Host, input string, args ...string) error {
	return together(ctx, hosts, func(h *lab.Host, ctx context.Context) error {
		_, err := m.call(ctx, t, h, input, append(args[:len(args):len(args)], string(h.Role()))...)
		return err
	})
}

func (m *manual) etcd(ctx context.Context, t *trial) error {
	return m.etcdOn(ctx, t, t.lab.Hosts(lab.Etcd))
}

func (m *manual) etcdOn(ctx context.Context, t *trial, hosts []*lab.Host) error {
	certificates, err := m.call(ctx, t, hosts[0], "", "certificates")
	if err != nil {
		return err
	}
	return m.onAll(ctx, t, hosts, certificates, "member")
}

func (m *manual) cluster(ctx context.Context, t *trial) error {
	masters := t.lab.Hosts(lab.Master)
	network, err := manifests.Network{Image: images.DefaultBootstrap, PodSubnet: podSubnet, ProxyPort: 6443}.Render()
	if err != nil {
		return err
	}
	// These nodes have no proxy of their own.
	overlay := strings.Replace(string(network), "value: 127.0.0.1", "value: "+masters[0].Address(), 1)
	if err := m.onAll(ctx, t, t.lab.Hosts(), "", "import"); err != nil {
		return err
	}
	if err := m.etcdOn(ctx, t, masters); err != nil {
		return err
	}
	hash, err := m.call(ctx, t, masters[0], lab.KubeadmDocuments, "init")
	if err != nil {
		return err
	}
	m.caHash = strings.TrimSpace(hash)
	if _, err := m.call(ctx, t, masters[0], overlay, "overlay"); err != nil {
		return err
	}
	for _, h := range masters[1:] {
		if err := m.onAll(ctx, t, []*lab.Host{h}, "", "join", m.caHash); err != nil {
			return err
		}
	}
	return m.onAll(ctx, t, t.lab.Hosts(lab.Worker), "", "join", m.caHash)
}

func (m *manual) workers(ctx context.Context, t *trial, hosts ...*lab.Host) error {
	if err := m.onAll(ctx, t, hosts, "", "import"); err != nil {
		return err
	}
	return m.onAll(ctx, t, hosts, "", "join", m.caHash)
}
