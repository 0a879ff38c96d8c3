package lab

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// kernelModule is a part of the kernel that hosts need, and cannot load themselves.
type kernelModule struct {
	name, option string
	// proof exists while the kernel has the module, loaded or built in. A module without a proof is
	// one that the kernel loads by itself at its first use.
	proof string
}

func requiredModules() []kernelModule {
	return []kernelModule{
		{"overlay", "CONFIG_OVERLAY_FS", "sys/module/overlay"},
		{"br_netfilter", "CONFIG_BRIDGE_NETFILTER", "proc/sys/net/bridge/bridge-nf-call-iptables"},
		{"vxlan", "CONFIG_VXLAN", "sys/module/vxlan"},
		{"nf_tables", "CONFIG_NF_TABLES", ""},
	}
}

func moduleNames(modules []kernelModule) []string {
	var names []string
	for _, module := range modules {
		names = append(names, module.name)
	}
	return names
}

func modprobe(modules []kernelModule) string {
	return "sudo modprobe -a " + strings.Join(moduleNames(modules), " ")
}

func (m machine) moduleProblems() []problem {
	dir := "lib/modules/" + m.kernelRelease()
	builtIn, loadable := m.read(dir+"/modules.builtin"), m.read(dir+"/modules.dep")
	var unloaded, missing []kernelModule
	for _, module := range requiredModules() {
		file := "/" + module.name + ".ko"
		switch {
		case module.proof != "" && m.has(module.proof), m.has("sys/module/" + module.name), strings.Contains(builtIn, file):
		// With no list of built-in modules, nothing tells whether the kernel has one that leaves no proof.
		case module.proof == "" && (builtIn == "" || strings.Contains(loadable, file)):
		// Some systems, such as NixOS, keep their modules where only modprobe finds them.
		case strings.Contains(loadable, file), m.has("proc/modules") && !m.has("lib/modules"):
			unloaded = append(unloaded, module)
		default:
			missing = append(missing, module)
		}
	}
	var problems []problem
	if names := moduleNames(unloaded); len(names) > 0 {
		problems = append(problems, problem{
			"These kernel modules are not loaded: " + strings.Join(names, ", ") + ".",
			[]string{modprobe(unloaded)},
		})
	}
	if names := moduleNames(missing); len(names) > 0 {
		problems = append(problems, problem{
			fmt.Sprintf("The running kernel, %s, does not have these modules: %s.", m.kernelRelease(), strings.Join(names, ", ")),
			m.installModules(missing),
		})
	}
	return problems
}

// installModules tells how to get modules that the running kernel cannot load.
func (m machine) installModules(missing []kernelModule) []string {
	release := m.kernelRelease()
	var options, family []string
	for _, module := range missing {
		options = append(options, module.option)
	}
	for line := range strings.Lines(m.read("etc/os-release")) {
		if key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key == "ID" || key == "ID_LIKE" {
			family = append(family, strings.Fields(strings.Trim(value, `"'`))...)
		}
	}
	switch {
	case !m.has("proc/modules"):
		return []string{"It cannot load modules. Boot a kernel that has " + strings.Join(options, " and ") + "."}
	case !m.has("lib/modules/" + release):
		return []string{"Its modules are no longer on the disk, as happens after a kernel upgrade. Boot the new kernel:", "sudo reboot"}
	case slices.Contains(family, "ubuntu"):
		return []string{"sudo apt-get install linux-modules-extra-" + release, modprobe(missing)}
	case slices.Contains(family, "debian"):
		return []string{"sudo apt-get install --reinstall linux-image-" + release, modprobe(missing)}
	case slices.Contains(family, "fedora"):
		return []string{"sudo dnf install kernel-modules-" + release + " kernel-modules-extra-" + release, modprobe(missing)}
	}
	return []string{"Install the package with this kernel's modules, and then run:", modprobe(missing)}
}

// inotifyLimit is a limit for each user. All hosts run as root, so they share root's with the machine's own services.
type inotifyLimit struct {
	name                string
	forMachine, perHost int
	// usual is the least value worth setting.
	usual int
}

func inotifyLimits() []inotifyLimit {
	return []inotifyLimit{{"max_user_instances", 64, 40, 512}, {"max_user_watches", 4096, 2048, 524288}}
}

func (l inotifyLimit) need(hosts int) int { return l.forMachine + hosts*l.perHost }

func (l inotifyLimit) command(hosts int) string {
	return fmt.Sprintf("sudo sysctl -w fs.inotify.%s=%d", l.name, max(l.usual, l.need(hosts)))
}

func (m machine) inotifyProblems(hosts int) []problem {
	var problems []problem
	for _, limit := range inotifyLimits() {
		if now, err := strconv.Atoi(m.read("proc/sys/fs/inotify/" + limit.name)); err == nil && now < limit.need(hosts) {
			problems = append(problems, problem{
				fmt.Sprintf("fs.inotify.%s is %d, and this lab needs %d.", limit.name, now, limit.need(hosts)),
				[]string{limit.command(hosts)},
			})
		}
	}
	return problems
}
