package spec

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/spec/yamlnode"
)

// File is written on hosts, and mounted into the components whose flags name it. Its content may be a secret.
type File struct {
	Path    string `yaml:"path"`
	Content string `yaml:"content"`
	Roles   []Role `yaml:"roles,omitempty"`
	// Digest names the content in the secrets, and is written in its place. Content is empty on a host that lacks it.
	Digest string `yaml:"digest,omitempty"`
}

// localDigest starts a digest that says nothing about the content.
const localDigest = "local-"

// LocalDigest is the digest of a host that has no key to make the masters' one. It agrees with any other.
func (f File) LocalDigest() string {
	return fmt.Sprintf("%s%.12x", localDigest, sha256.Sum256([]byte(f.Path)))
}

// ReadFiles gives each listed file that has only a digest its content, if texts has that.
func (c *Cluster) ReadFiles(texts map[string]Packed) {
	for i, f := range c.Files {
		if f.Content == "" && texts[f.Digest] != "" {
			c.Files[i].Content, _ = texts[f.Digest].Text() // CheckContents reports one that is damaged.
		}
	}
}

// CheckContents refuses files of which only the digest is known.
func CheckContents(files []File) error {
	i := slices.IndexFunc(files, func(f File) bool { return f.Content == "" })
	if i < 0 {
		return nil
	}
	return fault.Usage(fault.New(fmt.Sprintf("the listed file %s has a digest, and the secrets have no text for it", files[i].Path),
		"give it `content`, or use the cluster file that `bootstrap config get` prints or `bootstrap snapshot unpack` writes"))
}

// WithContents returns the configuration in the form that has each known content in place of its digest.
func (c *Cluster) WithContents() *Cluster {
	whole := *c
	whole.Files = slices.Clone(c.Files)
	for i, f := range c.Files {
		if f.Content != "" {
			whole.Files[i].Digest = ""
		}
	}
	return &whole
}

// IsFor reports whether the hosts of a role get the file. Without roles, only masters do.
func (f File) IsFor(role Role) bool {
	return slices.Contains(f.Roles, role) || len(f.Roles) == 0 && role == Master
}

// blockText is text that the YAML library writes as a block without changing it.
var blockText = regexp.MustCompile(`^[!-~][^\x{85}\x{2028}\x{2029}]*$`)

// MarshalYAML implements yaml.Marshaler. It writes the digest if there is one, and otherwise the content, which is read back byte for byte.
func (f File) MarshalYAML() (any, error) {
	content := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: f.Content, Style: yaml.DoubleQuotedStyle}
	if strings.Contains(f.Content, "\n") && blockText.MatchString(f.Content) {
		content.Style = yaml.LiteralStyle
	}
	if f.Digest != "" {
		content = nil
	}
	return struct {
		Path    string     `yaml:"path"`
		Roles   []Role     `yaml:"roles,omitempty,flow"`
		Content *yaml.Node `yaml:"content,omitempty"`
		Digest  string     `yaml:"digest,omitempty"`
	}{f.Path, f.Roles, content, f.Digest}, nil
}

// AllFiles returns the profile's files and the user's.
func (c *Cluster) AllFiles() []File { return append(c.profileFiles(), c.Files...) }

// FilesFor returns the files of a role's hosts, ordered by path.
func (c *Cluster) FilesFor(role Role) []File {
	return sortedFiles(slices.DeleteFunc(c.AllFiles(), func(f File) bool { return !f.IsFor(role) }))
}

func sortedFiles(files []File) []File {
	return slices.SortedFunc(slices.Values(files), func(a, b File) int { return strings.Compare(a.Path, b.Path) })
}

// MasterFile returns the content that the configuration gives a file on the masters, if it lists that file.
func (c *Cluster) MasterFile(file string) (content string, listed bool) {
	for _, f := range c.FilesFor(Master) {
		if f.Path == path.Clean(file) {
			return f.Content, true
		}
	}
	return "", false
}

// ForWorkers returns the configuration with only the workers' files. It has their contents, since a worker has no secrets.
func (c *Cluster) ForWorkers() *Cluster {
	part := c.WithContents()
	part.Files = slices.DeleteFunc(part.Files, func(f File) bool { return !f.IsFor(Worker) })
	return part
}

// WithoutContents returns the configuration as a report may show it.
func (c *Cluster) WithoutContents() *Cluster {
	shown := *c
	shown.Files = slices.Clone(c.Files)
	for i, f := range c.Files {
		shown.Files[i].Content = hiddenContent(f.Content)
	}
	return &shown
}

func hiddenContent(content string) string { return fmt.Sprintf("(%d bytes, not shown)", len(content)) }

// flattenFiles adds the user's files to the values of flatten. They go by path, so their order makes no difference.
func (c *Cluster) flattenFiles(values map[string]string) {
	for _, f := range c.Files {
		roles := slices.DeleteFunc([]Role{Master, EtcdRole, Worker}, func(role Role) bool { return !f.IsFor(role) })
		values["files["+f.Path+"].roles"], values[f.contentField()] = fmt.Sprint(roles), cmp.Or(f.Content, onlyDigest+f.Digest)
	}
}

// onlyDigest starts flatten's value for a file whose content is not known. No content has that character.
const onlyDigest = "\x00"

func (f File) contentField() string { return "files[" + f.Path + "].content" }

// byDigest returns the content fields of the files that a and b both list, whose content one of them lacks, and that match.
func byDigest(a, b *Cluster, match func(f, g File) bool) map[string]bool {
	fields, others := map[string]bool{}, byPath(b.Files)
	for _, f := range a.Files {
		if g, listed := others[f.Path]; listed && (f.Content == "" || g.Content == "") && match(f, g) {
			fields[f.contentField()] = true
		}
	}
	return fields
}

// keyed reports whether the file has the digest that the masters give it.
func (f File) keyed() bool { return digestPattern.MatchString(f.Digest) }

// shown returns one of flatten's values as a plan or an error may show it.
func shown(field, value string) string {
	switch {
	case value == "":
		return "unset"
	case strings.HasPrefix(value, onlyDigest):
		return "(stored as " + strings.TrimPrefix(value, onlyDigest) + ")"
	case strings.HasPrefix(field, "files[") && strings.HasSuffix(field, "].content"):
		return hiddenContent(value)
	}
	return HideQueries(value)
}

// pathWord matches the characters of which a listed file's path may consist. Any other character ends a path in a text.
var pathWord = regexp.MustCompile(`[\pL\pN._/+@~-]+`)

// named returns the paths among files that the texts name, and those that the named files name in turn. Within a file,
// a relative path starts at its folder, as it does in a kubeconfig and in an AdmissionConfiguration.
func named(files map[string]File, texts []string) map[string]File {
	found := map[string]File{}
	var scan func(dir, text string)
	scan = func(dir, text string) {
		for _, word := range pathWord.FindAllString(text, -1) {
			if !path.IsAbs(word) {
				word = path.Join(dir, word)
			}
			word = path.Clean(word)
			if f, listed := files[word]; listed && found[word].Path == "" {
				found[word] = f
				scan(path.Dir(word), f.Content)
			}
		}
	}
	for _, text := range texts {
		scan("", text)
	}
	return found
}

// PodFiles returns the masters' files that a component of the control plane needs, by their paths in its pod. generated
// holds the values of its flags besides the user's.
func (c *Cluster) PodFiles(component string, generated ...string) map[string]File {
	for _, l := range flagLists() {
		if l.program == component {
			return c.podFiles(l, c.FilesFor(Master), generated)
		}
	}
	return nil
}

func (c *Cluster) podFiles(l flagList, files []File, generated []string) map[string]File {
	doc, inPod := c.Document(clusterKind), byPath(files)
	// A volume of the user's may show a file at another path.
	for _, v := range yamlnode.Items(yamlnode.At(doc, l.volumes())) {
		for _, f := range files {
			if from := path.Clean(textAt(v, "hostPath")); within(f.Path, from) {
				inPod[path.Join(textAt(v, "mountPath"), strings.TrimPrefix(f.Path, from))] = f
			}
		}
	}
	texts := slices.Clone(generated)
	for _, list := range []string{l.path, child(parent(l.path), "extraEnvs")} {
		for _, entry := range yamlnode.Items(yamlnode.At(doc, list)) {
			texts = append(texts, textAt(entry, "value"))
		}
	}
	return named(inPod, texts)
}

func byPath(files []File) map[string]File {
	all := map[string]File{}
	for _, f := range files {
		all[f.Path] = f
	}
	return all
}

// KubeletFiles returns those of a role's files that the kubelet's flags or configuration name, by path.
func (c *Cluster) KubeletFiles(role Role) map[string]File {
	return c.kubeletFiles(role, c.FilesFor(role))
}

// Readers returns the programs on a role's hosts for which the configuration names a file, which need not be listed.
func (c *Cluster) Readers(role Role, file string) (programs []string) {
	files := append([]File{{Path: file}}, c.FilesFor(role)...)
	for _, l := range flagLists() {
		if role == Master && l.program != kubeletProgram && hasFile(c.podFiles(l, files, nil), file) {
			programs = append(programs, l.program)
		}
	}
	var ofPools []*yaml.Node
	for _, pool := range c.Pools {
		if role == Worker {
			ofPools = append(ofPools, pool.Kubelet.Node)
		}
	}
	if hasFile(c.kubeletFiles(role, files, ofPools...), file) {
		programs = append(programs, kubeletProgram)
	}
	return programs
}

func hasFile(files map[string]File, file string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(files)), func(f File) bool { return f.Path == file })
}

func (c *Cluster) kubeletFiles(role Role, files []File, moreSettings ...*yaml.Node) map[string]File {
	kind, isNode := map[Role]string{Master: initKind, Worker: joinKind}[role]
	if !isNode || len(files) == 0 {
		return nil
	}
	var texts []string
	for _, f := range c.flagsIn(flagList{kubeletProgram, kind, kubeletArgs}) {
		texts = append(texts, f.value)
	}
	for _, doc := range append(moreSettings, c.Document(kubeletKind)) {
		if doc != nil {
			leaves(doc, "", func(_ string, leaf *yaml.Node) { texts = append(texts, leaf.Value) })
		}
	}
	return named(byPath(files), texts)
}
