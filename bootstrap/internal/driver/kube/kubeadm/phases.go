package kubeadm

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"example.com/bootstrap/bootstrap/internal/spec"
)

// Where kubeadm and the kubelet keep their files.
const (
	Dir         = "/etc/kubernetes"
	PKIDir      = Dir + "/pki"
	CACert      = PKIDir + "/ca.crt"
	ServingCert = PKIDir + "/apiserver.crt"
	ManifestDir = Dir + "/manifests"
	AdminConf   = Dir + "/admin.conf"
	KubeletConf = Dir + "/kubelet.conf"
	KubeletDir  = "/var/lib/kubelet"
	// SignerCert holds the first certificate of CACert, for as long as that has more than one.
	SignerCert = PKIDir + "/ca-signer.crt"
	// KubeletCert is a link that the kubelet moves when it renews its certificate.
	KubeletCert = KubeletDir + "/pki/kubelet-client-current.pem"
)

// ControlPlane names a master's static pods.
func ControlPlane() []string {
	return []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}
}

// initWith runs these of init's phases in one process. A flag replaces the file's skipPhases, so the
// user's are carried over. kubeadm's preflight never runs: the host's checks cover it, and it fails
// on one dead etcd member.
func initWith(c *spec.Cluster, config string, phases ...string) []string {
	skip := slices.DeleteFunc([]string{
		"preflight", "certs", "kubeconfig", "etcd", "control-plane", "kubelet-start", "wait-control-plane", "upload-config",
		"upload-certs", "mark-control-plane", "bootstrap-token", "kubelet-finalize", "addon", "show-join-command",
	}, func(phase string) bool { return slices.Contains(phases, phase) })
	// The kubelet's kubeconfig is written in its final form beforehand, which saves the restart that
	// kubelet-finalize costs.
	skip = append(append(skip, "kubeconfig/kubelet"), skippedByUser(c, "InitConfiguration")...)
	return []string{"init", "--config", config, "--skip-token-print", "--skip-phases", strings.Join(skip, ",")}
}

func skippedByUser(c *spec.Cluster, kind string) (phases []string) {
	if list := child(c.Document(kind), "skipPhases"); list != nil {
		for _, phase := range list.Content {
			phases = append(phases, phase.Value)
		}
	}
	return phases
}

// Skips reports whether the user has left out one of init's phases, such as "addon/kube-proxy".
func Skips(c *spec.Cluster, phase string) bool {
	parent, _, _ := strings.Cut(phase, "/")
	skipped := skippedByUser(c, "InitConfiguration")
	return slices.Contains(skipped, phase) || slices.Contains(skipped, parent)
}

// HasKubeProxy reports whether the user has left kube-proxy to kubeadm.
func HasKubeProxy(c *spec.Cluster) bool { return !Skips(c, "addon/kube-proxy") && !c.ProxyDisabled() }

// Local returns the arguments that start a master's own control plane. Masters run it side by side.
func Local(c *spec.Cluster, config string) []string {
	return initWith(c, config, "certs", "kubeconfig", "control-plane", "kubelet-start")
}

// ClusterWide returns the arguments that one master runs for all. They are safe to repeat. The add-ons
// belong in the same run as the upload, which otherwise records them as disabled for upgrades.
func ClusterWide(c *spec.Cluster, config string) []string {
	return initWith(c, config, "upload-config", "bootstrap-token", "addon")
}

// ClusterWideAgain divides ClusterWide into two runs, which may run at the same time. For objects that exist kubeadm
// makes twice as many requests, and each process limits itself to five a second.
func ClusterWideAgain(c *spec.Cluster, config string) (stored, tokens []string) {
	return initWith(c, config, "upload-config", "addon"), initWith(c, config, "bootstrap-token")
}

// ClusterWideAs returns the runs that do what ClusterWide does, with another kubeconfig than admin.conf.
// Only a single phase takes one.
func ClusterWideAs(c *spec.Cluster, config, kubeconfig string, move CoreDNSMove) (runs [][]string) {
	off := map[string]bool{coreDNSPhase: move.SkipPhase || c.DNSDisabled(), "addon/kube-proxy": c.ProxyDisabled()}
	for _, phase := range []string{"upload-config/kubeadm", "upload-config/kubelet", "bootstrap-token", coreDNSPhase, "addon/kube-proxy"} {
		args := slices.Concat([]string{"init", "phase"}, strings.Split(phase, "/"), []string{"--config", config, "--kubeconfig", kubeconfig})
		if phase == "bootstrap-token" {
			args = append(args, "--skip-token-print")
		}
		if !off[phase] && !Skips(c, phase) {
			runs = append(runs, args)
		}
	}
	return runs
}

// MasterTaints returns the taints of a master's Node: the user's, or else kubeadm's one.
func MasterTaints(c *spec.Cluster) ([]corev1.Taint, error) {
	taints := []Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: string(corev1.TaintEffectNoSchedule)}}
	if list := child(child(c.Document("InitConfiguration"), "nodeRegistration"), "taints"); list != nil && list.Kind == yaml.SequenceNode {
		if err := list.Decode(&taints); err != nil {
			return nil, err
		}
	}
	converted := make([]corev1.Taint, len(taints))
	for i, t := range taints {
		converted[i] = corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)}
	}
	return converted, nil
}

// Join returns the arguments that join a node. Skipping the preflight phase lets a join that was cut
// short run again over its own files.
func Join(c *spec.Cluster, config string) []string {
	skip := append([]string{"preflight"}, skippedByUser(c, "JoinConfiguration")...)
	return []string{"join", "--config", config, "--skip-phases", strings.Join(skip, ",")}
}

// CoreDNSPatchName is the file name by which kubeadm knows CoreDNSPatch's target.
const CoreDNSPatchName = "corednsdeployment+strategic.yaml"

// CoreDNSPatch has CoreDNS report ready within a second or two, not ten, and serve on after its pod is deleted:
// kube-proxy uses such a pod until another is ready. Where there is more than one master, it keeps the replicas off
// the same host.
func CoreDNSPatch(c *spec.Cluster) ([]byte, error) {
	const probe = `
spec:
  template:
    spec:
      containers:
        - name: coredns
          lifecycle: {preStop: {sleep: {seconds: 10}}}
          readinessProbe: {periodSeconds: 2, failureThreshold: 10}
`
	const apart = `
spec:
  template:
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {k8s-app: kube-dns}}
              matchLabelKeys: [pod-template-hash]
`
	var base, over yaml.Node
	if err := yaml.Unmarshal([]byte(probe), &base); err != nil {
		return nil, err
	}
	if len(c.Masters) > 1 {
		if err := yaml.Unmarshal([]byte(apart), &over); err != nil {
			return nil, err
		}
		merge("", base.Content[0], over.Content[0])
	}
	return yaml.Marshal(&base)
}
