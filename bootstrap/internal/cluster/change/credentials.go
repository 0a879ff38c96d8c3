package change

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Files is what the user gave `apply`.
type Files struct {
	Cluster *spec.Cluster
	// Secrets is nil without a file. Only its credentials count.
	Secrets *pki.Secrets
	// SecretsNamed says that the user gave that file with --secrets.
	SecretsNamed bool
	// OwnFile is Wanted's.
	OwnFile bool
}

// Want completes the user's files with what the cluster has: its secrets, its members' names and, where the file names
// none, its versions. Those are the ones from before an open change, as long as that can be rolled back.
func (r *Request) Want(o Files, secrets *pki.Secrets) error {
	stored := r.Facts.Stored.Cluster
	for role, hosts := range map[spec.Role][]spec.Host{spec.Master: o.Cluster.Masters, spec.EtcdRole: o.Cluster.Etcd.Hosts} {
		for i, h := range hosts {
			if old, _ := stored.Host(role, h.ID); h.Member == (spec.Member{}) && old.Address == h.Address {
				hosts[i].Member = old.Member
			}
		}
	}
	if r.Open != nil && r.Progress.Final == "" {
		stored = r.Open.From.Cluster
	}
	if err := o.Cluster.KeepVersions(stored.Versions()); err != nil {
		return err
	}
	c, err := withCredentials(secrets, o)
	if err != nil {
		return err
	}
	r.Wanted = &Wanted{Config: Config{Cluster: o.Cluster, Registries: c.secrets.Registries, S3: c.secrets.S3}, OwnFile: o.OwnFile, changes: c.changes, costs: c.costs()}
	if err := r.wantTexts(o, secrets); err != nil {
		return err
	}
	r.Wanted.Workers = r.Digest(r.Wanted.Config)
	return nil
}

// Ignored returns one warning for all else in the secrets file that differs from the cluster's, or "".
func (o Files) Ignored(current *pki.Secrets) string {
	if o.Secrets == nil {
		return ""
	}
	keys := slices.DeleteFunc(o.Secrets.Differing(current), func(key string) bool { return key == "registries" || key == "s3" })
	if len(keys) == 0 {
		return ""
	}
	warning := fmt.Sprintf("`apply` takes only registries and s3 from the secrets file, and ignores these keys, which differ from the cluster's: %s", strings.Join(keys, ", "))
	if slices.ContainsFunc(keys, func(key string) bool {
		return slices.Contains([]string{"etcd", "kubernetes", "frontProxy", "agent", "serviceAccountKey", "encryptionKeys", "rotation"}, key)
	}) {
		warning += fmt.Sprintf(". `bootstrap %s` replaces CAs and keys; if this file is from before that, copy %s from a master", RotateCommand, state.SecretsFile)
	}
	return warning
}

// credentials is what a secrets file does to the cluster's. Nothing else of that file counts.
type credentials struct {
	secrets *pki.Secrets
	changes []spec.Change
	// removed and replaced name some of the changes.
	removed, replaced []string
}

// withCredentials merges the user's secrets file, if there is one, into the cluster's secrets. A file that merely lies
// beside the cluster file may be older than the cluster's, and nothing in it tells. So it can only add credentials.
// One that the user has named can also replace and remove them.
func withCredentials(current *pki.Secrets, o Files) (credentials, error) {
	next := *current
	c := credentials{secrets: &next}
	if given := o.Secrets; given != nil {
		if given.Agent.Cert != "" && given.ClusterID() != current.ClusterID() {
			return c, fault.New("the secrets file is another cluster's", "name this cluster's with --secrets, or move it away from the cluster file")
		}
		logins := map[string]pki.Credential{}
		maps.Copy(logins, current.Registries)
		maps.Copy(logins, given.Registries)
		for _, registry := range slices.Sorted(maps.Keys(logins)) {
			logins[registry] = merge(&c, "registries."+registry, current.Registries[registry], given.Registries[registry], o.SecretsNamed)
		}
		maps.DeleteFunc(logins, func(_ string, login pki.Credential) bool { return login == pki.Credential{} })
		next.Registries, next.S3 = logins, merge(&c, "s3", current.S3, given.S3, o.SecretsNamed)
	}
	switch {
	case len(c.replaced) > 0 && !o.SecretsNamed:
		return c, fault.Usage(fault.New(fmt.Sprintf("the secrets.yaml beside the cluster file has other credentials than the cluster (%s), and may be an older copy", strings.Join(c.replaced, ", ")),
			"nothing was changed. If they are new, name that file with --secrets FILE. If they are old, delete them from it, and the cluster keeps its own"))
	case o.Cluster.Backup.S3 != nil && next.S3.ID == "":
		return c, fault.Usage(fault.New("the cluster file has backup.s3, and the secrets have no key for it",
			"nothing was changed; add `s3: {accessKeyID: ID, secretAccessKey: KEY}` to secrets.yaml"))
	}
	return c, nil
}

// merge returns one credential, and notes how it changes.
func merge[T comparable](c *credentials, field string, was, given T, named bool) T {
	var unset T
	change := spec.Change{Field: "secrets: " + field, From: "(hidden)", To: "(hidden)"}
	switch {
	case given == was, given == unset && !named:
		return was
	case was == unset:
		change.From = "unset"
	case given == unset:
		change.To, c.removed = "unset", append(c.removed, field)
	default:
		c.replaced = append(c.replaced, field)
	}
	c.changes = append(c.changes, change)
	return given
}

// costs has what needs --yes.
func (c credentials) costs() (costs []string) {
	for _, field := range c.removed {
		costs = append(costs, fmt.Sprintf("the credential %s is removed, since the file of --secrets lacks it", field))
	}
	return costs
}
