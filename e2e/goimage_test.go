//go:build e2e && full

package e2e

import (
	"archive/tar"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/images"
)

// goImageFiles maps the paths of a Go base image to files of this machine: the toolchain in /go, the
// modules that the source at dir needs as a proxy in /proxy, and their compiled packages in /cache. Go
// takes from that cache only what it would build the same, so it just saves minutes.
func (s *scenario) goImageFiles(dir string) map[string]string {
	s.Helper()
	env := strings.Split(s.here(dir, "go", "env", "GOROOT", "GOMODCACHE", "GOCACHE"), "\n")
	list := []string{"env", "CGO_ENABLED=0", "go", "list", "-trimpath", "-buildvcs=false", "-export", "-deps", "-f", "{{.Export}}\n{{with .Module}}{{.GoMod}}{{end}}", "./cmd/bootstrap"}
	needed := map[string]bool{}
	for path := range strings.SplitSeq(s.here(dir, append(list, images.Plugins()...)...), "\n") {
		needed[path] = true
	}
	files := map[string]string{}
	take := func(from, to string, wanted func(path string) bool) {
		s.ok(filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() && wanted(path) {
				files[to+strings.TrimPrefix(path, from)] = path
			}
			return err
		}))
	}
	take(env[0], "go", func(path string) bool {
		path = strings.TrimPrefix(path, env[0])
		return !strings.HasPrefix(path, "/test/") && !strings.Contains(path, "/testdata/") && !strings.HasSuffix(path, "_test.go")
	})
	take(filepath.Join(env[1], "cache", "download"), "proxy", func(path string) bool {
		ending := filepath.Ext(path)
		return ending == ".mod" || (ending == ".zip" || ending == ".info") && needed[strings.TrimSuffix(path, ending)+".mod"]
	})
	take(env[2], "cache", func(path string) bool {
		if !strings.HasSuffix(path, "-a") {
			return needed[path]
		}
		// An action's entry reads "v1 ACTION OUTPUT SIZE TIME".
		entry, _ := os.ReadFile(path)
		fields := strings.Fields(string(entry))
		return len(fields) > 2 && needed[filepath.Join(env[2], fields[2][:2], fields[2]+"-d")]
	})
	return files
}

// writeGoImage writes a root file system of files, with a shell.
func writeGoImage(w io.Writer, files map[string]string, busybox []byte) error {
	out := tar.NewWriter(w)
	add := func(name string, data []byte) error {
		if err := out.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(data)), ModTime: time.Now()}); err != nil {
			return err
		}
		_, err := out.Write(data)
		return err
	}
	for name, data := range map[string][]byte{"bin/sh": busybox, "bin/mkdir": busybox, "tmp/.keep": nil} {
		if err := add(name, data); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		data, err := os.ReadFile(files[name])
		if err == nil {
			err = add(name, data)
		}
		if err != nil {
			return err
		}
	}
	return out.Close()
}
