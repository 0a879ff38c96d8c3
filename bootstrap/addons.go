package bootstrap

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/kube/addons"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// manifestsInput names the upload that holds the add-ons' manifests, by the paths that the cluster file has for them.
const manifestsInput = "manifests"

// readAddons reads and checks the manifests that a cluster file on this machine names.
func readAddons(c *spec.Cluster, clusterFile string) error {
	return addons.Read(c, clusterFile, spec.ManifestsBeside(clusterFile), nil)
}

// attachManifests uploads the manifests that c names. The master reads none from its own disk.
func (r *RemoteCommand) attachManifests(c *spec.Cluster, clusterFile string) error {
	if err := c.ReadManifests(spec.ManifestsBeside(clusterFile)); err != nil {
		return err
	}
	contents := map[string]spec.Packed{}
	for _, a := range c.Addons {
		if a.Content != "" {
			contents[a.Manifest] = a.Content
		}
	}
	if len(contents) == 0 {
		return nil
	}
	data, _ := json.Marshal(contents) // Strings always encode.
	_, err := r.Attach(manifestsInput, "the add-ons' manifests", bytes.NewReader(data))
	return err
}

// UploadedManifests is the other end of attachManifests.
type UploadedManifests struct {
	// Path is empty if there are none. ClusterFile is that file's path on the client, and is only printed.
	Path, ClusterFile string
}

// ManifestsOf returns what a command has brought.
func ManifestsOf(r ReceivedCommand) *UploadedManifests {
	u := &UploadedManifests{Path: r.Paths[manifestsInput]}
	for _, in := range r.Inputs {
		if in.Name == "file" {
			u.ClusterFile = in.Shown
		}
	}
	return u
}

func (u UploadedManifests) read(a spec.Addon) (spec.Packed, error) {
	var contents map[string]spec.Packed
	if data, err := spec.ReadFile(u.Path); err != nil || json.Unmarshal(data, &contents) != nil || contents[a.Manifest] == "" {
		return "", errors.New("it was not uploaded; use the release of bootstrap that the cluster runs")
	}
	return contents[a.Manifest], nil
}

// readAddons takes the cluster's secrets, or nil, to find an object that a stored manifest has too.
func (o ApplyOptions) readAddons(c *spec.Cluster, secrets *pki.Secrets) error {
	var stored map[string]spec.Packed
	if secrets != nil {
		stored = secrets.Texts
	}
	if o.Upload != nil {
		return addons.Read(c, o.Upload.ClusterFile, o.Upload.read, stored)
	}
	return addons.Read(c, o.ClusterFile, spec.ManifestsBeside(o.ClusterFile), stored)
}

// addImagesOfAddons makes the add-ons' images a part of what c's bundle holds.
func addImagesOfAddons(c *spec.Cluster, clusterFile, secretsFile string) error {
	if len(c.Addons) == 0 {
		return nil
	}
	var stored map[string]spec.Packed
	secrets, err := readSecretsFile(cmp.Or(secretsFile, filepath.Join(filepath.Dir(clusterFile), filepath.Base(state.SecretsFile))))
	if err == nil {
		stored = secrets.Texts
	} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	if err := addons.Read(c, clusterFile, spec.ManifestsBeside(clusterFile), stored); err != nil {
		return err
	}
	images, err := addons.AddonImages(c, stored)
	if err != nil {
		return fault.Usage(fault.WithHint(fmt.Errorf("list the images: %w", err), "save the manifest with `bootstrap config get --addon NAME`, and name that file under `manifest` in place of `digest`"))
	}
	c.Bundle.ExtraImages = append(c.Bundle.ExtraImages, images...)
	return nil
}

// storedManifest returns the text of an add-on's manifest.
func storedManifest(self state.Self, name string) (string, error) {
	for _, a := range self.Cluster.Addons {
		if a.Name == name {
			return addons.Manifest(self.Cluster, a, self.Secrets.Texts)
		}
	}
	return "", fault.Usage(fault.New(fmt.Sprintf("the cluster has no add-on %q", name), "`bootstrap config get` lists them"))
}
