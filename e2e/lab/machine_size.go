package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"example.com/bootstrap/e2e/lab/parts"
)

// What a lab takes, in bytes. These are estimates, for a cluster that runs no workload.
const (
	mib = 1 << 20
	gib = 1 << 30

	masterMemory = 600 * mib
	otherMemory  = 250 * mib
	// hostDisk holds a host's programs, and its images both packed and unpacked.
	hostDisk = 1536 * mib
	// A first run fills the cache of parts and Go's caches, and more so if it compiles Kubernetes.
	upstreamPartsDisk = 4 * gib
	builtPartsDisk    = 10 * gib
	// rebuildDisk is for the new image and bundle of a later run.
	rebuildDisk = 1 * gib
)

const fewerNodes = "Or list fewer nodes in kind-config.yaml."

func gibibytes(bytes int64) string { return fmt.Sprintf("%.1f GiB", float64(bytes)/gib) }

func (m machine) memoryProblems(t Topology) []problem {
	var all, toStart int64
	for _, h := range t.Hosts {
		need := int64(otherMemory)
		if h.Role() == Master {
			need = masterMemory
		}
		if all += need; m.hosts[h.Name] != "running" {
			toStart += need
		}
	}
	if m.docker != nil && !m.sharesKernel() {
		// Only the size of Docker's virtual machine is known. Its own system takes a part of that.
		need := all + gib/2
		if m.docker.MemTotal >= need {
			return nil
		}
		size := need/gib + 2
		fix := fmt.Sprintf("Give Docker's virtual machine %d GiB. With Colima: colima stop && colima start --memory %[1]d", size)
		if m.dockerDesktop() {
			fix = fmt.Sprintf("In Docker Desktop, set Settings > Resources > Memory limit to %d GB.", size)
		}
		return []problem{{fmt.Sprintf("Docker has %s of memory, and this lab needs %s.", gibibytes(m.docker.MemTotal), gibibytes(need)), []string{fix, fewerNodes}}}
	}
	var kib int64
	_, rest, _ := strings.Cut(m.read("proc/meminfo"), "MemAvailable:")
	if _, err := fmt.Sscan(rest, &kib); err != nil || kib<<10 >= toStart {
		return nil
	}
	return []problem{{
		fmt.Sprintf("%s of memory is available, and the hosts to be started need %s.", gibibytes(kib<<10), gibibytes(toStart)),
		[]string{"Close some programs. This lists the largest:", "ps -eo rss,pid,comm --sort=-rss | head", fewerNodes},
	}}
}

// volume is a file system, and the bytes that a user may still write to it.
type volume struct {
	device uint64
	free   int64
}

func volumeOf(dir string) (volume, error) {
	var file unix.Stat_t
	var system unix.Statfs_t
	err := errors.Join(unix.Stat(dir, &file), unix.Statfs(dir, &system))
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return volumeOf(parent)
	}
	// The fields' types differ between systems.
	return volume{uint64(file.Dev), int64(system.Bavail) * int64(system.Bsize)}, err
}

// diskUse is what the lab will write to one file system.
type diskUse struct {
	volume
	dirs []string
	need int64
}

func (m machine) diskProblems(t Topology) []problem {
	var uses []diskUse
	add := func(dir string, need int64) {
		v, err := m.space(dir)
		if err != nil {
			return // A user may not be allowed to look at Docker's directory.
		}
		i := slices.IndexFunc(uses, func(u diskUse) bool { return u.device == v.device })
		if i < 0 {
			i, uses = len(uses), append(uses, diskUse{volume: v})
		}
		uses[i].dirs = slices.Compact(append(uses[i].dirs, dir))
		uses[i].need += need
	}
	switch {
	case m.built:
		add(m.cacheDir, rebuildDisk)
	case m.source == parts.Built:
		add(m.cacheDir, builtPartsDisk)
	default:
		add(m.cacheDir, upstreamPartsDisk)
	}
	for _, h := range t.Hosts {
		switch {
		case m.hosts[h.Name] != "" || !m.sharesKernel() || m.dockerDesktop():
		case m.docker == nil:
			add(m.cacheDir, hostDisk) // The lab's own engine keeps its data there.
		default:
			add(m.docker.DockerRootDir, hostDisk)
		}
	}
	var problems []problem
	for _, u := range uses {
		if u.free >= u.need {
			continue
		}
		fix := []string{"Free " + gibibytes(u.need-u.free) + " there."}
		if m.docker != nil && slices.Contains(u.dirs, m.docker.DockerRootDir) {
			fix = append(fix, "This removes Docker's build cache and its untagged images:", "docker builder prune && docker image prune")
		}
		if slices.Contains(u.dirs, m.cacheDir) {
			caches := "'" + strings.ReplaceAll(filepath.Dir(m.cacheDir), "'", `'\''`) + "'"
			fix = append(fix, "This lists the largest caches:", "du -sh "+caches+"/* | sort -h | tail")
		}
		problems = append(problems, problem{
			fmt.Sprintf("The disk of %s has %s free, and this lab needs %s.", strings.Join(u.dirs, " and "), gibibytes(u.free), gibibytes(u.need)), fix,
		})
	}
	return problems
}
