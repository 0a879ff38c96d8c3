#!/bin/bash
# The first process of a container that holds a virtual machine. The machine's disk starts as a copy
# of the container's own files, and the machine takes the container's place on the lab's network.
# LAB_NUMBER ends its addresses, and LAB_GATEWAY4 is its router. The lab was started at
# LAB_STARTED, in seconds since 1970, with LAB_MACHINES virtual machines.
set -euo pipefail
. "${0%/*}/install.sh"

machine=/machine
mac=$(printf '52:54:00:00:00:%02x' "$LAB_NUMBER")
# Commands go to a link-local address, which no partition cuts off and no cluster uses.
console_address=fe80::$LAB_NUMBER

configure_guest() {
	umount /etc/hosts /etc/hostname /etc/resolv.conf
	echo "$HOSTNAME" >/etc/hostname
	printf '127.0.0.1 localhost\n127.0.1.1 %s\n::1 localhost ip6-localhost ip6-loopback\n' "$HOSTNAME" >/etc/hosts
	ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
	mkdir -p /etc/systemd/resolved.conf.d /root/.ssh
	printf '[Resolve]\nFallbackDNS=\n' >/etc/systemd/resolved.conf.d/lab.conf
	cat >/etc/systemd/network/10-lab.network <<-END
		[Match]
		MACAddress=$mac
		[Network]
		Address=$(ip -4 -brief address show eth0 | awk '{print $3}')
		Address=$console_address/64
		Gateway=$LAB_GATEWAY4
	END
	cat >/etc/fstab <<-END
		/dev/vda / ext4 defaults 0 0
		/dev/vdb none swap sw 0 0
		lab /mnt/lab 9p ro,trans=virtio,msize=512000,cache=mmap 0 0
	END
	ssh-keygen -q -t ed25519 -N '' -f $machine/key
	cp $machine/key.pub /root/.ssh/authorized_keys
	printf 'MaxSessions 200\nMaxStartups 200\nUsePAM no\n' >/etc/ssh/sshd_config.d/lab.conf
	systemctl --quiet --root / enable systemd-networkd
	# A scenario that wants a firewall turns one on.
	rm -f /etc/systemd/system/{multi-user.target.wants/firewalld,dbus-org.fedoraproject.FirewallD1}.service
	install_host
}

make_disks() {
	mkdir $machine/root
	mount --bind / $machine/root
	mke2fs -q -t ext4 -E assume_storage_prezeroed=1 -d $machine/root $machine/disk 30G
	umount $machine/root
	truncate --size 256M $machine/swap
	chmod 600 $machine/swap
	mkswap --quiet $machine/swap
}

bridge_network() {
	mkdir -p /dev/net
	mknod /dev/net/tun c 10 200
	ip address flush eth0
	ip link add br0 type bridge
	ip tuntap add tap0 mode tap
	ip link set eth0 master br0
	ip link set tap0 master br0 up
	echo 0 >/proc/sys/net/ipv6/conf/br0/disable_ipv6
	ip link set br0 up
	ip address add "fe80::1:$LAB_NUMBER/64" dev br0 nodad
}

# One connection carries every command, since a login is slow under emulation.
keep_connected() {
	cat >$machine/ssh_config <<-END
		HostName $console_address%%br0
		IdentityFile $machine/key
		ControlPath /run/ssh-control
		StrictHostKeyChecking no
		UserKnownHostsFile /dev/null
		BatchMode yes
		ServerAliveInterval 5
		ServerAliveCountMax 60
		LogLevel ERROR
	END
	while :; do
		ssh -F $machine/ssh_config -M -N guest 2>/dev/null || sleep 1
	done
}

# An emulated master needs a whole core just for its timers, and misses its deadlines with less. So the
# machines' time passes once for all of them: with three, a second takes three. They agree on the time,
# also after one has been off, since all count from the lab's start.
slow_the_clock() {
	[ "$LAB_MACHINES" -gt 1 ] || return 0
	local now=$((LAB_STARTED + (EPOCHSECONDS - LAB_STARTED) / LAB_MACHINES))
	options+=(-rtc "base=$(date --utc --date @$now +%FT%T)")
	FAKETIME="+0 x$(awk "BEGIN {print 1 / $LAB_MACHINES}")"
	export FAKETIME LD_PRELOAD=/usr/lib/x86_64-linux-gnu/faketime/libfaketime.so.1
}

if [ ! -e $machine/swap ]; then
	configure_guest
	make_disks
fi
bridge_network
keep_connected &

# Some machines have a /dev/kvm without the processor's support, and it can't run a stock kernel.
if grep -qwE 'vmx|svm' /proc/cpuinfo && mknod /dev/kvm c 10 232 && (: <>/dev/kvm); then
	options=(-accel kvm -cpu host -smp 2)
else
	# Emulation is faster without five-level paging, the string instructions, and the kernel's defences
	# against speculation, which an emulator does not do.
	options=(-accel tcg,thread=multi -cpu max,la57=off,erms=off,fsrm=off,fzrm=off,fsrs=off,fsrc=off)
	options+=(-smp $((LAB_MACHINES > 1 ? 1 : 2)))
	kernel_options=mitigations=off
	slow_the_clock
fi
exec qemu-system-x86_64 -nodefaults -display none -serial stdio -machine q35 "${options[@]}" -m 3072 \
	-kernel /vmlinuz -initrd /initrd.img -append "root=/dev/vda rw console=ttyS0 loglevel=4 ${kernel_options-}" \
	-drive file=$machine/disk,format=raw,if=virtio -drive file=$machine/swap,format=raw,if=virtio \
	-netdev tap,id=lab,ifname=tap0,script=no,downscript=no -device "virtio-net-pci,netdev=lab,mac=$mac,romfile=" \
	-virtfs local,path=/mnt/lab,mount_tag=lab,security_model=none,readonly=on -device virtio-rng-pci
