package importer

import (
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"example.com/bootstrap/bootstrap/internal/adopt/importer/source"
	"example.com/bootstrap/bootstrap/internal/spec"
)

var (
	leftoverPattern = regexp.MustCompile(`(~|\.(bak|old|orig|save|swp|sample|example|j2|tmpl|md|txt|sh|rpm\w+|dpkg-\w+))$|\.bak[-._\d]`)
	relevantPattern = regexp.MustCompile(`(?i)(etcd|kubeadm|csr).*\.(conf|env|service|ya?ml|json)\b`)
	// settingsPattern finds settings of etcd or Kubernetes in any kind of file, such as a Compose file or a script.
	settingsPattern = regexp.MustCompile(`--(initial-cluster|listen-(client|peer)-urls|advertise-client-urls|etcd-servers)\b|\bETCD_[A-Z_]+["']?\s*[=:]|` +
		`(?m:^[^#\n]*\b(etcd|kubelet|kube-(apiserver|controller-manager|scheduler|proxy))["']?[\s\\,"']+(- ["']?)?--[a-z])|` +
		`(?m:^[^#\n]*(image\W.*\betcd\b|\bkubeadm\s+(init|join)\s+-|\bKUBELET_\w*ARGS=["']?-))|(kubeadm|kubelet\.config|kubeproxy\.config)\.k8s\.io/v1`)
)

// holdsSettings reports whether a file's text has something that a user would expect in the cluster file.
func holdsSettings(data []byte) bool {
	text, _ := spec.Decode("", data) // What is not text holds none.
	// Every match contains one of these words.
	return containsAny(text, "etcd ETCD_ kubelet KUBELET_ kube- kubeadm kubeproxy initial-cluster -urls") && settingsPattern.MatchString(text)
}

const copyByHand = "copy what it sets to the cluster file; `bootstrap adopt` reads a running etcd instead"

// found reads a file in a folder, or says why not if its name or its text suggests that it matters.
func (c *collector) found(path string, e fs.DirEntry) {
	var data []byte
	var why string
	hint := "to import it, give its path as an argument"
	switch dir := filepath.Ext(filepath.Dir(path)); {
	case e.Type()&fs.ModeSymlink != 0 && dir != ".wants" && dir != ".requires":
		why = "it is a link"
	case !e.Type().IsRegular():
		return
	case strings.HasPrefix(e.Name(), "."), leftoverPattern.MatchString(e.Name()):
		why = "it looks like a backup, a template, a script or a hidden file"
		data, _ = source.Read(path) // Then only its name counts.
	default:
		in, err := c.read(path, false)
		if in.kind != otherFile {
			return
		}
		data, why, hint = in.data, "it holds nothing that is imported", ""
		if err != nil {
			why = "it is unreadable, larger than 1 MiB, or not text"
		} else if holdsSettings(data) {
			why, hint = "it has settings of etcd or Kubernetes, but this kind of file can't be imported", copyByHand
		}
	}
	if relevantPattern.MatchString(e.Name()) || holdsSettings(data) {
		c.notes.Add(source.Gap, source.Place{File: path}, "", hint, "is not read: %s", why)
	}
}
