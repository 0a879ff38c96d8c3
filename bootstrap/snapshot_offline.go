package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster/backup"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// VerifyOptions are the flags of `snapshot verify`.
type VerifyOptions struct {
	SnapshotSource
	Store Store
	// SecretsFile holds the keys that must decrypt the snapshot's Secrets, or is empty.
	SecretsFile string
	// Scratch is where the trial restore goes, or is empty.
	Scratch string
}

// VerifiedSnapshot is a snapshot that restores.
type VerifiedSnapshot struct {
	Snapshot string `json:"snapshot"`
	// Place is where it was found by name.
	Place string `json:"place,omitempty"`
	backup.Contents
	// Decrypted says that there were keys to try, and that they opened all that is encrypted.
	Decrypted bool `json:"decrypted"`
}

// VerifySnapshot restores a snapshot to a scratch folder. Its Secrets are tried with the keys of SecretsFile,
// or else of the backup itself, or else of this master where it was found by name.
func VerifySnapshot(ctx context.Context, o VerifyOptions) (v VerifiedSnapshot, err error) {
	key, err := o.key()
	if err != nil {
		return v, err
	}
	err = inScratch(o.Scratch, func(work string) error {
		opened, err := o.open(ctx, o.Store, key, key != nil, work)
		if err != nil {
			return err
		}
		keys, known, err := o.keys(opened, key)
		if err != nil {
			return err
		}
		v.Snapshot, v.Place, v.Decrypted = opened.Name, opened.Place, known
		if v.Contents, err = backup.Examine(ctx, opened, work, keys); err != nil || !known {
			return err
		}
		return v.Readable()
	})
	return v, err
}

func (o VerifyOptions) keys(opened backup.Opened, key backup.RecoveryKey) (_ backup.Keys, known bool, err error) {
	var data []byte
	name := o.SecretsFile
	switch {
	case name != "":
		data, err = spec.ReadFile(name)
		err = fault.Usage(err)
	case key != nil:
		name = "the backup's secrets"
		data, err = opened.Manifest.OpenSecrets(key)
	case o.IsFile() || o.Store.Given():
		return nil, false, nil
	default:
		self, err := state.Local.Self()
		if err != nil || self.Host.Role != spec.Master {
			return nil, false, err
		}
		keys, err := backup.KeysOf(self)
		return keys, true, err
	}
	if err != nil {
		return nil, false, fmt.Errorf("%s: %w", opened.Name, err)
	}
	secrets, err := pki.ParseSecrets(name, data)
	if err != nil {
		return nil, false, err
	}
	return backup.KeysIn(secrets), true, nil
}

// UnpackOptions are the flags of `snapshot unpack`.
type UnpackOptions struct {
	SnapshotSource
	Store Store
	// SecretsFrom names the backup whose secrets are written, as Snapshot does. Empty stands for the newest secrets.
	SecretsFrom string
	Dir         string
	DryRun      bool
}

// UnpackResult lists what Unpack wrote.
type UnpackResult struct {
	Snapshot string `json:"snapshot"`
	// SecretsFrom is the backup that the secrets were taken from, or this master.
	SecretsFrom string   `json:"secretsFrom"`
	Files       []string `json:"files"`
	DryRun      bool     `json:"dryRun"`
}

// UnpackSnapshot verifies a backup, and writes its cluster file, its snapshot and the newest secrets. It overwrites nothing.
func UnpackSnapshot(ctx context.Context, o UnpackOptions) (result UnpackResult, err error) {
	key, err := o.key()
	if err != nil {
		return result, err
	} else if key == nil {
		return result, fault.Usage(fault.New("only the recovery key opens a backup's secrets", "add --recovery-key FILE"))
	}
	snapshotName, manifestName := backup.Files("snapshot")
	result.DryRun = o.DryRun
	var present []string
	for _, name := range []string{"cluster.yaml", "secrets.yaml", manifestName, snapshotName} {
		path := filepath.Join(o.Dir, name)
		if _, err := os.Lstat(path); err == nil {
			present = append(present, path)
		}
		result.Files = append(result.Files, path)
	}
	if len(present) > 0 {
		return result, fault.New("these exist, and unpack never overwrites: "+strings.Join(present, ", "), "name another --dir")
	}
	err = inScratch("", func(work string) error {
		self, catalog, err := o.search(ctx, o.Store, key, false)
		if err == nil && o.IsFile() && o.Store.Given() {
			catalog, err = o.Store.catalog(ctx, key)
		}
		if err != nil {
			return err
		}
		opened, err := o.openIn(ctx, self, catalog, key, work)
		if err != nil {
			return err
		}
		secrets, err := catalog.SecretsFor(ctx, self, opened, o.SecretsFrom, key, work)
		if err != nil {
			return err
		}
		result.Snapshot, result.SecretsFrom = opened.Name, secrets.From
		manifest, err := state.Encode(opened.Manifest)
		if err != nil {
			return err
		}
		if _, err := backup.Examine(ctx, opened, work, nil); err != nil || o.DryRun {
			return err
		}
		file := state.Config{Cluster: opened.Manifest.Cluster, Secrets: string(secrets.File)}.CommittedFile()
		return writeUnpacked(o.Dir, opened.Path, snapshotName, []newFile{
			{"cluster.yaml", []byte(file), spec.FileMode(file)}, {"secrets.yaml", secrets.File, 0o600}, {manifestName, manifest, 0o600},
		})
	})
	return result, err
}

// writeUnpacked writes all of the files or none.
func writeUnpacked(dir, from, name string, small []newFile) error {
	f, err := os.Open(from)
	if err != nil {
		return err
	}
	defer f.Close()
	to := filepath.Join(dir, name)
	if err := atomicfile.Copy(to, f, 0o600); err != nil {
		return err
	}
	giveToFolderOwner(to)
	if err := create(dir, small); err != nil {
		return errors.Join(err, os.Remove(to))
	}
	return nil
}
