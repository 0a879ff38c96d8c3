# The manual procedure, a function for each step. The benchmark runs them on the hosts, as ssh would.
# FILES holds the bundle's content, cut into the archives and programs that each role needs. ADDRESS is
# this host's, FIRST the first master's, and MEMBERS lists etcd's as name=address.
set -euo pipefail
pki=/etc/etcd/pki
settings=/etc/kubernetes/settings

import() {
	install -t /usr/local/bin "$FILES"/kube{adm,let,ctl}
	mkdir -p /etc/kubernetes/manifests
	cat >/etc/sysctl.d/kubernetes.conf <<-EOF
		net.ipv4.ip_forward = 1
		net.bridge.bridge-nf-call-iptables = 1
	EOF
	sysctl --quiet --load /etc/sysctl.d/kubernetes.conf
	# The hosts' resolver is on loopback, where CoreDNS would loop.
	echo "nameserver $FIRST" >/etc/resolv.pods.conf
	cat >/etc/containerd/config.toml <<-EOF
		version = 2
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "$PAUSE"
		restrict_oom_score_adj = true
		cni = {bin_dir = "/opt/cni/bin"}
		[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
		runtime_type = "io.containerd.runc.v2"
		options = {SystemdCgroup = true}
	EOF
	cat >/etc/systemd/system/kubelet.service <<-'EOF'
		[Service]
		EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
		ExecStart=/usr/local/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml --resolv-conf=/etc/resolv.pods.conf $KUBELET_KUBEADM_ARGS
		Restart=always
		RestartSec=1
		[Install]
		WantedBy=multi-user.target
	EOF
	systemctl --quiet enable kubelet
	if [ "$1" = master ]; then settings; fi
	systemctl restart containerd
	ctr --namespace k8s.io images import "$FILES/$1.tar"
}

# settings writes the files for what bootstrap sets by default, so that both sides build the same cluster.
settings() {
	mkdir -p $settings/patches
	cp "$FILES/audit-policy.yaml" $settings
	cat >$settings/encryption.yaml <<-EOF
		apiVersion: apiserver.config.k8s.io/v1
		kind: EncryptionConfiguration
		resources: [
		  {resources: [secrets], providers: [{secretbox: {keys: [{name: first, secret: $(printf %s "${KEY::32}" | base64)}]}}, {identity: {}}]}]
	EOF
	cat >$settings/patches/corednsdeployment+strategic.yaml <<-EOF
		spec: {template: {spec: {containers: [
		  {name: coredns, lifecycle: {preStop: {sleep: {seconds: 10}}}, readinessProbe: {periodSeconds: 2, failureThreshold: 10}}]}}}
	EOF
}

certificates() {
	mkdir -p $pki
	cd $pki
	echo '{"signing": {"default": {"expiry": "8760h", "usages": ["signing", "key encipherment", "server auth", "client auth"]}}}' >config.json
	echo '{"CN": "etcd", "key": {"algo": "ecdsa", "size": 256}}' >request.json
	"$FILES"/cfssl gencert -initca request.json | "$FILES"/cfssljson -bare ca
	"$FILES"/cfssl gencert -ca ca.pem -ca-key ca-key.pem -config config.json \
		-hostname "127.0.0.1$(printf ',%s' $MEMBERS | sed 's/,[^=]*=/,/g')" request.json | "$FILES"/cfssljson -bare etcd
	tar -c ca.pem etcd.pem etcd-key.pem
}

# Takes the output of certificates.
member() {
	mkdir -p $pki
	tar -xC $pki
	install -t /usr/local/bin "$FILES"/etcd{,ctl}
	cat >/etc/systemd/system/etcd.service <<-EOF
		[Service]
		Type=notify
		ExecStart=/usr/local/bin/etcd --name $HOSTNAME --data-dir /var/lib/etcd-data \
		 --listen-client-urls https://$ADDRESS:2379 --advertise-client-urls https://$ADDRESS:2379 \
		 --listen-peer-urls https://$ADDRESS:2380 --initial-advertise-peer-urls https://$ADDRESS:2380 \
		 --initial-cluster $(printf '%s:2380,' $MEMBERS | sed 's|=|=https://|g; s/,$//') \
		 --cert-file $pki/etcd.pem --key-file $pki/etcd-key.pem --trusted-ca-file $pki/ca.pem --client-cert-auth \
		 --peer-cert-file $pki/etcd.pem --peer-key-file $pki/etcd-key.pem --peer-trusted-ca-file $pki/ca.pem --peer-client-cert-auth
		Restart=on-failure
		[Install]
		WantedBy=multi-user.target
	EOF
	systemctl --quiet enable --now etcd
}

# Takes the lab's kubeadm documents.
init() {
	cat >/root/kubeadm.yaml <<-EOF
		apiVersion: kubeadm.k8s.io/v1beta4
		kind: InitConfiguration
		bootstrapTokens: [{token: $TOKEN}]
		certificateKey: "$KEY"
		localAPIEndpoint: {advertiseAddress: $ADDRESS}
		patches: {directory: $settings/patches}
		---
		apiVersion: kubeadm.k8s.io/v1beta4
		kind: ClusterConfiguration
		kubernetesVersion: $KUBERNETES
		controlPlaneEndpoint: $FIRST:6443
		networking: {podSubnet: $PODS}
		encryptionAlgorithm: ECDSA-P256
		apiServer:
		  extraArgs:
		    - {name: encryption-provider-config, value: $settings/encryption.yaml}
		    - {name: audit-policy-file, value: $settings/audit-policy.yaml}
		    - {name: audit-log-path, value: /var/log/kubernetes/audit.log}
		  extraVolumes:
		    - {name: settings, hostPath: $settings, mountPath: $settings, readOnly: true}
		    - {name: audit, hostPath: /var/log/kubernetes, mountPath: /var/log/kubernetes, pathType: DirectoryOrCreate}
		controllerManager:
		  extraArgs: [{name: kube-api-qps, value: "100"}, {name: kube-api-burst, value: "150"}]
		etcd:
		  external:
		    endpoints: [$(printf '"%s:2379",' $MEMBERS | sed 's|"[^"=]*=|"https://|g')]
		    caFile: $pki/ca.pem
		    certFile: $pki/etcd.pem
		    keyFile: $pki/etcd-key.pem
		$(cat)
	EOF
	kubeadm init --config /root/kubeadm.yaml --upload-certs --ignore-preflight-errors all >/var/log/kubeadm.log
	grep -om1 'sha256:[0-9a-f]*' /var/log/kubeadm.log
}

overlay() {
	kubectl --kubeconfig /etc/kubernetes/admin.conf apply --filename -
}

# Takes the CA's hash that init printed, and "master" for one.
join() {
	local more=()
	if [ "$2" = master ]; then
		more=(--control-plane --certificate-key "$KEY" --apiserver-advertise-address "$ADDRESS")
	fi
	kubeadm join "$FIRST:6443" --token "$TOKEN" --discovery-token-ca-cert-hash "$1" --ignore-preflight-errors all "${more[@]}" >/var/log/kubeadm.log
}
