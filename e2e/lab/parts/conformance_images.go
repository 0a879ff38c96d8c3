package parts

import (
	"archive/tar"
	"context"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"example.com/bootstrap/images"
)

// standInVersion is an input of every image in this file. Raise it when a recipe changes.
const standInVersion = "1"

// conformanceImages makes a stand-in for each of refs that a conformance test runs. The suite names
// many more, for its other tests. Suite is the directory of conformanceSuite.
func (s *Store) conformanceImages(ctx context.Context, suite string, refs []string) (map[string]string, error) {
	rootfs, err := s.RootFS(ctx, "bind9-dnsutils", "netcat-openbsd", "nginx")
	if err != nil {
		return nil, err
	}
	pause, err := s.Own(ctx, "pause")
	if err != nil {
		return nil, err
	}
	recipes := standIns(rootfs, suite, pause)
	archives := map[string]string{}
	for _, ref := range refs {
		repository, _, _ := strings.Cut(ref, ":")
		name := strings.TrimPrefix(repository, images.DefaultRepository+"/")
		if name == "etcd" {
			archives[ref], err = s.EtcdImageArchive(ctx, images.DefaultEtcd, ref)
		} else if r, ok := recipes[name]; ok {
			r.part, r.ref, r.inputs = "conformance-"+path.Base(name), ref, []string{standInVersion, rootfs, suite, pause}
			// Tests that change a pod's image need two tags to be two images.
			r.config.Labels = map[string]string{"stands-in-for": ref}
			archives[ref], err = s.archive(ctx, r)
		}
		if err != nil {
			return nil, err
		}
	}
	return archives, nil
}

// standIns returns the layers and configuration of each image, by its repository in upstream's registry.
func standIns(rootfs, suite, pause string) map[string]recipe {
	type layers = []func() (v1.Layer, error)
	shell := sync.OnceValues(pickedLayer(rootfs, addApplets,
		"/usr/bin/busybox", "/usr/bin/bash", "/bin", "/sbin", "/tmp", "/root", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf"))
	network := sync.OnceValues(pickedLayer(rootfs, nil,
		"/usr/bin/curl", "/usr/bin/dig", "/usr/bin/nslookup", "/usr/bin/getent", "/usr/bin/nc", "/usr/bin/ss"))
	agnhost := sync.OnceValues(func() (v1.Layer, error) {
		return images.Layer([]images.File{
			{Path: "/agnhost", Source: filepath.Join(suite, "agnhost"), Mode: 0o755},
			{Path: "/localhost.crt", Source: filepath.Join(suite, "localhost.crt"), Mode: 0o644},
			{Path: "/localhost.key", Source: filepath.Join(suite, "localhost.key"), Mode: 0o644},
		})
	})
	agnhostExtras := pickedLayer(rootfs, func(t tree) {
		t.symlink("/agnhost-2", "agnhost")
		t.directory("/uploads")
		// The test of image volumes looks for the name of upstream's base image in this file.
		t.text("/etc/os-release", "NAME=\"Debian, standing in for Alpine Linux\"\n")
	}, "/etc")
	website := func(animal string) recipe {
		pages := func() (v1.Layer, error) {
			return images.Layer([]images.File{
				{Path: "/" + animal + ".jpg", Source: filepath.Join(suite, animal+".jpg"), Mode: 0o644},
				{Path: "/data.json", Source: filepath.Join(suite, animal+".json"), Mode: 0o644},
			})
		}
		return recipe{
			layers: layers{shell, network, agnhost, agnhostExtras, pages},
			config: v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"test-webserver"}},
		}
	}
	const tests = "e2e-test-images/"
	return map[string]recipe{
		"pause": {
			layers: layers{programLayer(pause, "", "pause")},
			config: v1.Config{Entrypoint: []string{"/pause"}, User: "65535:65535"},
		},
		tests + "agnhost": {
			layers: layers{shell, network, agnhost, agnhostExtras},
			config: v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}},
		},
		tests + "busybox": {
			layers: layers{shell, pickedLayer(rootfs, addBusyboxShell, "/usr/bin", "/usr/local/bin")},
			config: v1.Config{Cmd: []string{"sh"}},
		},
		tests + "glibc-dns-testing": {layers: layers{shell, network}, config: v1.Config{Cmd: []string{"bash"}}},
		tests + "kitten":            website("kitten"),
		tests + "nautilus":          website("nautilus"),
		tests + "nginx": {
			layers: layers{shell, pickedLayer(rootfs, addNginxSite, "/usr/sbin/nginx", "/etc/nginx", "/var/lib/nginx", "/run", "/srv")},
			config: v1.Config{Cmd: []string{"nginx", "-g", "daemon off;"}, StopSignal: "SIGQUIT"},
		},
		tests + "nonewprivs": {
			layers: layers{setuidLayer(suite, "nonewprivs")},
			config: v1.Config{Cmd: []string{"/nonewprivs"}},
		},
		tests + "sample-apiserver": {
			layers: layers{shell, programLayer(suite, "", "sample-apiserver")},
			config: v1.Config{Entrypoint: []string{"/sample-apiserver"}},
		},
	}
}

// addApplets gives busybox its commands. The shell is bash, because Debian's busybox shell would run
// its own nc and nslookup in place of the full ones.
func addApplets(t tree) {
	for name := range strings.FieldsSeq(`[ awk base64 basename cat chmod chown cmp cp cut date dd df diff dirname du echo
		egrep env expr false find grep head hexdump hostname httpd id ifconfig ip kill killall ln ls md5sum mkdir mktemp
		mount mv nc netstat nproc nslookup od pidof ping printf ps pwd readlink realpath rm rmdir sed seq sha256sum sleep
		sort stat sync sysctl tail tar tee test timeout top touch tr true umount uname uniq usleep wc wget which whoami xargs yes`) {
		t.symlink("/usr/bin/"+name, "busybox")
	}
	t.symlink("/usr/bin/sh", "bash")
}

// addBusyboxShell makes /bin/sh busybox, whose error message one test compares. Debian's build of it
// drops variables with a "-" in their name, which other tests set, so the sh on PATH stays bash.
func addBusyboxShell(t tree) {
	t.symlink("/usr/bin/sh", "busybox")
	t.symlink("/usr/local/bin/sh", "/usr/bin/bash")
}

func addNginxSite(t tree) {
	t.text("/etc/nginx/nginx.conf", `user nobody nogroup;
error_log stderr;
events {}
http {
	access_log off;
	server {
		listen 80;
		root /srv;
	}
}
`)
	t.text("/srv/index.html", "nginx\n")
}

// setuidLayer puts a program from dir in the image's root, to run as root whoever starts it.
func setuidLayer(dir, name string) func() (v1.Layer, error) {
	return func() (v1.Layer, error) {
		program, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		t := tree{}
		t.add("/"+name, tar.Header{Typeflag: tar.TypeReg, Mode: 0o4755}, program)
		return t.layer()
	}
}

func (t tree) symlink(name, target string) {
	t.add(name, tar.Header{Typeflag: tar.TypeSymlink, Linkname: target, Mode: 0o777}, nil)
}

func (t tree) directory(name string) {
	t.add(name, tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}, nil)
}

func (t tree) text(name, content string) {
	t.add(name, tar.Header{Typeflag: tar.TypeReg, Mode: 0o644}, []byte(content))
}
