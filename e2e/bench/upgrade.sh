# Kubernetes' procedure for a minor upgrade. FILES now holds the next release.

# Takes the host's role.
upgrade_import() {
	install -t /usr/local/bin "$FILES"/kubeadm
	ctr --namespace k8s.io images import "$FILES/$1.tar"
}

# Takes the version.
upgrade_apply() {
	kubeadm upgrade apply "$1" --yes --patches $settings/patches --ignore-preflight-errors all >>/var/log/kubeadm.log
}

# Takes the host's role.
upgrade_node() {
	local more=()
	if [ "$1" = master ]; then more=(--patches $settings/patches); fi
	kubeadm upgrade node "${more[@]}" --ignore-preflight-errors all >>/var/log/kubeadm.log
}

upgrade_kubelet() {
	install -t /usr/local/bin "$FILES"/kube{let,ctl}
	systemctl restart kubelet
}

# These two run on a master, and take a node's name.
drain() {
	kubectl --kubeconfig /etc/kubernetes/admin.conf drain "$1" --ignore-daemonsets
}

uncordon() {
	kubectl --kubeconfig /etc/kubernetes/admin.conf uncordon "$1"
}
