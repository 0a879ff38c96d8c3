# Stock tools in place of `bundle create` and `bundle verify`. They work in the directory that is their
# first argument, and hash with their second: sha256sum, or openssl, which uses the CPU's SHA extensions.

# Takes the files to pack. It reads them once, and syncs the result as bootstrap does.
pack() {
	cd "$1"
	tar -c -b 2048 -P "${@:3}" | tee bundle.tar | digest "$2" >bundle.sum
	sync bundle.tar .
}

check_pack() {
	cd "$1"
	if [ "$2" = sha256sum ]; then
		sha256sum -c bundle.sum <bundle.tar
	else
		[ "$(digest "$2" <bundle.tar)" = "$(<bundle.sum)" ]
	fi
}

digest() {
	if [ "$1" = sha256sum ]; then sha256sum; else openssl dgst -sha256; fi
}
