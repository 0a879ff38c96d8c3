# Takes the path of etcdctl, a number of rounds, and the sides that run in each round. Prints the microseconds of each run.
etcdctl=$1 rounds=$2
shift 2
eval "$(bootstrap etcdctl-env)"

ours() { bootstrap status; }

stock() {
	kubectl --kubeconfig /etc/kubernetes/admin.conf get nodes
	"$etcdctl" endpoint status
}

for ((round = 0; round < rounds; round++)); do
	for side; do
		start=${EPOCHREALTIME/./}
		$side >&2
		echo $((${EPOCHREALTIME/./} - start))
	done
done
