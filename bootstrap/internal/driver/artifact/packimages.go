package artifact

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/images/archive"
	"example.com/bootstrap/images/bundle"
)

// wanted lists the cluster's images, the bootstrap image first.
func wanted(c *spec.Cluster, networkImages []string) []bundle.Image {
	r := Release(c)
	var all []bundle.Image
	add := func(purpose bundle.Purpose, refs ...string) {
		for _, ref := range refs {
			all = append(all, bundle.Image{Name: ref, Purpose: purpose})
		}
	}
	add(bundle.Bootstrap, c.Image)
	add(bundle.Node, r.Pause(), r.Proxy(), r.CoreDNS())
	// An image that is named twice keeps its first purpose, so those for every node come early.
	add(bundle.Network, networkImages...)
	add(bundle.Extra, c.Bundle.ExtraImages...)
	add(bundle.ControlPlane, r.APIServer(), r.ControllerManager(), r.Scheduler())
	if c.Etcd.External == nil {
		add(bundle.Etcd, EtcdImage(c))
	}
	return all
}

// BundleServes refuses a bundle that is for another Kubernetes version than c, or lacks an image that c
// names.
func BundleServes(ctx context.Context, b *bundle.Reader, c *spec.Cluster, arch string) error {
	const hint = "make a bundle from this cluster file with `bootstrap bundle create`"
	if version := c.Kubernetes.Version.String(); b.Manifest != nil && b.Manifest.Kubernetes != version {
		return fault.New(fmt.Sprintf("%s is for Kubernetes %s, and the cluster is at %s", b.Name, b.Manifest.Kubernetes, version),
			"set kubernetes.version to what the cluster runs, if the file names none; or "+hint)
	}
	var faults []error
	for _, want := range wanted(c, nil) {
		_, err := b.Image(ctx, want.Name, arch)
		faults = append(faults, err)
	}
	if c.Network.Manifest != "" && b.Manifest != nil && len(b.Files(bundle.Network)) == 0 {
		faults = append(faults, errors.New(b.Name+" has no network manifest"))
	}
	return fault.WithHint(errors.Join(faults...), hint)
}

func (p *Pack) images(ctx context.Context) ([]bundle.ImageContent, error) {
	var found []bundle.ImageContent
	var faults []error
	seen := map[string]bool{}
	for _, want := range wanted(p.opts.Cluster, p.opts.NetworkImages) {
		name, err := archive.Normalize(want.Name)
		if err != nil {
			return nil, err
		}
		if seen[name] {
			continue
		}
		seen[name] = true
		image, source, err := p.image(ctx, name, want.Purpose)
		switch {
		case err == nil:
			p.opts.Logf("%s: from %s", name, source)
			found = append(found, bundle.ImageContent{Purpose: want.Purpose, Image: image})
		case errors.Is(err, archive.ErrNoImage):
			faults = append(faults, err)
		default:
			// A registry that can't be reached would fail as slowly for each of the others.
			return nil, errors.Join(append(faults, err)...)
		}
	}
	return found, errors.Join(faults...)
}

// image returns the image name and says where it is from.
func (p *Pack) image(ctx context.Context, name string, purpose bundle.Purpose) (archive.Image, string, error) {
	// A source with an unusable image of this name doesn't end the search: there may be an archive
	// for each architecture.
	var unusable error
	for _, source := range p.archives {
		image, err := source.Image(ctx, name, p.opts.Arch)
		if err == nil {
			return image, source.Name, nil
		} else if !errors.Is(err, archive.ErrNoImage) {
			unusable = errors.Join(unusable, err)
		}
	}
	if unusable != nil {
		return archive.Image{}, "", unusable
	}
	if p.opts.Engine != nil {
		image, err := p.export(ctx, name)
		if !errors.Is(err, archive.ErrNoImage) {
			return image, "the local engine", err
		}
	}
	if purpose == bundle.Bootstrap && p.opts.SelfRoot != "" && p.opts.Arch == runtime.GOARCH {
		image, err := Self(p.opts.SelfRoot, name, p.opts.Arch)
		return image.Checked(), "the running image", err
	}
	absent := fmt.Errorf("%w: %s for linux/%s", archive.ErrNoImage, name, p.opts.Arch)
	if IsLocalOnly(name) {
		return archive.Image{}, "", fault.WithHint(absent, "the default bootstrap image is never pulled: give its archive with --from, "+
			"add --from-engine, run this command from the image, or set `image` in the cluster file")
	}
	if p.opts.Client == nil {
		return archive.Image{}, "", fault.WithHint(absent, "give an archive that has it with --from, or leave out --offline")
	}
	image, err := p.opts.Client.Image(ctx, name, p.opts.Arch)
	return image, "its registry", err
}

func (p *Pack) export(ctx context.Context, name string) (archive.Image, error) {
	stream, err := p.opts.Engine(ctx, name, p.opts.Arch)
	if err != nil {
		return archive.Image{}, err
	}
	defer stream.Close()
	source, err := bundle.Spool(ctx, "the local engine", stream, p.opts.ScratchDir)
	if err != nil {
		return archive.Image{}, err
	}
	p.open = append(p.open, source)
	image, err := source.Image(ctx, name, p.opts.Arch)
	return image, fault.WithHint(err, "pull it into the engine for linux/%s, or leave out --from-engine", p.opts.Arch)
}
