package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/e2e/lab"
	"example.com/bootstrap/images/archive"
	"example.com/bootstrap/images/bundle"
)

// auditPolicy is that of the default profile, from the root of the checkout.
const auditPolicy = "bootstrap/internal/spec/profile/audit-policy.yaml"

// shareManualFiles cuts the bundle into what the script needs: an archive of images for each role, and
// the programs. The script gets this work for free, and checks no digest.
func shareManualFiles(ctx context.Context, l *lab.Lab, clusterFile []byte) error {
	product, err := l.Product(ctx)
	if err != nil {
		return err
	}
	path, err := l.Parts.Bundle(ctx, product, clusterFile)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(l.Parts.Dir, "bench")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	b, err := bundle.Open(ctx, path, dir, path)
	if err != nil {
		return err
	}
	defer b.Close()
	if err := errors.Join(cutImages(ctx, b, dir), cutPrograms(ctx, b, dir, release(l).EtcdImage())); err != nil {
		return err
	}
	cfssl, err := l.Parts.Cfssl(ctx)
	if err != nil {
		return err
	}
	files, err := filepath.Glob(filepath.Join(dir, "*"))
	for _, file := range append(files, filepath.Join(cfssl, "cfssl"), filepath.Join(cfssl, "cfssljson"), auditPolicy) {
		if err == nil {
			_, err = l.Share(file, filepath.Base(file))
		}
	}
	return err
}

func cutImages(ctx context.Context, b *bundle.Reader, dir string) error {
	for role, uses := range map[lab.Role]func(bundle.Purpose) bool{
		lab.Etcd:   func(p bundle.Purpose) bool { return p == bundle.Etcd },
		lab.Master: func(p bundle.Purpose) bool { return p != bundle.Etcd },
		lab.Worker: func(p bundle.Purpose) bool { return p != bundle.Etcd && p != bundle.ControlPlane },
	} {
		var list []archive.Image
		for _, entry := range b.Images() {
			image, err := b.Image(ctx, entry.Name, b.Manifest.Architecture)
			if err != nil {
				return err
			}
			if uses(entry.Purpose) {
				list = append(list, image)
			}
		}
		f, err := os.Create(filepath.Join(dir, string(role)+".tar"))
		if err != nil {
			return err
		}
		if err := errors.Join(archive.Write(ctx, f, list...), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

func cutPrograms(ctx context.Context, b *bundle.Reader, dir, etcdImage string) error {
	for _, f := range b.Files(bundle.Node) {
		content, err := b.Content(f)
		if err != nil {
			return err
		}
		r, err := content.Open(ctx)
		if err != nil {
			return err
		}
		if err := errors.Join(atomicfile.Copy(filepath.Join(dir, f.Name), r, 0o755), r.Close()); err != nil {
			return err
		}
	}
	image, err := b.Image(ctx, etcdImage, b.Manifest.Architecture)
	for _, name := range []string{"etcd", "etcdctl"} {
		if err == nil {
			err = image.Extract(ctx, []string{"usr/local/bin/" + name}, func(r io.Reader) error { return atomicfile.Copy(filepath.Join(dir, name), r, 0o755) })
		}
	}
	return err
}
