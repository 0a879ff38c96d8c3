# Stock tools in place of `bundle create` and `bundle verify`. Their first argument is the tar file.

# Takes the files to pack. It hashes the result while that goes to the disk.
pack() {
	tar -c -b 2048 -P -f "$@"
	sync "$1" "${1%/*}" &
	sha256sum "$1" >"$1.sha256"
	wait $!
}

check_pack() {
	sha256sum -c "$1.sha256"
}
