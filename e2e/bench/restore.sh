# Saving and restoring a snapshot with etcd's own tools.

# Takes the CA, certificate and key of a client, and the file to write.
save() {
	etcdctl --endpoints "https://$ADDRESS:2379" --cacert "$1" --cert "$2" --key "$3" snapshot save "$4"
}

# Takes the snapshot, and a directory to restore it to.
trial_restore() {
	"$FILES"/etcdutl snapshot restore "$1" --data-dir "$2"
}

# Takes the snapshot, and a cluster token. The servers are killed. Asked to stop, an API server would wait for its
# clients' watches, and etcd's leader for a successor.
stop_and_restore() {
	local name id
	systemctl stop kubelet
	for id in $(ctr --namespace k8s.io containers list --quiet $(for name in apiserver controller-manager scheduler; do
		echo "labels.\"io.kubernetes.container.name\"==kube-$name"
	done)); do
		# A container that has exited has no task.
		ctr --namespace k8s.io tasks kill --signal KILL "$id" || true
	done
	systemctl kill --kill-whom main --signal KILL etcd
	systemctl stop etcd
	while pgrep -x kube-apiserver; do sleep 0.02; done
	mv /var/lib/etcd-data "/var/lib/etcd-data.before-$2"
	"$FILES"/etcdutl snapshot restore "$1" --data-dir /var/lib/etcd-data --name "$HOSTNAME" \
		--initial-advertise-peer-urls "https://$ADDRESS:2380" --initial-cluster-token "$2" \
		--initial-cluster "$(printf '%s:2380,' $MEMBERS | sed 's|=|=https://|g; s/,$//')" \
		--bump-revision 1000000000 --mark-compacted
}

# etcd's unit has started when its member serves. The new kubelet starts the control plane again.
start_servers() {
	systemctl start etcd
	systemctl start kubelet
}
