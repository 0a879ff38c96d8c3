# The settings come before this text. "$@" is the role command's arguments, and holds no secret.
set -eu
umask 022
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin
now() { cut -d. -f1 /proc/uptime; }
end=$(($(now) + wait))
say() { echo "bootstrap: $*" >&2; }
fail() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null; }
retry() {
	until "$@"; do
		[ "$(now)" -lt "$end" ] || fail "gave up after ${wait}s: $*"
		sleep 5
	done
}
package() {
	if have apt-get; then
		apt-get -q update && DEBIAN_FRONTEND=noninteractive apt-get -qy install "$1"
	elif have dnf; then
		# RHEL and its rebuilds have no containerd, and no retry would bring one.
		found=$(dnf -qy --setopt='*.skip_if_unavailable=0' repoquery --whatprovides "$1") || return
		[ -n "$found" ] || fail "no enabled repository has $1: enable one that does, such as Docker's, or use a bundle made with --runtime"
		dnf -y install "$1"
	elif have zypper; then
		zypper -n install "$1"
	else
		fail "this host has no $1, and no apt-get, dnf or zypper"
	fi
}
summed() { [ -z "$sha256" ] || [ "$(sha256sum <"$bundle")" = "$sha256  -" ]; }
download() {
	[ -f "$bundle" ] && summed && return
	curl -fsSLg --connect-timeout 10 -y 60 -C - -o "$bundle" -K "$dir/curlrc" || {
		# Status 33 is a server that can't resume, and 22 may be a file that is too long already.
		case $? in 22 | 33) rm -f "$bundle" ;; esac
		return 1
	}
}

# Until it has succeeded, every boot runs this again.
mkdir -p "${again%/*}"
ln -sf "$dir/run" "$again"
sync

if [ -n "$bundle" ] && [ "$remote" = true ]; then
	have curl || retry package curl
	retry download
	summed || { rm "$bundle"; fail "the download does not match bundle.sha256"; }
elif [ -n "$bundle" ]; then
	retry test -f "$bundle"
	summed || fail "$bundle does not match bundle.sha256"
fi
if ! have containerd && ! { [ -n "$bundle" ] && tar -xOf "$bundle" bundle.json | grep -q '"purpose": "runtime"'; }; then
	retry package containerd
fi

if [ -n "$bundle" ]; then
	# This folder may be mounted noexec, and the command installs itself here anyway.
	mkdir -p "$bin"
	tar -xOf "$bundle" bin/bootstrap >"$bin/.bootstrap" || fail "the bundle has no bin/bootstrap: make it with bootstrap bundle create"
	chmod 755 "$bin/.bootstrap"
	mv "$bin/.bootstrap" "$bin/bootstrap"
	set -- "$bin/bootstrap" "$@"
elif have docker && docker image inspect "$image" >/dev/null 2>&1; then
	set -- docker run --rm -v /var/run/docker.sock:/var/run/docker.sock "$image" "$@"
else
	retry systemctl enable --now containerd
	retry ctr version >/dev/null
	if ! ctr images list -q | grep -qxF "$image"; then
		[ "$remote" = true ] || fail "this host lacks the image $image: set bundle.source or image in the cluster file"
		retry ctr images pull --hosts-dir "$dir/hosts" "$image" >/dev/null
	fi
	set -- ctr run --rm --privileged --net-host --with-ns pid:/proc/1/ns/pid \
		--mount type=bind,src=/,dst=/host,options=rbind:rw "$image" "first-boot-$$-$(now)" /bootstrap "$@"
fi

# The command waits for its peers by itself. What else fails gets two more tries, but for bad usage.
for try in 1 2 3; do
	left=$((end - $(now)))
	status=0
	"$@" --timeout "$((left > 0 ? left : 1))s" || status=$?
	[ "$status" = 0 ] && break
	[ "$status" != 2 ] && [ "$try" != 3 ] && [ "$(now)" -lt "$end" ] || fail "the command ended with status $status"
	sleep 10
done
rm -rf "$again" "$dir"
