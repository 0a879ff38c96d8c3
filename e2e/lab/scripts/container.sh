#!/bin/bash
# A lab host's first process: makes the container look like a machine, then becomes systemd.
# LAB_KIND is the runtime to keep. LAB_FAMILY, LAB_GATEWAY4 and LAB_GATEWAY6 describe the network.
set -euo pipefail

first_boot() {
	# Docker mounts these files and rewrites them at each start. A server's are its own.
	for file in hosts hostname resolv.conf; do
		cp "/run/docker-$file" "/etc/$file"
	done
	if [ "$LAB_FAMILY" = ipv6 ]; then
		sed -i '/^10\./d' /etc/hosts
	fi
	tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
	rm -f /.dockerenv

	# These would act on the real machine, or reach for the network.
	for unit in systemd-{binfmt,sysctl,modules-load,pstore,random-seed,remount-fs}.service \
		proc-sys-fs-binfmt_misc.{auto,}mount sys-kernel-{config,debug,tracing}.mount \
		{apt-daily,apt-daily-upgrade,fstrim,e2scrub_all}.timer console-getty.service getty.target; do
		ln -sf /dev/null "/etc/systemd/system/$unit"
	done
	mkdir -p /etc/systemd/journald.conf.d
	printf '[Journal]\nReadKMsg=no\nAudit=\nRateLimitBurst=0\n' >/etc/systemd/journald.conf.d/lab.conf

	# Without CAP_SYS_RESOURCE no container can lower its OOM score.
	sed -i '/^ *\[plugins."io.containerd.grpc.v1.cri"\]$/a\    restrict_oom_score_adj = true' /etc/containerd/config.toml

	if [ -n "${LAB_CONTAINERD-}" ]; then
		cp --remove-destination "$LAB_CONTAINERD"/* /usr/bin/
	fi
	if [ "$LAB_KIND" != docker ]; then
		remove_packages docker.io docker-cli
	fi
	if [ "$LAB_KIND" = none ]; then
		remove_packages containerd runc
	fi

	if [ -d /etc/cloud/cloud.cfg.d ]; then
		# Only the seed on disk: cloud-init must not look for a metadata service.
		printf 'datasource_list: [NoCloud]\nnetwork: {config: disabled}\npreserve_hostname: true\n' \
			>/etc/cloud/cloud.cfg.d/99-lab.cfg
		printf 'growpart: {mode: "off"}\nresize_rootfs: false\n' >>/etc/cloud/cloud.cfg.d/99-lab.cfg
	fi
	touch /var/lib/lab-booted
}

# Removes the packages' files and the links that enable their units. dpkg would take seconds.
remove_packages() {
	for package in "$@"; do
		while read -r file; do
			[ -d "$file" ] || echo "$file"
		done <"/var/lib/dpkg/info/$package.list" | xargs -d '\n' rm -f
		rm -f /etc/systemd/system/*.wants/"${package%.io}".{service,socket}
	done
	rm -rf /etc/docker
}

# Only the network's sysctls belong to this host. Those that a node is expected to set become plain
# files, so that setting them works and changes nothing; the rest are read-only.
shield_sysctls() {
	mount --bind /proc/sys /proc/sys
	mount --bind /proc/sys/net /proc/sys/net
	for name in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} \
		kernel/keys/root_max{keys,bytes} fs/inotify/max_user_{instances,watches}; do
		[ -e "/proc/sys/$name" ] || continue
		mkdir -p "/run/lab/sysctl/${name%/*}"
		cat "/proc/sys/$name" >"/run/lab/sysctl/$name"
		mount --bind "/run/lab/sysctl/$name" "/proc/sys/$name"
	done
	mount -o remount,bind,ro /proc/sys
}

set_up_network() {
	if [ "$LAB_FAMILY" = ipv6 ]; then
		ip -4 address flush scope global
	else
		ip -4 route replace default via "$LAB_GATEWAY4"
	fi
	if [ "$LAB_FAMILY" != ipv4 ]; then
		# Docker turns it on for its own links only.
		echo 0 >/proc/sys/net/ipv6/conf/all/disable_ipv6
		ip -6 route replace default via "$LAB_GATEWAY6"
	fi
}

for file in hosts hostname resolv.conf; do
	cp "/etc/$file" "/run/docker-$file"
	umount "/etc/$file"
done
[ -e /var/lib/lab-booted ] || first_boot
rm /run/docker-*

mount -o remount,rw /sys
findmnt --noheadings --list --output TARGET --types cgroup,cgroup2 | while read -r target; do
	mount -o remount,bind,rw "$target"
done
shield_sysctls
mount --make-rshared /
[ -e /dev/kmsg ] || ln -s /dev/null /dev/kmsg
set_up_network

exec env -i container=docker /sbin/init
