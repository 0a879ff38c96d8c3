package task

import (
	"context"
	"os"
	"reflect"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/internal/node/role"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// updateSeeds keeps the host's own two files from undoing the change at a later `apply`, and gives the
// user the present secrets. A cluster file that says something else is kept beside the new one.
func (j *job) updateSeeds(ctx context.Context) error {
	// The file may be the one that is being applied, and only the last pass has all that it says.
	if j.self.Host.Role != spec.Master || j.self.Cluster.Kubernetes.MovesEndpoint() {
		return j.updateSecretsFile()
	}
	clusterFile := j.Root.Path(state.ClusterFile)
	file := j.self.Config.File()
	stored, _, err := state.Config{Cluster: file}.Open()
	if err != nil {
		return err
	}
	if text, err := os.ReadFile(clusterFile); err == nil {
		// A role command that starts from these files takes the versions that they leave out from the secrets.
		own, _, err := spec.Parse(clusterFile, text)
		if err == nil {
			// A manifest here that is old or absent would undo the change too, or make that `apply` fail.
			_, err = role.SeedTexts(j.Root, state.ClusterFile, own, j.self.Secrets)
		}
		if err != nil || own.KeepVersions(j.self.Secrets.Versions()) != nil || len(spec.Changes(own, stored)) > 0 {
			plan.Infof(ctx, "rewriting %s; the old one is kept as %[1]s.old", state.ClusterFile)
			if err := atomicfile.Write(clusterFile+".old", text, spec.FileMode(string(text))); err != nil {
				return err
			}
			if err := atomicfile.Write(clusterFile, []byte(file), spec.FileMode(file)); err != nil {
				return err
			}
		}
	}
	return j.updateSecretsFile()
}

func (j *job) updateSecretsFile() error {
	secretsFile, stored := j.Root.Path(state.SecretsFile), j.self.Secrets
	// A user who has deleted the file does not want it there.
	text, err := os.ReadFile(secretsFile)
	if err != nil || j.self.Host.Role == spec.Worker {
		return nil
	}
	// An etcd host's file may hold other certificates than its record does, or all of the secrets, and is good until a CA changes.
	if own, err := pki.ParseSecrets(secretsFile, text); err == nil && (reflect.DeepEqual(own, stored) ||
		j.self.Host.Role == spec.EtcdRole && own.Etcd.Pins() == stored.Etcd.Pins() && own.Agent.Pins() == stored.Agent.Pins()) {
		return nil
	}
	return atomicfile.Write(secretsFile, []byte(j.self.Config.Secrets), 0o600)
}
