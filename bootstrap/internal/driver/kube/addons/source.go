package addons

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// Source is an add-on as a configuration wants it.
type Source struct {
	Name string
	// Version changes whenever its objects do. It is known without reading a user's manifest.
	Version string
	objects func() ([]*unstructured.Unstructured, error)
}

var errNotStored = fault.New("the secrets do not hold its manifest", "set the add-on's `manifest` to its file, in place of any `digest`, and run `bootstrap apply`")

// Sources returns c's add-ons. stored is pki.Secrets.Texts.
func Sources(c *spec.Cluster, stored map[string]spec.Packed) (all []Source) {
	for _, a := range c.Addons {
		version := sha256.New()
		_, _ = fmt.Fprint(version, a.Digest, mirrorNames(c)) // A hash takes every write.
		if a.BuiltIn() {
			text, _ := Manifest(c, a, nil) // objects has the error.
			_, _ = fmt.Fprint(version, text)
		}
		all = append(all, Source{a.Name, fmt.Sprintf("%.12x", version.Sum(nil)), sync.OnceValues(func() ([]*unstructured.Unstructured, error) {
			text, err := Manifest(c, a, stored)
			if err != nil {
				return nil, err
			}
			objs, err := parse([]byte(text))
			return objs, cmp.Or(err, moveImages(c, objs...))
		})})
	}
	return all
}

// Manifest returns the text of an add-on's manifest, which may hold Secrets.
func Manifest(c *spec.Cluster, a spec.Addon, stored map[string]spec.Packed) (string, error) {
	if a.BuiltIn() {
		text, err := Builtin(c, a.Name)
		return string(text), err
	}
	if content := cmp.Or(a.Content, stored[a.Digest]); content != "" {
		return content.Text()
	}
	return "", errNotStored
}

// AddonImages lists the images that c's add-ons run, under the names that their pods get.
func AddonImages(c *spec.Cluster, stored map[string]spec.Packed) (names []string, err error) {
	for i, s := range Sources(c, stored) {
		objs, err := s.objects()
		images := imagesOf(objs)
		if c.Addons[i].BuiltIn() {
			images, err = BuiltinImages(c, s.Name)
		}
		if err != nil {
			return nil, fmt.Errorf("add-on %s: %w", s.Name, err)
		}
		names = append(names, images...)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}
