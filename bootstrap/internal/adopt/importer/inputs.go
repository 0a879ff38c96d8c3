package importer

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/adopt/importer/source"
	"example.com/bootstrap/bootstrap/internal/spec"
)

type inputKind int

const (
	otherFile inputKind = iota
	unitFile
	dropInFile
	environmentFile
	etcdFile
	cfsslJSON
	kubeadmFile
	calicoFile
	hostsFile
)

// input is one file that was given, or found in a folder that was.
type input struct {
	path string
	kind inputKind
	data []byte
	// named says that the user gave the file itself.
	named bool
	// tree has no root where the file stands alone, so that this machine's own files are not mixed in.
	tree source.Tree
}

type signature struct {
	kind inputKind
	// Every match contains one of words, which spares most files the slow pattern.
	words   string
	pattern *regexp.Regexp
}

// signatures tell a file's kind by its text, loosely, so that a damaged file still reaches its parser
// and is refused there rather than passed over. The first that matches counts.
var signatures = sync.OnceValue(func() []signature {
	return []signature{
		{otherFile, "bootstrap/", regexp.MustCompile(`(?m)^apiVersion\W+bootstrap/`)}, // An earlier import's output.
		{dropInFile, "[Unit] [Service] ExecStart Environment", regexp.MustCompile(`(?m)^[\s\pZ]*(\[(Unit|Service)\]|(ExecStart|Environment|EnvironmentFile)\s*=)`)},
		{kubeadmFile, "kubeadm.k8s.io/ .config.k8s.io/ Configuration", regexp.MustCompile(`(?m)^[^#\n]*(apiVersion\W+(kubeadm|kubelet\.config|kubeproxy\.config)\.k8s\.io/|kind\W+(Cluster|Init|Join|Kubelet|KubeProxy)Configuration\b)`)},
		{calicoFile, "calico/node", regexp.MustCompile(`(?m)^[^#\n]*image\W.*calico/node\b`)},
		{environmentFile, "ETCD_ --initial-cluster --listen-", regexp.MustCompile(`(?m)^[#\s\pZ]*(export\s+)?(ETCD_[A-Z_]+[\s\pZ]*=|\w+=.*--(initial-cluster|listen-(client|peer)-urls)\b)`)},
		{cfsslJSON, "{", regexp.MustCompile(`(?is)^\s*((//|#|\x60)[^\n]*\s*|/\*.*?\*/\s*)*\{.*["'“](CN|signing|algo)["'”]\s*:`)},
		{etcdFile, "data-dir initial-cluster -urls -transport-security", regexp.MustCompile(`(?m)(^|[{,])[\s\pZ]*["']?(data-dir|initial-cluster|(listen|advertise|initial-advertise)-(client|peer)-urls|(client|peer)-transport-security)["']?\s*:`)},
	}
})

func classify(name string, data []byte) (inputKind, error) {
	text, err := spec.Decode(name, data)
	switch base := filepath.Base(name); {
	case err != nil:
		return otherFile, err
	case strings.HasPrefix(text, "#!"):
		return otherFile, nil
	case strings.HasSuffix(base, ".service"):
		return unitFile, nil
	case base == "hosts":
		return hostsFile, nil
	}
	for _, s := range signatures() {
		if !containsAny(text, s.words) || !s.pattern.MatchString(text) {
			continue
		}
		if s.kind == dropInFile && filepath.Ext(name) != ".conf" {
			return unitFile, nil
		}
		return s.kind, nil
	}
	return otherFile, nil
}

// containsAny takes words with spaces between them.
func containsAny(text, words string) bool {
	return slices.ContainsFunc(strings.Fields(words), func(word string) bool { return strings.Contains(text, word) })
}

// maxFiles bounds a walk, which is far more than a host's /etc holds.
const maxFiles = 50_000

// collector gathers the inputs.
type collector struct {
	root    string
	inputs  []*input
	notes   *source.Notes
	visited int
}

func (c *collector) add(path string) error {
	path = c.underRoot(path)
	info, err := os.Stat(path)
	if err != nil {
		return fault.Usage(fault.WithHint(err, "check the path; in a container, mount the files first"))
	}
	if info.IsDir() {
		return c.walk(path)
	}
	in, err := c.read(path, true)
	if err == nil && in.kind == otherFile {
		err = source.Place{File: path}.Refuse(kindsHint, "this kind of file can't be imported, or it sets nothing")
	}
	return err
}

const kindsHint = "give etcd's environment file, unit, drop-in or YAML file, cfssl's JSON files, or kubeadm's configuration"

// underRoot takes an absolute path as the host's, where the root has such a file.
func (c *collector) underRoot(path string) string {
	if c.root != "" && filepath.IsAbs(path) {
		if _, inside := within(c.root, path); !inside {
			if local, found := (source.Tree{Root: c.root}).Find(path); found {
				return local
			}
		}
	}
	return filepath.Clean(path)
}

func (c *collector) read(path string, named bool) (*input, error) {
	if i := slices.IndexFunc(c.inputs, func(in *input) bool { return sameFile(in.path, path) }); i >= 0 {
		return c.inputs[i], nil
	}
	in := &input{path: path, named: named, tree: source.Tree{Root: c.root}}
	if c.root == "" {
		in.tree.Root = impliedRoot(path)
	}
	var err error
	if in.data, err = source.Read(path); err != nil {
		return in, err
	}
	if in.kind, err = classify(path, in.data); in.kind != otherFile {
		c.inputs = append(c.inputs, in)
	}
	return in, err
}

// walk reads a folder, without links, hidden files, backup copies and the folders of a running system.
func (c *collector) walk(dir string) error {
	return filepath.WalkDir(dir+string(filepath.Separator), func(path string, e fs.DirEntry, err error) error {
		if c.visited++; c.visited > maxFiles {
			return source.Place{File: dir}.Refuse("name the files, or the folders that hold them", "the folder holds more than %d files", maxFiles)
		}
		if err != nil {
			c.notes.Add(source.Gap, source.Place{File: path}, "", "", "is not read: %v", err)
			return nil
		}
		hidden := strings.HasPrefix(e.Name(), ".") && filepath.Clean(path) != dir
		switch abs, _ := filepath.Abs(path); {
		case e.IsDir() && (hidden || slices.Contains([]string{"/proc", "/sys", "/dev"}, abs)):
			return fs.SkipDir
		case !e.IsDir():
			c.found(path, e)
		}
		return nil
	})
}

var layoutPattern = regexp.MustCompile(`^(.*?)(/usr/local/lib/systemd/|/usr/lib/systemd/|/lib/systemd/|/run/systemd/|/etc/[^/]+/|/etc/hosts$)`)

// impliedRoot returns the folder that stands for "/", for a file that lies where it would on a host.
func impliedRoot(path string) string {
	abs, err := filepath.Abs(path)
	match := layoutPattern.FindStringSubmatch(abs)
	if err != nil || match == nil {
		return ""
	}
	if rest := abs[len(match[1]):]; strings.HasSuffix(path, rest) && len(path) > len(rest) {
		return strings.TrimSuffix(path, rest) // Notes then spell it as the user did.
	}
	return filepath.Clean(match[1] + "/")
}

// within returns a local file's path on the host whose "/" is root.
func within(root, path string) (hostPath string, inside bool) {
	absRoot, rootErr := filepath.Abs(root)
	abs, err := filepath.Abs(path)
	if root == "" || rootErr != nil || err != nil {
		return "", false
	}
	rel, err := filepath.Rel(absRoot, abs)
	return filepath.Join("/", rel), err == nil && filepath.IsLocal(rel)
}

func sameFile(a, b string) bool {
	x, errA := os.Stat(a)
	y, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(x, y)
}

// nearest returns those of the inputs whose folders have the most in common with path's.
func nearest(path string, inputs []*input) []*input {
	parts := func(p string) []string {
		abs, _ := filepath.Abs(filepath.Dir(p)) // With no working directory, all are equally near.
		return append(strings.Split(abs, "/"), "")
	}
	var best []*input
	most, own := -1, parts(path)
	for _, in := range inputs {
		n, other := 0, parts(in.path)
		for n < min(len(own), len(other)) && own[n] == other[n] {
			n++
		}
		if n > most {
			best, most = nil, n
		}
		if n == most {
			best = append(best, in)
		}
	}
	return best
}

func ofKind(inputs []*input, kinds ...inputKind) []*input {
	return slices.DeleteFunc(slices.Clone(inputs), func(in *input) bool { return !slices.Contains(kinds, in.kind) })
}
