package role

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/internal/driver/artifact"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/node/member"
	"example.com/bootstrap/bootstrap/internal/node/workload"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// steps is the whole of a role. What the cluster waits for comes first, and what only a person needs last.
func (r *run) steps() []plan.Step {
	self := r.current()
	_, isMember := self.Member()
	steps := []plan.Step{
		r.recordStep(),
		BinaryStep(r.Env).After("record"),
		r.containerdStep().After("record"),
		r.filesStep("compose", "write "+state.ComposeFile, hostfiles.Compose).After("record"),
		r.ownFilesStep().After("record"),
		r.listedStep().After("own-files"),
	}
	var prepared []string
	for _, s := range r.Machine.Prepare(r.needs) {
		steps, prepared = append(steps, r.mayOpenPort(s).After("containerd")), append(prepared, s.Name)
	}
	steps = append(steps, r.imageStep("own-image", self.Host.Engine, self.Cluster.Image).After(host.StepRuntime))
	// imports is the step after which the CPU is free for the next images.
	imports := "own-image"
	if self.Host.Role != spec.Worker {
		steps = append(steps,
			r.certificatesStep().After("record"),
			r.replacedUnitStep(workload.Agent).After("own-image").After(prepared...),
			r.ourServiceStep(workload.Agent).After("certificates", "own-image", "compose", "agent-unit").After(prepared...),
			plan.Step{Name: "invite", Do: r.invite}.After(workload.Agent),
		)
	}
	var served []string
	if isMember {
		imports = "etcd-image"
		program := r.imageStep(imports, self.Host.Engine, r.project.Service(workload.Etcd).Image)
		if self.Cluster.Etcd.Run == spec.RunSystemd {
			program = r.etcdProgramStep(imports)
		}
		m := r.member()
		// A new master starts its control plane as soon as it votes. The other members serve it meanwhile.
		m.UntilPromoted = self.Host.Role == spec.Master && !self.Host.Joined
		serves := plan.Step{Name: "etcd-serves", Do: m.AwaitPromoted}.After(workload.Etcd)
		steps, served = append(steps, program.After("own-image"), r.memberStep(m).After(imports, workload.Agent, "binary"), serves), []string{serves.Name}
	}
	last, imported := workload.Etcd, imports
	// The bundle may have to be copied, which would slow the node's start.
	works := last
	if self.Host.Role != spec.EtcdRole {
		steps, last, imported, works = append(steps, r.nodeSteps(imports, prepared)...), "kubeadm", "dns-image", "node"
		if self.Host.Role == spec.Worker {
			// Its kubectl has no kubeconfig, and so is no help with a node that does not work.
			last = works
		}
		if r.commanded {
			steps = append(steps, plan.Step{Name: "dns", Do: r.awaitCluster}.After(works).After(served...))
		}
	}
	// Upkeep would turn to the network if it started before the bundle is kept.
	upkeep := r.Machine.UpkeepUnit(state.BinDir).After("bundle", "binary", imported)
	steps = slices.Concat(steps, r.ownServiceSteps(), []plan.Step{r.programsStep("tools", r.tools()...).After(last), r.bundleStep().After(works), upkeep, r.unlistedStep().After(works, "files")})
	repaired := plan.Step{Name: "repaired", Do: r.awaitRepairs}
	for _, s := range steps {
		repaired = repaired.After(s.Name)
	}
	return append(steps, repaired)
}

func (r *run) recordStep() plan.Step {
	ledger := func() (l state.Ledger) {
		if s := r.current().Secrets; s != nil {
			l.Tokens = s.Tokens
		}
		return l
	}
	return plan.Step{
		Name: "record", Change: "record this host's role, configuration and secrets in " + state.Dir,
		Done: func(context.Context) (bool, error) {
			stored, err := r.Root.Self()
			if errors.Is(err, state.ErrNoRole) {
				return false, nil
			}
			self := r.current()
			return stored.Config == self.Config && reflect.DeepEqual(stored.Host, self.Host) && r.Root.Copied(), err
		},
		Do: func(ctx context.Context) error {
			if err := os.MkdirAll(r.Root.Path(state.Dir), 0o755); err != nil {
				return err
			}
			if err := errors.Join(r.writeSeeds(ctx), r.oweSwitch()); err != nil {
				return err
			}
			if err := r.Root.ReplaceLedger(ledger()); err != nil {
				return err
			}
			return r.update(func(*state.Host) {})
		},
	}
}

// BinaryStep installs this program on the host.
func BinaryStep(env Env) plan.Step {
	dest := env.Root.Path(state.Binary)
	return plan.Step{
		Name: "binary", Change: "install " + state.Binary,
		Done: func(context.Context) (bool, error) {
			if same, err := atomicfile.SameContent(env.Origin.Executable, dest); !same {
				return false, err
			}
			// Whoever put it there may not have synced it, and neither etcd nor a repair at boot runs without it.
			return true, errors.Join(atomicfile.SyncDir(dest), atomicfile.SyncDir(filepath.Dir(dest)))
		},
		Do: func(context.Context) error {
			f, err := os.Open(env.Origin.Executable)
			if err != nil {
				return err
			}
			defer f.Close()
			return atomicfile.Copy(dest, f, 0o755)
		},
	}
}

func (r *run) containerdStep() plan.Step {
	return plan.Step{
		Name: "containerd", Change: "install containerd and runc from the bundle",
		Done: func(context.Context) (bool, error) { return !r.lacksRuntime(), nil },
		Do: func(ctx context.Context) error {
			if err := r.supply.Runtime(ctx, r.Root.Path(state.BinDir)); err != nil {
				return err
			}
			return r.Machine.InstallContainerdUnit(ctx, state.BinDir)
		},
	}
}

func (r *run) lacksRuntime() bool { return r.needs.InstallsRuntime && !r.Machine.HasContainerd() }

// filesStep writes the files that differ from what they should be.
func (r *run) filesStep(name, change string, files hostfiles.Source) plan.Step {
	return plan.Step{
		Name: name, Change: change,
		Done: func(context.Context) (bool, error) { return files.Current(r.current()) },
		Do:   func(context.Context) error { return files.Write(r.current()) },
	}
}

func (r *run) serviceStep(name string) plan.Step {
	service := r.project.Service(name)
	return plan.Step{Name: name, Change: "run the " + name + " container", Done: service.Current, Do: service.Start}
}

// replacedUnitStep frees a port for its container, on a host that was adopted or rendered.
func (r *run) replacedUnitStep(name string) plan.Step {
	unit := workload.NewUnit(r.current(), r.Engines, name)
	return plan.Step{
		Name: name + "-unit", Change: "remove " + unit.Name + ", which a container replaces",
		Done: func(context.Context) (bool, error) { return !unit.Installed(), nil }, Do: unit.Stop,
	}
}

// ownServiceSteps runs the services that the user's override adds, and removes those it no longer has.
func (r *run) ownServiceSteps() (steps []plan.Step) {
	for _, c := range r.project.Containers {
		if !c.OneShot && !slices.Contains([]string{workload.Etcd, workload.Agent, workload.Proxy}, c.Name) {
			service := r.serviceStep(c.Name)
			service.Name = "service " + c.Name
			image := r.imageStep("image of "+c.Name, r.current().Host.Engine, c.Image).After("own-image", "compose")
			steps = append(steps, image, service.After(image.Name))
		}
	}
	return append(steps, plan.Step{
		Name: "prune", Change: "remove the containers that the Compose project no longer has", Needs: []string{"own-image"},
		Done: func(ctx context.Context) (bool, error) {
			orphans, err := r.project.Orphans(ctx)
			return len(orphans) == 0, err
		},
		Do: func(ctx context.Context) error {
			orphans, err := r.project.Orphans(ctx)
			for _, name := range orphans {
				err = errors.Join(err, r.project.Service(name).Stop(ctx))
			}
			return err
		},
	})
}

func (r *run) member() *member.Member {
	return &member.Member{
		Self: r.current, Remember: r.remember, Survey: r.survey, Runner: r.project.Workload(workload.Etcd), Veto: r.veto(), Listener: r.listener,
		Compare: r.commanded && !workload.NewEtcdUnit(r.current(), r.Engines).Former().InCharge(),
	}
}

func (r *run) memberStep(m *member.Member) plan.Step {
	done, do := r.Network.Member(m)
	return plan.Step{Name: workload.Etcd, Change: "make this host an etcd member, with its data in " + r.current().Cluster.Etcd.DataDir, Done: done, Do: do}
}

func (r *run) bundleStep() plan.Step {
	return plan.Step{
		Name: "bundle", Change: "keep the bundle in " + state.Dir,
		Done: func(context.Context) (bool, error) { return r.supply.Kept(), nil },
		Do:   r.supply.Keep,
	}
}

// tools names the programs that people use.
func (r *run) tools() (tools []string) {
	self := r.current()
	if self.Host.Role != spec.EtcdRole {
		tools = append(tools, "kubectl")
	}
	if self.Host.Role != spec.Worker && self.Cluster.Etcd.External == nil {
		tools = append(tools, "etcdctl")
	}
	return tools
}

func (r *run) install(ctx context.Context, name, dest string) error {
	if name == "etcdctl" || name == "etcd" {
		return r.supply.Extract(ctx, artifact.EtcdImage(r.current().Cluster), name, dest)
	}
	return r.supply.Binary(ctx, name, dest)
}
