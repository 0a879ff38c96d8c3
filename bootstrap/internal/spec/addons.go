package spec

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"example.com/bootstrap/bootstrap/fault"
)

// The add-ons that need no manifest.
const (
	MetricsServer = "metrics-server"
	LocalStorage  = "local-storage"
)

const (
	maxManifestSize = 16 << 20
	// maxPackedSize is for all manifests together. A change keeps the old and the new ones in one key of etcd.
	maxPackedSize = 400 << 10
)

// Addon is a set of objects that is applied, updated and pruned. A built-in one has only a name.
type Addon struct {
	Name string `yaml:"name"`
	// Manifest is a path, absolute or relative to the cluster file.
	Manifest string `yaml:"manifest,omitempty"`
	// Digest takes the place of Manifest once the masters' secrets hold the content, which may include Secrets.
	Digest string `yaml:"digest,omitempty"`
	// Content is set by ReadManifests.
	Content Packed `yaml:"-"`
}

// BuiltIn reports whether the add-on's manifest is bootstrap's own.
func (a Addon) BuiltIn() bool { return a.Manifest == "" && a.Digest == "" }

// HasBuiltIn reports whether the cluster has the built-in add-on of that name.
func (c *Cluster) HasBuiltIn(name string) bool {
	return slices.ContainsFunc(c.Addons, func(a Addon) bool { return a.Name == name && a.BuiltIn() })
}

// Packed is the text of a manifest or a listed file as it is stored and sent: compressed, and in base64.
type Packed string

// Pack compresses a text.
func Pack(text string) Packed {
	level := zstd.SpeedBestCompression
	if len(text) <= maxFileBytes {
		// The best level clears 34 MB of tables first, and only a large manifest comes near the limit.
		level = zstd.SpeedDefault
	}
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(1)) // The options are valid.
	return Packed(base64.StdEncoding.EncodeToString(encoder.EncodeAll([]byte(text), nil)))
}

// Text undoes Pack.
func (p Packed) Text() (string, error) {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(2*maxManifestSize), zstd.WithDecoderConcurrency(1)) // The options are valid.
	defer decoder.Close()
	data, err := base64.StdEncoding.DecodeString(string(p))
	if err == nil {
		data, err = decoder.DecodeAll(data, nil)
	}
	if err != nil {
		return "", fault.New("the stored manifest is damaged", "set the add-on's `manifest` to its file, and run `bootstrap apply`")
	}
	return string(data), nil
}

// DecodeManifest is Decode for Kubernetes objects, which may be as large as a rendered Helm chart.
func DecodeManifest(name string, data []byte) (string, error) {
	return decode(name, data, maxManifestSize)
}

// A ManifestSource returns the content of an add-on's manifest.
type ManifestSource func(Addon) (Packed, error)

// ManifestPath is where the add-on's manifest lies, given the path of the cluster file.
func (a Addon) ManifestPath(clusterFile string) string {
	if filepath.IsAbs(a.Manifest) {
		return a.Manifest
	}
	return filepath.Join(filepath.Dir(clusterFile), a.Manifest)
}

// ManifestsBeside reads manifests from the disk that has this cluster file.
func ManifestsBeside(clusterFile string) ManifestSource {
	return func(a Addon) (Packed, error) {
		path := a.ManifestPath(clusterFile)
		f, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer f.Close()
		data, err := io.ReadAll(io.LimitReader(f, maxManifestSize+1))
		if err != nil {
			return "", err
		}
		text, err := DecodeManifest(path, data)
		if err != nil {
			return "", err
		}
		// Even an empty file gets a content, which tells it from one that was not read.
		return Pack(cmp.Or(text, "\n")), nil
	}
}

// ReadManifests gives each add-on that names a manifest its Content. Its error is a usage fault that wraps Problems.
func (c *Cluster) ReadManifests(from ManifestSource) error {
	var r report
	var inManifests Problems
	size := 0
	for i := range c.Addons {
		a, field := &c.Addons[i], item("addons", i)+".manifest"
		if a.Manifest == "" {
			continue
		}
		var err error
		a.Content, err = from(*a)
		if problems := (Problems{}); errors.As(err, &problems) {
			problems[0].Class = InManifest
			inManifests = append(inManifests, problems...)
		} else if errors.Is(err, fs.ErrNotExist) {
			r.fail(field, "correct the path; a relative one starts at the cluster file's folder", "%v", err)
		} else if err != nil {
			r.fail(field, "name one file of YAML or JSON that you can read; render a chart or a kustomization into a file first", "%v", err)
		}
		size += len(a.Content)
	}
	r.reject("addons", CheckPackedSize(size))
	if c.locate != nil {
		r.faults = c.locate(r.faults)
	}
	return append(r.faults, inManifests...).asError()
}

// CheckPackedSize refuses manifests whose Packed forms have this length together.
func CheckPackedSize(length int) error {
	if size := base64.StdEncoding.DecodedLen(length); size > maxPackedSize {
		return fault.New(fmt.Sprintf("the manifests take %d KiB when compressed, and etcd can keep %d KiB during a change", size>>10, maxPackedSize>>10),
			"install the largest add-on with kubectl or Helm instead")
	}
	return nil
}

var (
	addonNamePattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)
	digestPattern    = regexp.MustCompile(`^hmac-[0-9a-f]{24}$`)
)

func (r *report) checkAddons(c *Cluster) {
	builtIn := []string{MetricsServer, LocalStorage}
	for i, a := range c.Addons {
		field := item("addons", i)
		switch {
		case a.Name == "":
			r.fail(field+".name", "write {name: mine, manifest: ./mine.yaml}", "is missing")
		case !addonNamePattern.MatchString(a.Name):
			r.fail(field+".name", "use up to 63 lower-case letters and digits, with - between them", "%s is not an add-on's name", quote(a.Name))
		case slices.ContainsFunc(c.Addons[:i], func(other Addon) bool { return other.Name == a.Name }):
			r.fail(field+".name", "give each add-on its own name", "%s is listed twice", a.Name)
		case a.BuiltIn() && !slices.Contains(builtIn, a.Name):
			r.fail(field+".name", "add `manifest: PATH` for your own add-on; for a built-in one, "+suggest(a.Name, builtIn), "%s is not a built-in add-on, and has no manifest", a.Name)
		case !a.BuiltIn() && slices.Contains(builtIn, a.Name):
			r.fail(field+".name", "remove `manifest` to use the built-in add-on, or choose another name", "%s is the name of a built-in add-on", a.Name)
		}
		switch {
		case a.Manifest != "" && a.Digest != "":
			r.fail(field+".digest", "remove `digest` to apply the file, or `manifest` to keep what the cluster has stored", "can't be used together with `manifest`")
		case a.Digest != "" && !digestPattern.MatchString(a.Digest):
			r.fail(field+".digest", "use the one that `bootstrap config get` prints, or replace the key with `manifest: PATH`", "is not the digest of a stored manifest")
		case strings.Contains(a.Manifest, "://"):
			r.fail(field+".manifest", "download it, and give the file's path", "is a URL")
		case strings.Contains(a.Manifest, "\n"):
			r.fail(field+".manifest", "save the objects in a file, and give its path", "is not a path")
		}
	}
	if c.Etcd.Only && len(c.Addons) > 0 {
		r.fail("addons", "run `bootstrap master` on every host first, and add them with `bootstrap apply`", "need Kubernetes, and this cluster has only etcd")
	}
}

// unreadManifest stands in a comparison for the digest of a manifest that is not stored.
const unreadManifest = "a manifest"

// flattenAddons moves the add-ons into values. They go by name, since neither their order nor a path is a change.
func (c *Cluster) flattenAddons(values map[string]string) {
	for _, a := range c.Addons {
		value := cmp.Or(a.Digest, unreadManifest)
		if a.BuiltIn() {
			value = "built-in"
		}
		values["addons["+a.Name+"]"] = value
	}
	c.Addons = nil
}

// onlyUnread reports whether one side merely lacks a manifest that the other has stored, as an etcd host does.
func (c Change) onlyUnread() bool {
	return strings.HasPrefix(c.Field, "addons[") &&
		(c.From == unreadManifest && digestPattern.MatchString(c.To) || c.To == unreadManifest && digestPattern.MatchString(c.From))
}
