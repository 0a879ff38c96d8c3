//go:build e2e && full

package lab

import (
	"strconv"
	"testing"
	"time"
)

// TestLabVirtualMachine checks that such a host has what a container lacks, and shares its network with one.
func TestLabVirtualMachine(t *testing.T) {
	ctx := t.Context()
	l := start(t, Topology{Hosts: []HostSpec{{Name: "master1", Virtual: true}, {Name: "worker1"}}})
	h, container := l.Host("master1"), l.Host("worker1")
	equal(t, "what it runs on", sh(t, h, "systemd-detect-virt --container || true"), "none")
	equal(t, "cgroups", sh(t, h, "stat -fc %T /sys/fs/cgroup"), "cgroup2fs")
	equal(t, "AppArmor", sh(t, h, "cat /sys/module/apparmor/parameters/enabled"), "Y")
	equal(t, "swap", sh(t, h, "systemctl start swap.target; swapon --noheadings --show=NAME | sort | xargs"), "/dev/vdb /dev/zram0")
	equal(t, "failed units", sh(t, h, "systemctl --failed --no-legend"), "")
	sh(t, h, "test ! -e /sys/module/vxlan; modprobe vxlan; test -e /sys/module/vxlan; docker info")
	sh(t, container, "busybox ping -c 1 "+h.Address())

	result, err := h.Exec(ctx, Cmd{Args: []string{"sh", "-c", `echo "$WORD|$0"; exit 3`, `it's "$text"`}, Env: []string{"WORD=a b"}})
	check(t, err)
	equal(t, "a command's result", result, Result{Stdout: `a b|it's "$text"` + "\n", Code: 3})

	ahead, err := strconv.ParseInt(sh(t, h, "date --set '+1 day' +%s"), 10, 64)
	check(t, err)
	equal(t, "hours that its clock is ahead", time.Until(time.Unix(ahead, 0)).Round(time.Hour), 24*time.Hour)

	sh(t, h, "echo kept >/root/synced; sync; echo lost >/root/unsynced")
	check(t, h.PowerOff(ctx))
	check(t, h.PowerOn(ctx))
	equal(t, "files after a power cut", sh(t, h, "cat /root/*synced; echo kept >/root/unsynced"), "kept")
	check(t, h.Reboot(ctx))
	equal(t, "files after a reboot", sh(t, h, "cat /root/*synced | xargs"), "kept kept")
}
