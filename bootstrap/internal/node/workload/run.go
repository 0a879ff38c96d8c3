package workload

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/engine"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/manifests"
)

// Project is a host's containers, with the user's override merged in.
type Project struct {
	Containers []engine.Container

	self    state.Self
	engines *Engines
}

// Load reads a host's project. It touches no engine.
func Load(ctx context.Context, self state.Self, engines *Engines) (*Project, error) {
	// Our OOM scores become defaults, which unlike the override's are no reason to replace a container.
	services, scores := Services(self), map[string]int{}
	for name, s := range services {
		scores[name], s.OOMScoreAdj = s.OOMScoreAdj, 0
		services[name] = s
	}
	base, err := manifests.Compose(services)
	if err != nil {
		return nil, err
	}
	containers, err := engine.Load(ctx, base, self.Root.Path(state.OverrideFile))
	for i, c := range containers {
		containers[i].DefaultOOMScoreAdj = scores[c.Name]
	}
	return &Project{containers, self, engines}, err
}

// Engine returns the engine that runs the project.
func (p *Project) Engine(ctx context.Context) (engine.Engine, error) {
	return p.engines.Get(ctx, p.self.Host.Engine)
}

// Service is one container of a project.
type Service struct {
	engine.Container
	project *Project
}

// Service returns the container of that name. One that the project lacks can still be stopped.
func (p *Project) Service(name string) Service {
	if i := slices.IndexFunc(p.Containers, func(c engine.Container) bool { return c.Name == name }); i >= 0 {
		return Service{p.Containers[i], p}
	}
	return Service{engine.Container{Name: name}, p}
}

// Current reports whether the service runs as the project describes it.
func (s Service) Current(ctx context.Context) (bool, error) {
	e, err := s.project.Engine(ctx)
	if err != nil {
		return false, err
	}
	return e.Current(ctx, s.Container)
}

// Start makes it so.
func (s Service) Start(ctx context.Context) error {
	e, err := s.project.Engine(ctx)
	if err != nil {
		return err
	}
	return e.Up(ctx, s.Container)
}

// Stop stops the service until the next Start, reboots included.
func (s Service) Stop(ctx context.Context) error {
	e, err := s.project.Engine(ctx)
	if err != nil {
		return err
	}
	return e.Remove(ctx, s.Name)
}

// Inspect returns the container's state.
func (s Service) Inspect(ctx context.Context) (engine.State, error) {
	e, err := s.project.Engine(ctx)
	if err != nil {
		return engine.State{}, err
	}
	return e.Inspect(ctx, s.Name)
}

// Output returns the last lines of the container's log.
func (s Service) Output(ctx context.Context, lines int) (output string) {
	if e, err := s.project.Engine(ctx); err == nil {
		output, _ = e.Logs(ctx, s.Name, lines)
	}
	return output
}

// Explain adds the container's last output to err if the container is not running.
func (s Service) Explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if status, inspectErr := s.Inspect(ctx); inspectErr != nil || status.Running || !status.Exists {
		return err
	}
	return Quote(ctx, s, fmt.Errorf("%w; the %s container has stopped", err, s.Name))
}

// Kubeadm runs kubeadm once, as a container, and keeps its output.
func (p *Project) Kubeadm(ctx context.Context, args []string) error {
	return p.kubeadm(ctx, Kubeadm, args)
}

const secondKubeadm = Kubeadm + "-2"

// StopKubeadm ends the runs that a killed command has left.
func (p *Project) StopKubeadm(ctx context.Context) error {
	return errors.Join(p.Service(Kubeadm).Stop(ctx), p.Service(secondKubeadm).Stop(ctx))
}

// TwoKubeadms runs kubeadm twice at the same time.
func (p *Project) TwoKubeadms(ctx context.Context, first, second []string) error {
	other := make(chan error, 1)
	go func() { other <- p.kubeadm(ctx, secondKubeadm, second) }()
	return cmp.Or(p.Kubeadm(ctx, first), <-other)
}

func (p *Project) kubeadm(ctx context.Context, name string, args []string) error {
	e, err := p.Engine(ctx)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(p.self.Root.Path(state.LogDir), 0o700); err != nil {
		return err
	}
	const logFile = state.LogDir + "/kubeadm-runs.log"
	log, err := os.OpenFile(p.self.Root.Path(logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(log, "== %s kubeadm %s\n", time.Now().UTC().Format(time.RFC3339), strings.Join(args, " "))
	container := p.Service(Kubeadm).Container
	container.Name, container.Command = name, args
	var output bytes.Buffer
	code, err := e.Run(ctx, container, io.MultiWriter(&output, log))
	if err == nil && code != 0 {
		lines := strings.Split(strings.TrimSpace(output.String()), "\n")
		err = fault.WithHint(fmt.Errorf("kubeadm %s exited with %d:\n%s", args[0], code, fault.Indent(strings.Join(lines[max(0, len(lines)-logLines):], "\n"))),
			"all its output is in %s; fix the cause and run this command again", logFile)
	}
	return errors.Join(err, log.Close())
}

// Orphans names our containers that the project does not have. etcd is never one: only the rules of
// membership stop it.
func (p *Project) Orphans(ctx context.Context) (names []string, err error) {
	e, err := p.Engine(ctx)
	if err != nil {
		return nil, err
	}
	states, err := e.List(ctx)
	for _, s := range states {
		if p.Service(s.Name).Image == "" && s.Name != Etcd && s.Name != secondKubeadm {
			names = append(names, s.Name)
		}
	}
	return names, err
}
