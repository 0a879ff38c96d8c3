# The shell side of the part "commands". Its arguments name one of these functions, which works in the current directory.

# each prints a line for every number up to $1, with that number in place of each @.
each() { for ((i = 1; i <= $1; i++)); do printf '%s\n' "${2//@/$i}"; done; }

# inputs writes the files for $1 times the usual size.
inputs() {
	local n=$1 id
	rm -rf offline hosts
	mkdir offline
	each $((50 * n)) "---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings-@, namespace: default, labels: {app: shop-@}}
data:
$(for key in {a..t}; do echo "  key-$key: value @ of $key"; done)" >offline/shop.yaml
	{
		echo 'addons: [{name: shop, manifest: shop.yaml}]'
		echo 'backup: {keep: 100}'
		echo 'pools:'
		each $((3 * n)) '  pool-@: {labels: {team: team-@}, taints: ["team=team-@:NoSchedule"], kubelet: {maxPods: 1@}}'
		echo 'files:'
		each $((5 * n)) "  - path: /etc/site/file-@.conf
    content: |
$(for key in {a..z}; do echo "      setting-$key = /srv/site-@/$key/$RANDOM"; done)"
	} >offline/keys.yaml
	{
		cat offline/keys.yaml
		echo 'masters:'
		each $((3 * n)) '  - {id: @, address: 10.1.0.@}'
		echo "etcd: {hosts: [$(each 3 '{id: @, address: 10.2.0.@},')]}"
		echo 'kubernetes:'
		echo '  extraSANs:'
		each $((5 * n)) '    - api-@.example.com'
	} >offline/cluster.yaml
	bootstrap init -f offline/cluster.yaml --dir offline >/dev/null

	for id in 1 2 3; do
		mkdir -p hosts/$id/notes
		each $((100 * n)) 'mkdir -p /srv/step-@ && echo "step @" >>/var/log/setup.log' >hosts/$id/setup.sh
		{
			echo '[Service]'
			echo "ExecStart=/usr/local/bin/etcd --name etcd$id --data-dir /var/lib/etcd --initial-cluster $(each 3 'etcd@=http://10.1.0.@:2380' | paste -sd,)" \
				"--listen-peer-urls http://10.1.0.$id:2380 --initial-advertise-peer-urls http://10.1.0.$id:2380" \
				"--listen-client-urls http://10.1.0.$id:2379 --advertise-client-urls http://10.1.0.$id:2379"
		} >hosts/$id/etcd.service
		split -l 50 offline/shop.yaml hosts/$id/notes/part-
	done
	{
		printf '%s\n' 'apiVersion: kubeadm.k8s.io/v1beta3' 'kind: ClusterConfiguration' 'apiServer:' '  certSANs:'
		each $((5 * n)) '    - api-@.example.com'
	} >hosts/kubeadm.yaml
}

# grow takes the cluster from $1 to $2 times the usual size.
grow() {
	local i
	[ -e first.yaml ] || cp /etc/bootstrap/cluster.yaml first.yaml
	cp offline/shop.yaml .
	cat offline/keys.yaml first.yaml >cluster.yaml
	time bootstrap apply -f cluster.yaml --yes
	time for ((i = 10 * $1; i < 10 * $2; i++)); do
		bootstrap token create >last.token
		((i % 2)) || bootstrap token revoke --token-file last.token
		bootstrap kubeconfig --user "user-$i" >user.conf
	done
	time for ((i = 3 * $1; i < 3 * $2; i++)); do bootstrap snapshot save; done
}

in_docker() { docker run --rm --pull never -v "$PWD":/work bootstrap "$@"; }

in_docker_on_host() { docker run --rm --pull never -v "$PWD":/work -v /var/run/docker.sock:/var/run/docker.sock bootstrap "$@"; }

# timed runs the shell text $2, and then the program $1 with the arguments $3. It prints the program's exit code,
# seconds, and user and system CPU seconds. Both texts may use $run, which is unique, and ./out, which does not exist.
timed() {
	local run=run-${EPOCHREALTIME/./} TIMEFORMAT='%3R %3U %3S' program=$1 took code=0
	rm -rf out
	eval "$2" >&2
	eval "set -- $3"
	took=$({ time "$program" "$@" >stdout 2>stderr; } 2>&1) || code=$?
	echo "$code $took"
}

"$@"
