package role

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/kube/addons"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// SeedTexts stores the listed files of a host's cluster file, and the manifests that it names. It passes over a manifest that is absent: an etcd host
// needs none, and a rebuilt master gets them from the others.
func SeedTexts(root state.Root, clusterFile string, c *spec.Cluster, s *pki.Secrets) (*pki.Secrets, error) {
	if !s.Complete() {
		return s.StoreTexts(c)
	}
	if err := addons.Read(c, clusterFile, func(a spec.Addon) (spec.Packed, error) {
		if filepath.IsAbs(a.Manifest) {
			a.Manifest = root.Path(a.Manifest)
		}
		content, err := spec.ManifestsBeside(root.Path(clusterFile))(a)
		if errors.Is(err, fs.ErrNotExist) {
			return "", nil
		}
		return content, err
	}, s.Texts); err != nil {
		return nil, err
	}
	return s.StoreTexts(c)
}

// checkAddons holds for every master of a new cluster, since the files of any of them may become its configuration.
func (r *run) checkAddons(ctx context.Context) error {
	self := r.current()
	if self.Host.Role != spec.Master || self.Config.Generation > 0 {
		return nil
	}
	i := slices.IndexFunc(self.Cluster.Addons, func(a spec.Addon) bool { return !a.BuiltIn() && self.Secrets.Texts[a.Digest] == "" })
	if i < 0 {
		return nil
	}
	a := self.Cluster.Addons[i]
	lack := "the manifest of add-on " + a.Name + " is not in " + r.opts.secretsFile()
	if a.Manifest != "" {
		lack = "the manifest of add-on " + a.Name + " is not at " + a.ManifestPath(r.opts.ClusterFile)
	}
	answers, _ := r.Network.Survey(ctx, self)
	formed := slices.IndexFunc(answers, func(a peers.Answer[peers.Report]) bool { return a.Reply.Generation > 0 })
	switch {
	case formed < 0:
		return fault.Usage(fault.New(lack, "nothing was changed; every master of a new cluster needs the manifests, at the paths that `manifest` has in the cluster file"))
	case answers[formed].Peer.Role != spec.Master:
		plan.Warnf(ctx, "%s; unless another master has it, give it to `bootstrap apply` afterwards", lack)
	}
	return nil
}
