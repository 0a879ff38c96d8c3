# etcd in containers, and the replacement of a master. ETCD_IMAGE is the name of the image in etcd.tar.

# Takes the host's engine.
load() {
	if [ "$1" = docker ]; then
		docker load --quiet --input "$FILES/etcd.tar"
	else
		ctr images import "$FILES/etcd.tar"
	fi
}

# Takes the host's engine, and the output of certificates. The flags are those of member.
container() {
	local data=/var/lib/etcd-data
	mkdir -p $pki $data
	tar -xC $pki
	local etcd=(/usr/local/bin/etcd --name "$HOSTNAME" --data-dir $data
		--listen-client-urls "https://$ADDRESS:2379" --advertise-client-urls "https://$ADDRESS:2379"
		--listen-peer-urls "https://$ADDRESS:2380" --initial-advertise-peer-urls "https://$ADDRESS:2380"
		--initial-cluster "$(printf '%s:2380,' $MEMBERS | sed 's|=|=https://|g; s/,$//')"
		--cert-file $pki/etcd.pem --key-file $pki/etcd-key.pem --trusted-ca-file $pki/ca.pem --client-cert-auth
		--peer-cert-file $pki/etcd.pem --peer-key-file $pki/etcd-key.pem --peer-trusted-ca-file $pki/ca.pem --peer-client-cert-auth)
	if [ "$1" = docker ]; then
		docker run --detach --name etcd --restart always --network host --volume $pki:$pki:ro --volume $data:$data "$ETCD_IMAGE" "${etcd[@]}"
	else
		ctr run --detach --net-host --log-uri file:///var/log/etcd.log --label containerd.io/restart.status=running \
			--mount type=bind,src=$pki,dst=$pki,options=rbind:ro --mount type=bind,src=$data,dst=$data,options=rbind:rw "$ETCD_IMAGE" etcd "${etcd[@]}"
	fi
}

# Runs on the first master. Takes the dead master's name and address, and prints what certificates printed.
readmit() {
	export ETCDCTL_ENDPOINTS=https://$ADDRESS:2379 ETCDCTL_CACERT=$pki/ca.pem ETCDCTL_CERT=$pki/etcd.pem ETCDCTL_KEY=$pki/etcd-key.pem
	{
		etcdctl member remove "$(etcdctl member list | grep -F "https://$2:2380" | cut -d, -f1)"
		etcdctl member add "$1" --peer-urls "https://$2:2380"
		kubectl --kubeconfig /etc/kubernetes/admin.conf delete node "$1"
		kubeadm init phase upload-certs --upload-certs --config /root/kubeadm.yaml
	} >&2
	tar -cC $pki ca.pem etcd.pem etcd-key.pem
}

# Takes the output of readmit.
rejoin() {
	mkdir -p /etc/systemd/system/etcd.service.d
	printf '[Service]\nEnvironment=ETCD_INITIAL_CLUSTER_STATE=existing\n' >/etc/systemd/system/etcd.service.d/existing.conf
	member
}
