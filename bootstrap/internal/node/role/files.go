package role

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"

	"example.com/bootstrap/bootstrap/internal/driver/artifact"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/node/workload"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/images/bundle"
	"example.com/bootstrap/manifests"
)

// A stage is the earliest point of a run at which a file can be repaired.
type stage int

const (
	// atOnce needs only the host's records.
	atOnce stage = iota
	// withSupply needs the bundle or the network too.
	withSupply
	// onNode needs kubeadm, the keys and the container runtime.
	onNode
)

// A user is what has to start again once a file is repaired. The rest read their files again by themselves, or
// are started by their own steps if they have crashed.
type user string

const (
	byKubelet      user = "kubelet"
	byControlPlane user = "control-plane"
	byPodNetwork   user = "pod-network"
)

// A file is one row of the table by which `doctor` finds damage, and a role command repairs it.
type file struct {
	path  string
	whole hostfiles.Format
	// optional files may be absent.
	optional bool
	// spare files are not needed to keep the host running, or to start it.
	spare bool
	// replaceable files hold nothing of this host's own, so a damaged one is not kept.
	replaceable bool
	stage       stage
	// repair is nil where a step of the role, or the user's restart, writes the file.
	repair func(context.Context) error
	user   user
	// needs is the flag without which the repair may fail.
	needs string
}

// finished reports whether a command has once run to its end on this host. Until then, a file that is missing
// is one that a step has still to write.
func (r *run) finished() bool {
	last := host.UpkeepUnit
	if r.current().Host.EtcdOnly {
		last = workload.AgentUnitName
	}
	return Needs(r.current()).Joined && exists(r.Root, unitDir+last, unitDir+"multi-user.target.wants/"+last)
}

const unitDir = "/etc/systemd/system/"

// files is the table. A row comes after those that its repair needs.
func (r *run) files(ctx context.Context) []file {
	self := r.current()
	h := self.Host
	var files []file
	if h.Role != spec.Worker && r.finished() {
		files = r.written(file{}, hostfiles.Certificates)
	}
	files = slices.Concat(files, r.recordFiles(), r.markerFile())
	if h.Leaving || !r.finished() {
		return files
	}
	if h.Role != spec.Worker {
		files = append(files, r.seedFiles()...)
	}
	files = append(files, file{path: state.Binary, whole: hostfiles.Program, replaceable: true})
	// These are written only while the member is stopped, and go when it is stopped for good.
	if unit, environment, err := r.etcdUnitFiles(); err == nil {
		files = append(files, byStep(state.EtcdUnitFile, unit), byStep(state.EtcdEnvironment, environment))
	}
	if h.EtcdOnly {
		if unit, err := manifests.AgentUnit(state.BinDir); err == nil {
			files = append(files, byStep(unitDir+workload.AgentUnitName, unit))
		}
		return files
	}
	files = append(files, r.written(file{spare: true}, hostfiles.Compose)...)
	for _, own := range r.Machine.OwnFiles(ctx, Needs(self), state.BinDir) {
		f := r.writtenFile(file{optional: own.Optional}, hostfiles.File{Path: own.Path, Data: own.Data, Mode: own.Mode})
		if write := f.repair; path.Ext(own.Path) == ".service" || own.Kubelet {
			f.repair = func(ctx context.Context) error { return plan.InOrder(ctx, write, r.Machine.Reload) }
		}
		if own.Kubelet {
			f.user = byKubelet
		}
		files = append(files, f)
	}
	files = slices.Concat(files, r.programFiles(), r.listedFiles())
	if h.Role == spec.Master {
		files = append(files, r.revocationFiles()...)
	}
	if h.Role != spec.EtcdRole {
		files = append(files, r.nodeFiles()...)
	}
	return files
}

func (r *run) etcdUnitFiles() (unit, environment []byte, err error) {
	self := r.current()
	if _, isMember := self.Member(); !isMember || self.Cluster.Etcd.Run != spec.RunSystemd {
		return nil, nil, errors.ErrUnsupported
	}
	return workload.EtcdUnitFiles(self)
}

func byStep(path string, data []byte) file {
	return file{path: path, whole: hostfiles.File{Path: path, Data: data}.Format(), optional: true}
}

// written returns a row like kind for each file of a source. A source that fails is reported by its step.
func (r *run) written(kind file, source hostfiles.Source) (files []file) {
	wanted, _ := source(r.current())
	for _, want := range wanted {
		if !want.Mode.IsDir() {
			files = append(files, r.writtenFile(kind, want))
		}
	}
	return files
}

func (r *run) writtenFile(kind file, want hostfiles.File) file {
	kind.path, kind.whole = want.Path, want.Format()
	kind.repair = func(context.Context) error { return want.Write(r.Root) }
	return kind
}

// remove is the repair of a file that is made again once it is gone.
func (r *run) remove(path string) func(context.Context) error {
	return func(context.Context) error { return os.RemoveAll(r.Root.Path(path)) }
}

// seedFiles are the user's to edit or delete, so only what no editor leaves counts as damage.
func (r *run) seedFiles() []file {
	config := r.current().Config
	seed := func(want hostfiles.File, parse func([]byte) error) file {
		f := r.writtenFile(file{optional: true, spare: true}, want)
		f.whole = hostfiles.Content(func(data []byte) bool {
			if hostfiles.IsText(data) && !hostfiles.CutFrom(data, want.Data) {
				return true
			}
			text, err := spec.ReadFile(r.Root.Path(want.Path))
			return err == nil && parse(text) == nil
		})
		return f
	}
	clusterFile := config.File()
	return []file{
		seed(hostfiles.File{Path: state.ClusterFile, Data: []byte(clusterFile), Mode: spec.FileMode(clusterFile)}, func(text []byte) error {
			_, _, err := spec.Parse(state.ClusterFile, text)
			return err
		}),
		seed(hostfiles.File{Path: state.SecretsFile, Data: []byte(config.Secrets), Mode: 0o600}, func(text []byte) error {
			_, err := pki.ParseSecrets(state.SecretsFile, text)
			return err
		}),
	}
}

// programFiles are the installed programs, the kept bundle, and the notes that say which version each has.
func (r *run) programFiles() (files []file) {
	self := r.current()
	names := r.tools()
	if self.Host.Role != spec.EtcdRole {
		names = append(names, "kubeadm", "kubelet")
	}
	if exists(r.Root, state.EtcdUnitFile) && !workload.NewEtcdUnit(self, r.Engines).Former().InCharge() {
		names = append(names, "etcd")
	}
	for _, name := range names {
		dest, note := path.Join(state.BinDir, name), artifact.StampPath(state.Dir, name)
		program := file{path: dest, whole: hostfiles.Program, replaceable: true, spare: name != "kubelet" && name != "etcd", repair: r.remove(dest)}
		if name == "kubelet" {
			program.user = byKubelet
		}
		files = append(files, program, file{
			path: note, whole: hostfiles.JSON, optional: true, spare: true, replaceable: true, stage: withSupply,
			repair: func(ctx context.Context) error {
				if err := r.remove(note)(ctx); err != nil || !r.supply.HasBinary(name, r.Root.Path(dest)) {
					return err
				}
				return r.install(ctx, name, r.Root.Path(dest))
			},
		})
	}
	if r.Machine.InstalledRuntime(state.BinDir) {
		for _, name := range artifact.RuntimeBinaries() {
			files = append(files, file{
				path: path.Join(state.BinDir, name), whole: hostfiles.Program, replaceable: true, stage: withSupply,
				repair: func(ctx context.Context) error { return r.supply.Runtime(ctx, r.Root.Path(state.BinDir)) },
			})
		}
	}
	kept, record := path.Join(state.Dir, artifact.KeptName), path.Join(state.Dir, artifact.RecordName)
	return append(files,
		file{path: record, whole: hostfiles.JSON, optional: true, spare: true, replaceable: true, repair: r.remove(record)},
		// Its step keeps the bundle that the command is given. Without one, the supply refuses to open.
		file{path: kept, whole: opensAsBundle, needs: "--bundle", optional: true, spare: true, replaceable: true},
	)
}

func opensAsBundle(f *os.File) bool {
	opened, err := bundle.Open(context.Background(), f.Name(), path.Dir(f.Name()), f.Name())
	if err == nil {
		_ = opened.Close() // It was only read.
	}
	return err == nil || errors.Is(err, bundle.ErrLater)
}

// Damage is a file that the host's command would repair.
type Damage struct {
	hostfiles.Damage
	// Spare says that the host runs, and starts, without the file.
	Spare bool `json:"-"`
	// Needs is the flag without which the command may be unable to repair it.
	Needs string `json:"-"`
}

// Damaged lists the host's files that are missing, empty or damaged. It changes nothing, and asks no other host.
func Damaged(ctx context.Context, env Env, self state.Self) (damage []Damage) {
	r := newRun(env, self, Options{})
	for _, f := range r.files(ctx) {
		if d, found := r.examine(f); found {
			damage = append(damage, d)
		}
	}
	return damage
}

func (r *run) examine(f file) (_ Damage, found bool) {
	problem := hostfiles.Examine(r.Root, f.path, f.whole)
	return Damage{hostfiles.Damage{Path: f.path, Problem: problem}, f.spare, f.needs}, problem != "" && (problem != hostfiles.Missing || !f.optional)
}
