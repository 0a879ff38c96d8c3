package spec

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/spec/yamlnode"
)

const (
	maxFiles = 64
	// The record of a change holds several configurations in one of etcd's values.
	maxFileBytes = 128 << 10
	// A worker's configuration is passed in one environment variable, which Linux limits to 128 KiB.
	maxWorkerFileBytes = 48 << 10
	// The hidden files that a host keeps beside a file have longer names, and a name has at most 255 bytes.
	maxFilePath = 200
)

const blockHint = "write `content: |`, and the file's text indented below it"

// reservedPaths holds, by the reason, patterns for the files and folders in which no listed file may lie.
func reservedPaths(c *Cluster) map[string][]string {
	kubelet := func(dir string) (paths []string) {
		for _, name := range strings.Fields("config.yaml instance-config.yaml kubeadm-flags.env config.json pki pods") {
			paths = append(paths, path.Join(dir, name))
		}
		return paths
	}
	var external []string
	if x := c.Etcd.External; x != nil {
		external = []string{x.CAFile, x.CertFile, x.KeyFile}
	}
	return map[string][]string{
		"gives access to etcd, without which a change can't be rolled back": external,
		"belongs to bootstrap": strings.Fields(`/etc/bootstrap /var/lib/bootstrap /etc/kubernetes/pki/authorization /etc/containerd/config.toml
			/etc/containerd/certs.d /etc/containerd/bootstrap* /etc/cni/net.d/*bootstrap* /etc/*/*bootstrap.conf /etc/*/*/bootstrap.conf /etc/*/*/bootstrap.xml
			/etc/systemd/system/bootstrap* /etc/systemd/system/kubelet.service* /etc/systemd/system/containerd.service /etc/systemd/system/*/*bootstrap*`),
		"belongs to kubeadm or the kubelet": slices.Concat(kubelet("/var/lib/kubelet"), kubelet(c.KubeletRootDir()), strings.Fields(`/etc/kubernetes/manifests
			/etc/kubernetes/tmp /etc/kubernetes/pki/etcd /etc/kubernetes/pki/ca.* /etc/kubernetes/pki/ca-signer.*
			/etc/kubernetes/pki/sa.* /etc/kubernetes/pki/front-proxy-* /etc/kubernetes/pki/apiserver.* /etc/kubernetes/pki/apiserver-*-client.* /root/.kube/config`)),
		"is named like kubeadm's kubeconfigs, which are deleted when a node joins": {"/etc/kubernetes/*.conf"},
		"is for the data of etcd, backups or containers":                           {c.Etcd.DataDir, c.Backup.Dir, "/var/lib/etcd", "/var/lib/containerd", "/var/lib/docker"},
		"does not keep files across a reboot":                                      strings.Fields("/proc /sys /dev /run /var/run /tmp"),
		"belongs to the operating system": strings.Fields(`/boot /bin /sbin /lib /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib64 /usr/local/bin /usr/local/sbin /opt/cni/bin
			/etc/passwd /etc/shadow /etc/group /etc/gshadow /etc/sudoers /etc/fstab /etc/hosts /etc/hostname /etc/resolv.conf /etc/nsswitch.conf /etc/machine-id /etc/ld.so.*`),
	}
}

func (c *Cluster) checkFilePath(file string) error {
	const elsewhere = "use a path such as /etc/kubernetes/audit-policy.yaml"
	if err := checkPath(file); err != nil {
		return err
	}
	switch {
	case len(file) > maxFilePath:
		return fault.New("is longer than 200 bytes", elsewhere)
	case pathWord.FindString(file) != file:
		return fault.New(quote(file)+" has a character that a listed file's path can't have", "use letters, digits and . _ - + @ ~")
	case strings.HasSuffix(file, "/"):
		return fault.New(quote(file)+" is a folder", "list each file by itself")
	case path.Clean(file) != file:
		return fault.New(quote(file)+" has a part that is empty, . or ..", "write "+path.Clean(file))
	}
	for reason, patterns := range sorted(reservedPaths(c)) {
		for _, pattern := range patterns {
			if path.IsAbs(pattern) && within(pattern, file) && pattern != file {
				return fault.New(file+" is a folder", "list each file by itself")
			}
			for at := file; at != "/"; at = path.Dir(at) {
				if matches, _ := path.Match(pattern, at); matches || at == pattern {
					return fault.New(at+" "+reason, elsewhere)
				}
			}
		}
	}
	return nil
}

// checkFiles never quotes a file's content.
func (r *report) checkFiles(c *Cluster) {
	if c.ofPool || !r.fitsLimits(c) {
		return
	}
	for i, f := range c.Files {
		field := item("files", i)
		if err := c.checkFilePath(f.Path); err != nil {
			r.reject(field+".path", err)
		} else if j := slices.IndexFunc(c.Files[:i], func(o File) bool { return path.IsAbs(o.Path) && (within(f.Path, o.Path) || within(o.Path, f.Path)) }); j >= 0 {
			if other := c.Files[j].Path; other == f.Path {
				r.fail(field+".path", "list each file once, with all of its roles", "duplicate path %s, which %s has too", f.Path, item("files", j))
			} else {
				r.fail(field+".path", "list only files, and no folders", "%s and %s can't both be files, since one lies inside the other", quote(other), f.Path)
			}
		}
		switch {
		case f.Digest != "" && !f.keyed() && f.Digest != f.LocalDigest():
			r.fail(field+".digest", "remove it, and give the file's text as `content`", "is not the digest of a stored text")
		case f.Content == "" && f.Digest == "":
			r.fail(field+".content", blockHint, "is missing or empty")
		case strings.ContainsFunc(f.Content, func(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune("\t\r\n", r) }):
			r.fail(field+".content", "list only text; within double quotes, write a backslash as \\\\", "holds a control character")
		}
		for j, role := range f.Roles {
			r.reject(item(field+".roles", j), oneOf("master etcd worker")(string(role)))
		}
	}
}

// CheckFileSizes applies the limits again, for the contents that ReadFiles has added.
func (c *Cluster) CheckFileSizes() error {
	var r report
	r.fitsLimits(c)
	return r.faults.asError()
}

func (r *report) fitsLimits(c *Cluster) bool {
	const hint = "a change keeps the old and the new files in one key of etcd; keep the others in the hosts' image"
	var all, workers int
	for _, f := range c.Files {
		if all += len(f.Content); f.IsFor(Worker) {
			workers += len(f.Content)
		}
	}
	switch {
	case len(c.Files) > maxFiles:
		r.fail("files", hint, "lists %d files, and the limit is %d", len(c.Files), maxFiles)
	case all > maxFileBytes:
		r.fail("files", hint, "the files have %d bytes together, and the limit is %d KiB", all, maxFileBytes>>10)
	case workers > maxWorkerFileBytes:
		r.fail("files", hint, "the workers' files have %d bytes together, and the limit is %d KiB", workers, maxWorkerFileBytes>>10)
	default:
		return true
	}
	return false
}

// looksLikePath matches a content that was meant to name a file to read.
var looksLikePath = regexp.MustCompile(`^(\.{0,2}|~)/\S+\.\w+$`)

// checkFileReaders finds listed files that would not reach the program that names them. It is not among the rules of
// Parse, since a worker's configuration lacks the masters' files.
func (r *report) checkFileReaders(c *Cluster) {
	if c.ofPool || len(c.Files) == 0 || !new(report).fitsLimits(c) {
		return
	}
	for i, f := range c.Files {
		field := item("files", i)
		for _, role := range slices.DeleteFunc([]Role{Master, Worker}, f.IsFor) {
			if readers := c.Readers(role, f.Path); len(readers) > 0 {
				r.fail(field+".roles", "add the role "+string(role), "no %s gets %s, and it is named for %s there", role, quote(f.Path), strings.Join(readers, " and "))
			}
		}
		if looksLikePath.MatchString(f.Content) {
			r.warn(field+".content", "write the file's text itself, below `content: |`", "looks like a path, but is written to the hosts as it is")
		}
		if f.IsFor(EtcdRole) && !f.IsFor(Master) && len(c.Etcd.Hosts) == 0 {
			r.warn(field+".roles", "add the role master", "the role etcd is for dedicated etcd hosts, and etcd.hosts lists none")
		}
	}
	for _, l := range flagLists() {
		if l.program == kubeletProgram {
			continue
		}
		for at, f := range sorted(c.podFiles(l, c.FilesFor(Master), nil)) {
			if onHost, mounted := c.hostPath(l.volumes(), at); mounted && onHost != f.Path {
				r.fail(child(clusterKind, l.volumes()), "remove that volume, or list the file at its hostPath",
					"a volume shows %s to %s at %s, where the listed file %s belongs", quote(onHost), l.program, quote(at), quote(f.Path))
			}
		}
	}
	for name, value := range sorted(c.Etcd.ExtraArgs) {
		for file := range sorted(named(byPath(c.Files), []string{value})) {
			r.fail(child("etcd.extraArgs", name), "remove the flag, or keep that file on the members yourself", "listed files such as %s are not given to etcd", quote(file))
		}
	}
}

// hostPath returns where a master holds a path of a component's pod. mounted says that one of the user's volumes
// brings it there; otherwise the path is the one in the pod.
func (c *Cluster) hostPath(volumes, inPod string) (file string, mounted bool) {
	deepest := 0
	for _, v := range yamlnode.Items(yamlnode.At(c.Document(clusterKind), volumes)) {
		at := path.Clean(textAt(v, "mountPath"))
		if rest, ok := strings.CutPrefix(path.Clean(inPod)+"/", at+"/"); ok && len(at) > deepest {
			file, deepest = path.Join(textAt(v, "hostPath"), rest), len(at)
		}
	}
	return cmp.Or(file, inPod), deepest > 0
}
