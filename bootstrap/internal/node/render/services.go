package render

import (
	"context"
	"errors"
	"slices"
	"strings"

	"example.com/bootstrap/bootstrap/internal/driver/artifact"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/node/member"
	"example.com/bootstrap/bootstrap/internal/node/workload"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/manifests"
)

const (
	unitDir = "/etc/systemd/system/"
	// joinProject is not state.ComposeFile, which the command that it runs writes.
	joinProject = state.ConfigDir + "/join/compose.yaml"
)

// needsProxy is true on a master of a cluster that has no endpoint of its own.
func needsProxy(self state.Self) bool {
	return self.Host.Role == spec.Master && self.Cluster.Kubernetes.Endpoint == ""
}

// services are the files that run etcd and the proxy. There is no agent: it serves role commands.
func (r Request) services(self state.Self) ([]hostfiles.File, error) {
	sources := []hostfiles.Source{units}
	if r.Format == Compose {
		sources[0] = project
	}
	if needsProxy(self) {
		sources = append(sources, hostfiles.Proxy)
	}
	files, err := collect(self, sources...)
	// No folder that holds state is shipped, for a tool that mirrors it would empty it.
	return slices.DeleteFunc(files, func(f hostfiles.File) bool { return f.Mode.IsDir() }), err
}

func units(self state.Self) (files []hostfiles.File, err error) {
	if _, isMember := self.Member(); isMember {
		unit, environment, err := workload.EtcdUnitFiles(self)
		if err != nil {
			return nil, err
		}
		mode := self.Cluster.ServiceFileMode()
		files = []hostfiles.File{{Path: state.EtcdUnitFile, Data: unit, Mode: mode}, {Path: state.EtcdEnvironment, Data: environment, Mode: mode}}
	}
	if needsProxy(self) {
		unit, err := manifests.ProxyUnit(state.BinDir, state.ProxyConfig)
		return append(files, hostfiles.File{Path: unitDir + state.ProxyUnit, Data: unit, Mode: 0o644}), err
	}
	return files, nil
}

func project(self state.Self) ([]hostfiles.File, error) {
	all, services := workload.Services(self), map[string]manifests.Service{}
	if etcd, ok := all[workload.Etcd]; ok {
		etcd.Volumes = append(etcd.Volumes,
			manifests.Bind{Type: "bind", Source: member.OfferDir, Target: member.OfferDir, ReadOnly: true},
			manifests.Bind{Type: "bind", Source: member.StampDir, Target: member.StampDir})
		services[workload.Etcd] = etcd
	}
	if needsProxy(self) {
		proxy := all[workload.Proxy]
		// The engine makes the proxy's folder, and makes it root's. The proxy still has no capability.
		proxy.User = "0:0"
		// No other process of ours stays running on such a host, and it may lack that folder.
		proxy.Volumes = slices.DeleteFunc(proxy.Volumes, func(b manifests.Bind) bool { return b.Source == state.BinDir })
		proxy.PullPolicy = pullPolicy(proxy.Image)
		services[workload.Proxy] = proxy
	}
	if len(services) == 0 {
		return nil, nil
	}
	for _, service := range services {
		for i, bind := range service.Volumes {
			if !bind.ReadOnly || bind.Source == member.OfferDir {
				service.Volumes[i].Options.CreateHostPath = true
			}
		}
	}
	data, err := manifests.Compose(services)
	return []hostfiles.File{{Path: state.ComposeFile, Data: data, Mode: self.Cluster.ServiceFileMode()}}, err
}

// pullPolicy keeps Compose from asking Docker Hub for an image that is only ours by its name.
func pullPolicy(image string) string {
	if artifact.IsLocalOnly(image) {
		return "never"
	}
	return ""
}

func kubeletUnit(self state.Self) ([]hostfiles.File, error) {
	unit, errUnit := manifests.KubeletUnit(state.BinDir)
	dropIn, errDropIn := manifests.KubeletDropIn(state.BinDir)
	return []hostfiles.File{
		{Path: unitDir + "kubelet.service", Data: unit, Mode: self.Cluster.ServiceFileMode()},
		{Path: unitDir + "kubelet.service.d/10-kubeadm.conf", Data: dropIn, Mode: self.Cluster.ServiceFileMode()},
	}, errors.Join(errUnit, errDropIn)
}

// startServices says what the host needs besides its files, and how to start them.
func (r Request) startServices(self state.Self) (steps []string) {
	var names, images []string
	_, isMember := self.Member()
	if isMember {
		names, images = append(names, state.EtcdUnit), append(images, artifact.EtcdImage(self.Cluster))
	}
	if needsProxy(self) {
		names, images = append(names, state.ProxyUnit), append(images, self.Cluster.Image)
	}
	switch {
	case len(names) == 0:
		return nil
	case r.Format == Compose:
		return []string{"give Docker " + strings.Join(images, " and "), "run: " + composeUp(state.ComposeFile)}
	case isMember:
		steps = append(steps, "put etcd "+self.Cluster.Etcd.Version.String()+" in "+state.BinDir)
	}
	return append(steps, "run: "+enable(names...))
}

func composeUp(file string) string { return "docker compose -f " + file + " up -d" }

func enable(units ...string) string {
	return "systemctl daemon-reload && systemctl enable --now " + strings.Join(units, " ")
}

// worker renders what runs the role command. A worker's credentials are made as it joins, so they
// can't be rendered.
func (r Request) worker(ctx context.Context) (*Rendering, error) {
	token := r.tokenFile()
	if r.Format == Compose {
		data, err := manifests.NamedCompose("bootstrap-join", map[string]manifests.Service{"worker": {
			Image: r.Cluster.Image, PullPolicy: pullPolicy(r.Cluster.Image), Command: append([]string{"worker", "--token-file", token.Path}, r.poolArgs()...),
			NetworkMode: "host", PID: "host", Privileged: true, Restart: "on-failure",
			Volumes: []manifests.Bind{{Type: "bind", Source: "/", Target: "/host"}},
		}})
		files := []hostfiles.File{token, {Path: joinProject, Data: data, Mode: 0o644}}
		return &Rendering{files, []string{"give Docker " + r.Cluster.Image, "run: " + composeUp(joinProject)}}, err
	}
	if c := r.Cluster; c.Bundle.Source == "" && artifact.IsLocalOnly(c.Image) {
		plan.Warnf(ctx, "no registry has the image %s, so run `bootstrap bundle load` on the host first; or set bundle.source or image in the cluster file", c.Image)
	}
	files, errProgram := r.program(state.Self{})
	unit, errUnit := manifests.WorkerUnit(state.BinDir, token.Path, r.Pool)
	files = append(files, token, hostfiles.File{Path: unitDir + state.WorkerUnit, Data: unit, Mode: 0o644})
	return &Rendering{files, []string{"run: " + enable(state.WorkerUnit)}}, errors.Join(errProgram, errUnit)
}

func (r Request) poolArgs() []string {
	if r.Pool == "" {
		return nil
	}
	return []string{"--pool=" + r.Pool}
}
