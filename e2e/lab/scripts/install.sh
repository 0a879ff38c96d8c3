# What both kinds of host do to their root file system before its first boot. It is sourced.
# LAB_KIND is the runtime to keep, and LAB_CONTAINERD a directory of programs that replace Debian's.

install_host() {
	tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
	rm -f /.dockerenv
	# These would reach for the network, or work in the background.
	mask {apt-daily,apt-daily-upgrade,fstrim,e2scrub_all}.timer console-getty.service getty.target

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
}

mask() {
	for unit in "$@"; do
		ln -sf /dev/null "/etc/systemd/system/$unit"
	done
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
