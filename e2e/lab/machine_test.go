package lab

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"example.com/bootstrap/e2e/lab/parts"
)

// fakeMachine is a machine whose files and disks a test can change.
type fakeMachine struct {
	machine
	files fstest.MapFS
	disks map[string]volume
}

func (m *fakeMachine) set(name, text string) {
	m.files[name] = &fstest.MapFile{Data: []byte(text + "\n")}
}

// remove deletes every file whose name has one of the prefixes.
func (m *fakeMachine) remove(prefixes ...string) {
	for name := range m.files {
		for _, prefix := range prefixes {
			if strings.HasPrefix(name, prefix) {
				delete(m.files, name)
			}
		}
	}
}

// readyUbuntu has the modules loaded, and enough of everything for five hosts.
func readyUbuntu() *fakeMachine {
	m := &fakeMachine{files: fstest.MapFS{}, disks: map[string]volume{"/cache/lab": {1, 20 * gib}, "/docker": {1, 20 * gib}}}
	m.machine = machine{
		root: m.files, space: func(dir string) (volume, error) { return m.disks[dir], nil }, cacheDir: "/cache/lab", source: parts.Upstream,
		docker: &dockerInfo{KernelVersion: "6.8.0-1", OperatingSystem: "Ubuntu", DockerRootDir: "/docker", MemTotal: 16 * gib},
	}
	for name, text := range map[string]string{
		"etc/os-release": "ID=ubuntu\nID_LIKE=debian", "proc/sys/kernel/osrelease": "6.8.0-1", "proc/modules": "",
		"proc/meminfo":                           "MemTotal: 16000000 kB\nMemAvailable:    8000000 kB",
		"proc/sys/fs/inotify/max_user_instances": "512", "proc/sys/fs/inotify/max_user_watches": "65536",
		"sys/module/overlay/uevent": "", "sys/module/vxlan/uevent": "", "proc/sys/net/bridge/bridge-nf-call-iptables": "1",
		"lib/modules/6.8.0-1/modules.builtin": "kernel/fs/ext4/ext4.ko",
		"lib/modules/6.8.0-1/modules.dep":     "fs/overlay.ko.zst:\nnet/br_netfilter.ko.zst:\nnet/vxlan.ko.zst:\nnet/nf_tables.ko.zst:",
	} {
		m.set(name, text)
	}
	return m
}

func TestMachineCheck(t *testing.T) {
	const instances, list = "proc/sys/fs/inotify/max_user_instances", "lib/modules/6.8.0-1/modules."
	desktop := func(memory int64) *dockerInfo {
		return &dockerInfo{KernelVersion: "6.12-linuxkit", OperatingSystem: "Docker Desktop", DockerRootDir: "/docker", MemTotal: memory}
	}
	stock := func(m *fakeMachine) { m.remove("sys/module/vxlan", "proc/sys/net"); m.set(instances, "128") }
	noVXLAN := func(m *fakeMachine) { m.remove("sys/module/vxlan"); m.set(list+"dep", "net/nf_tables.ko:") }
	for _, test := range []struct {
		name    string
		workers int
		change  func(*fakeMachine)
		// want has a part of each problem's text.
		want []string
	}{
		{"ready", 2, func(*fakeMachine) {}, nil},
		{"stock", 2, stock, []string{"sudo modprobe -a br_netfilter vxlan", "sudo sysctl -w fs.inotify.max_user_instances=512"}},
		{"no module support, all built in", 2, func(m *fakeMachine) { m.remove("lib", "proc/modules") }, nil},
		{"listed as built in", 2, func(m *fakeMachine) { noVXLAN(m); m.set(list+"builtin", "net/vxlan.ko") }, nil},
		{"no module support, one missing", 2, func(m *fakeMachine) { m.remove("lib", "proc/modules", "sys/module/vxlan") }, []string{"a kernel that has CONFIG_VXLAN."}},
		{"modules kept elsewhere", 2, func(m *fakeMachine) { m.remove("lib", "sys/module/vxlan") }, []string{"sudo modprobe -a vxlan"}},
		{"missing on Ubuntu", 2, noVXLAN, []string{"sudo apt-get install linux-modules-extra-6.8.0-1"}},
		{"missing on Rocky", 2, func(m *fakeMachine) { noVXLAN(m); m.set("etc/os-release", "ID=\"rocky\"\nID_LIKE=\"rhel fedora\"") }, []string{"sudo dnf install"}},
		{"no nftables", 2, func(m *fakeMachine) { m.set(list+"dep", "") }, []string{"does not have these modules: nf_tables."}},
		{"upgraded kernel", 2, func(m *fakeMachine) { m.remove("lib", "sys/module/vxlan"); m.set("lib/modules/6.9/modules.dep", "") }, []string{"sudo reboot"}},
		{"few watches", 2, func(m *fakeMachine) { m.set("proc/sys/fs/inotify/max_user_watches", "8192") }, []string{"fs.inotify.max_user_watches=524288"}},
		{"many hosts", 30, func(*fakeMachine) {}, []string{"max_user_instances=1384", "max_user_watches=524288", "need 9.1 GiB", "/cache/lab and /docker has 20.0 GiB free, and this lab needs 53.5 GiB"}},
		{"Docker's disk is full", 2, func(m *fakeMachine) { m.disks["/docker"] = volume{2, 7 * gib} }, []string{"The disk of /docker has 7.0 GiB free, and this lab needs 7.5 GiB"}},
		{"compiles Kubernetes", 2, func(m *fakeMachine) { m.source, m.disks["/cache/lab"] = parts.Built, volume{2, 5 * gib} }, []string{"du -sh '/cache'/*"}},
		{"a running lab has its memory and disk already", 0, func(m *fakeMachine) {
			m.built, m.hosts = true, map[string]string{"master1": "running", "master2": "running", "master3": "exited"}
			m.set("proc/meminfo", "MemAvailable: 700000 kB")
			m.disks["/cache/lab"] = volume{1, 2 * gib}
		}, nil},
		{"Docker Desktop has its own kernel and disk", 2, func(m *fakeMachine) { stock(m); m.docker, m.disks["/docker"] = desktop(8*gib), volume{2, 0} }, nil},
		{"a small Docker Desktop on macOS", 2, func(m *fakeMachine) { m.remove(""); m.docker = desktop(2 * gib) }, []string{"Memory limit to 4 GB"}},
		{"Docker Desktop shares WSL's kernel", 2, func(m *fakeMachine) { stock(m); m.docker.OperatingSystem = "Docker Desktop" }, []string{"modprobe", "sysctl"}},
		{"no Docker on macOS", 2, func(m *fakeMachine) { m.remove(""); m.docker = nil }, []string{"open -a Docker"}},
		{"no Docker hides nothing else", 2, func(m *fakeMachine) { stock(m); m.docker = nil }, []string{"systemctl start docker", "modprobe", "sysctl"}},
		{"the lab starts Docker", 2, func(m *fakeMachine) { m.docker, m.canStartDocker = nil, true }, nil},
		{"rootless", 2, func(m *fakeMachine) { m.docker.SecurityOptions = []string{"name=rootless"} }, []string{"docker context use default"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			m, names := readyUbuntu(), []string{"master1", "master2", "master3"}
			for n := range test.workers {
				names = append(names, fmt.Sprint("worker", n+1))
			}
			test.change(m)
			problems := m.problems(Topology{Hosts: Hosts(names...)})
			err := refuse(problems)
			if len(problems) != len(test.want) || (err == nil) != (test.want == nil) {
				t.Fatalf("want %d problems, got: %v", len(test.want), err)
			}
			for _, want := range test.want {
				if !strings.Contains(err.Error(), want) {
					t.Errorf("%q is not in: %v", want, err)
				}
			}
		})
	}
}

func TestMachineCheckReadsWhatDockerPrints(t *testing.T) {
	fakeDocker(t, `case $1 in
info) echo '{"KernelVersion": "6.12", "OperatingSystem": "Docker Desktop", "MemTotal": 5, "DockerRootDir": "/d", "Images": 3}';;
ps) echo bootstrap-lab-master1=running; echo bootstrap-lab-worker1=exited;;
esac`)
	var m machine
	if err := m.askEngine(t.Context(), engine{}); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(*m.docker, m.hosts); got != "{6.12 Docker Desktop /d 5 []} map[master1:running worker1:exited]" {
		t.Error(got)
	}
}

func TestADirectoryThatIsNotMadeYetIsOnItsParentsVolume(t *testing.T) {
	dir := t.TempDir()
	parent, errParent := volumeOf(dir)
	child, errChild := volumeOf(filepath.Join(dir, "not", "yet"))
	if errParent != nil || errChild != nil || child.device != parent.device || child.free <= 0 {
		t.Errorf("%v, %v; %v, %v", parent, errParent, child, errChild)
	}
}
