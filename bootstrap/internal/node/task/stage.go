package task

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/artifact"
	"example.com/bootstrap/bootstrap/internal/driver/engine"
	"example.com/bootstrap/bootstrap/internal/driver/etcd"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/node/role"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// formerFile holds the spec that the host last followed to the end, from staging until it follows the next.
const formerFile = state.StageDir + "/former.json"

// stagedProgram lies beside the installed one, where it may be run and takes its place by a rename.
func stagedProgram(name string) string { return state.BinDir + "/." + name + ".next" }

// former returns the host under that spec.
func (j *job) former() (state.Self, error) {
	text, err := state.Load[string](j.Root.Path(formerFile))
	if err != nil || text == "" {
		return j.self, err
	}
	config := j.self.Config
	config.Cluster = text
	return j.self.With(config)
}

// proposed returns the host under the task's spec and secrets.
func (j *job) proposed() (state.Self, error) {
	config, err := peers.KeepLeaves(j.self, j.Config)
	if err != nil {
		return j.self, err
	}
	next, err := j.self.With(config)
	if err != nil {
		return next, err
	}
	return declaredDataDir(next)
}

func openSupply(ctx context.Context, self state.Self) (*artifact.Supply, error) {
	return artifact.Open(ctx, artifact.Options{
		Cluster: self.Cluster, Bundle: stagedBundle(self), KeepDir: self.Root.Path(state.Dir), Credentials: self.Logins(),
		Logf: func(format string, args ...any) { plan.Infof(ctx, format, args...) },
	})
}

func (j *job) stage(ctx context.Context) error {
	former, errFormer := j.former()
	next, errNext := j.proposed()
	if err := errors.Join(errFormer, errNext); err != nil {
		return err
	}
	if j.VIP.IsValid() && j.self.Host.Role == spec.Master {
		if err := j.Machine.CheckVIP(ctx, j.self, j.VIP); err != nil {
			return err
		}
	}
	if j.Bundle != nil {
		if err := receive(ctx, next, *j.Bundle); err != nil {
			return err
		}
	}
	if !next.Host.EtcdOnly {
		if err := role.Stage(ctx, j.Env, next, stagedBundle(next), j.Uploads); err != nil {
			return err
		}
	}
	if err := j.stagePrograms(ctx, former, next); err != nil {
		return err
	}
	if _, isMember := next.Member(); isMember && !reflect.DeepEqual(former.Cluster.Etcd.ExtraArgs, next.Cluster.Etcd.ExtraArgs) ||
		isMember && artifact.EtcdImage(former.Cluster) != artifact.EtcdImage(next.Cluster) {
		if err := j.tryEtcd(ctx, next); err != nil {
			return err
		}
	}
	if err := j.stageDataDir(next); err != nil {
		return err
	}
	// An adopted member keeps an option of its own only until a change names that option.
	if h := j.self.Host; h.Adoption != nil {
		h.Adoption = h.Adoption.Under(former.Cluster.Etcd.ExtraArgs)
		if err := j.Root.SaveHost(h); err != nil {
			return err
		}
	}
	return state.Save(j.Root.Path(formerFile), former.Standalone())
}

// stagePrograms takes the next etcd and bootstrap out of their images, where they differ from the installed ones.
func (j *job) stagePrograms(ctx context.Context, former, next state.Self) error {
	etcdPath, ownPath := j.Root.Path(stagedProgram("etcd")), j.Root.Path(stagedProgram("bootstrap"))
	if err := errors.Join(os.RemoveAll(etcdPath), os.RemoveAll(ownPath)); err != nil {
		return err
	}
	_, isMember := next.Member()
	runsBinary, newImage := isMember && next.Cluster.Etcd.Run == spec.RunSystemd, former.Cluster.Image != next.Cluster.Image
	// An adopted host may have no source at all, and needs none for a change of settings.
	if !newImage && !runsBinary {
		return nil
	}
	s, err := openSupply(ctx, next)
	if err != nil {
		return err
	}
	defer s.Close()
	if runsBinary && !s.HasBinary("etcd", j.Root.Path(etcdProgram)) {
		if err := s.Extract(ctx, artifact.EtcdImage(next.Cluster), "etcd", etcdPath); err != nil {
			return err
		}
	}
	if !newImage {
		return nil
	}
	if err := s.Extract(ctx, next.Cluster.Image, "bootstrap", ownPath); err != nil {
		return err
	}
	// It must run here, and read the spec that it is to follow.
	check := exec.CommandContext(ctx, ownPath, "check", "-f", "/dev/stdin")
	check.Stdin = strings.NewReader(next.Config.File())
	if out, err := check.CombinedOutput(); err != nil {
		return fault.WithHint(fmt.Errorf("the program in %s does not accept the cluster file: %w\n%s", next.Cluster.Image, err, fault.Indent(string(out))), "name an image of bootstrap under `image`")
	}
	return nil
}

// tryEtcd has the next etcd read its flags and print its version.
func (j *job) tryEtcd(ctx context.Context, next state.Self) error {
	me, _ := next.Member()
	args := append(etcd.Flags(next.Cluster, me, next.Host.Address, etcd.Files{CA: state.EtcdCA, Cert: state.EtcdMember, Key: state.EtcdMember}), "--version")
	var out bytes.Buffer
	if next.Cluster.Etcd.Run == spec.RunSystemd {
		program := j.Root.Path(stagedProgram("etcd"))
		if _, err := os.Stat(program); err != nil {
			program = j.Root.Path(etcdProgram)
		}
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Stdout, cmd.Stderr = &out, &out
		if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
			return err
		}
	} else {
		e, err := j.Engines.Get(ctx, next.Host.Engine)
		if err == nil {
			_, err = e.Run(ctx, engine.Container{Name: "etcd-trial", Image: artifact.EtcdImage(next.Cluster), Entrypoint: []string{"/usr/local/bin/etcd"}, Command: args}, &out)
		}
		if err != nil {
			return err
		}
	}
	want := next.Cluster.Etcd.Version
	if strings.Contains(out.String(), "etcd Version: "+want.String()+"\n") {
		return nil
	}
	// The cause comes first, and a page of usage after it.
	cause, _, _ := strings.Cut(out.String(), "\n")
	return fault.WithHint(fmt.Errorf("%s does not start as etcd %s with these settings:\n%s", artifact.EtcdImage(next.Cluster), want, fault.Indent(cause)),
		"correct etcd.extraArgs, etcd.version or etcd.image")
}
