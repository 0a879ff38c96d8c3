# Looks at bootstrap's processes three times a second, until /run/crowd-done exists, and for 15 minutes at most. Prints each
# one's command, and the ticks of 10 ms that it has used since the first look. It starts no process while it looks.
declare -A command before ticks
exec 3<> <(:)
for ((look = 0; look < 2700; look++)); do
	for dir in /proc/[0-9]*; do
		{ read -ra stat <"$dir/stat"; } 2>/dev/null || continue
		[[ ${stat[1]} == @(\(bootstrap\)|\(exe\)) ]] || continue
		if [ -z "${command[$dir]}" ]; then
			{ mapfile -d '' -n 2 args <"$dir/cmdline"; } 2>/dev/null || continue
			[[ ${args[0]} == *bootstrap && ${args[1]} ]] || continue
			command[$dir]=${args[1]} before[$dir]=$((look ? 0 : stat[13] + stat[14]))
		fi
		ticks[$dir]=$((stat[13] + stat[14] - ${before[$dir]}))
	done
	[ ! -e /run/crowd-done ] || break
	read -rt 0.33 -u 3 || true
done
for dir in "${!ticks[@]}"; do echo "${command[$dir]} ${ticks[$dir]}"; done
