package spec

import (
	_ "embed"
	"io/fs"
	"path"
	"slices"
	"strings"

	"example.com/bootstrap/bootstrap/internal/spec/yamlnode"
)

// Profile names a set of settings that lie under the user's kubeadm documents.
type Profile string

// The profiles. A cluster that has never had one stores none, which the first release can read, and means NoProfile.
const (
	NoProfile       Profile = "none"
	DefaultProfile  Profile = "default"
	HardenedProfile Profile = "hardened"
)

func (Profile) choices() []string {
	return []string{string(NoProfile), string(DefaultProfile), string(HardenedProfile)}
}

// HasProfile reports whether the cluster has the default profile's settings, which the hardened one includes.
func (c *Cluster) HasProfile() bool { return c.Kubernetes.Profile == DefaultProfile || c.Hardened() }

// Hardened reports whether the cluster has the hardened profile.
func (c *Cluster) Hardened() bool { return c.Kubernetes.Profile == HardenedProfile }

// ServiceFileMode is the mode of the units and the Compose file that start etcd and the kubelet.
func (c *Cluster) ServiceFileMode() fs.FileMode {
	if c.Hardened() {
		return 0o600
	}
	return 0o644
}

// The files of a master that a profile's flags name.
const (
	AuditLog      = "/var/log/kubernetes/audit/audit.log"
	auditPolicy   = "/etc/bootstrap/profile/audit-policy.yaml"
	admissionFile = "/etc/bootstrap/profile/admission.yaml"
)

var (
	//go:embed profile/audit-policy.yaml
	auditPolicyText string
	//go:embed profile/admission.yaml
	admissionText string
)

// strongCiphers are the suites of TLS 1.2 that have forward secrecy and authenticated encryption.
func strongCiphers() (suites []string) {
	for _, cipher := range []string{"AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305"} {
		suites = append(suites, "TLS_ECDHE_ECDSA_WITH_"+cipher, "TLS_ECDHE_RSA_WITH_"+cipher)
	}
	return suites
}

// Flag is one of a program's flags, named without its dashes.
type Flag struct{ Name, Value string }

// ProfileFlags returns the flags that the profile gives to a component of the control plane, such as kube-apiserver.
// It leaves out those that the user's documents give.
func (c *Cluster) ProfileFlags(program string) (flags []Flag) {
	for _, row := range []struct{ program, name, byDefault, hardened string }{
		{apiServer, "profiling", "false", "false"},
		{apiServer, "audit-policy-file", auditPolicy, auditPolicy},
		{apiServer, "audit-log-path", AuditLog, AuditLog},
		{apiServer, "audit-log-maxage", "30", "30"},
		{apiServer, "audit-log-maxbackup", "5", "10"},
		{apiServer, "audit-log-maxsize", "50", "100"},
		{apiServer, "audit-log-compress", "true", "true"},
		{apiServer, "admission-control-config-file", "", admissionFile},
		{apiServer, "service-account-extend-token-expiration", "", "false"},
		{apiServer, "tls-cipher-suites", "", strings.Join(strongCiphers(), ",")},
		{controllerManager, "profiling", "false", "false"},
		// At Kubernetes' own 20 requests a second, the controller manager takes 6 s to start, and minutes to fill a large cluster with pods.
		{controllerManager, "kube-api-qps", "100", "100"},
		{controllerManager, "kube-api-burst", "150", "150"},
		{controllerManager, "terminated-pod-gc-threshold", "", "1000"},
		{scheduler, "profiling", "false", "false"},
	} {
		value := map[Profile]string{DefaultProfile: row.byDefault, HardenedProfile: row.hardened}[c.Kubernetes.Profile]
		if row.program == program && value != "" && c.flag(program, row.name).field == "" {
			flags = append(flags, Flag{row.name, value})
		}
	}
	return flags
}

// profileFiles returns the files that the profile's flags name.
func (c *Cluster) profileFiles() (files []File) {
	for _, f := range c.ProfileFlags(apiServer) {
		if text, ours := map[string]string{auditPolicy: auditPolicyText, admissionFile: admissionText}[f.Value]; ours {
			files = append(files, File{Path: f.Value, Content: text, Roles: []Role{Master}})
		}
	}
	return files
}

// AuditLogDir returns the directory that the profile mounts into the API server's pod for its audit log, or "" if the
// log goes elsewhere or one of the user's volumes is there.
func (c *Cluster) AuditLogDir() string {
	dir, log := path.Dir(AuditLog), c.flag(apiServer, "audit-log-path").or("", AuditLog).value
	volumes := yamlnode.Items(yamlnode.At(c.Document(clusterKind), "apiServer.extraVolumes"))
	for _, v := range volumes {
		at := textAt(v, "mountPath")
		if readOnly, _ := parseSwitch(textAt(v, "readOnly")); path.Clean(at) == dir || at != "" && within(log, at) && !readOnly {
			return ""
		}
	}
	if !c.HasProfile() || !within(log, dir) {
		return ""
	}
	return dir
}

// KubeletProfile is the profile's part of the KubeletConfiguration.
type KubeletProfile struct {
	EnableProfilingHandler          *bool    `yaml:"enableProfilingHandler,omitempty"`
	ShutdownGracePeriod             string   `yaml:"shutdownGracePeriod,omitempty"`
	ShutdownGracePeriodCriticalPods string   `yaml:"shutdownGracePeriodCriticalPods,omitempty"`
	TLSCipherSuites                 []string `yaml:"tlsCipherSuites,omitempty"`
	PodPidsLimit                    int      `yaml:"podPidsLimit,omitempty"`
}

// KubeletProfile returns it, without what a merge with the user's document would get wrong. Reserved memory is not in
// it, since that differs from host to host.
func (c *Cluster) KubeletProfile() (k KubeletProfile) {
	if !c.HasProfile() {
		return k
	}
	k.EnableProfilingHandler = new(false)
	if !c.setsShutdown() {
		// Ordinary pods get the 30 seconds that is their own default.
		k.ShutdownGracePeriod, k.ShutdownGracePeriodCriticalPods = "45s", "15s"
	}
	if c.Hardened() {
		k.PodPidsLimit = 16384
		if yamlnode.At(c.Document(kubeletKind), "tlsCipherSuites") == nil {
			k.TLSCipherSuites = strongCiphers()
		}
	}
	return k
}

// setsShutdown reports whether the user has a setting with which the kubelet could refuse the profile's periods.
func (c *Cluster) setsShutdown() bool {
	doc := c.Document(kubeletKind)
	return slices.ContainsFunc([]string{"shutdownGracePeriod", "shutdownGracePeriodCriticalPods", "shutdownGracePeriodByPodPriority"}, func(key string) bool {
		return !yamlnode.IsNull(yamlnode.At(doc, key))
	}) || slices.ContainsFunc([]string{"GracefulNodeShutdown", "AllBeta"}, func(gate string) bool {
		return c.key(kubeletKind, "featureGates."+gate).isOff() || turnsOff(c.flag(kubeletProgram, "feature-gates").value, gate)
	})
}

// turnsOff reports whether the value of a feature-gates flag turns the gate off.
func turnsOff(gates, gate string) bool {
	return slices.ContainsFunc(strings.Split(strings.ReplaceAll(gates, " ", ""), ","), func(entry string) bool {
		value, found := strings.CutPrefix(entry, gate+"=")
		return found && setting{value: value}.isOff()
	})
}

// ReservedMemory returns the MiB that the profile keeps from pods on a node that has total MiB.
func ReservedMemory(total int, runsEtcd bool) int {
	reserved := min(192+total/16, 2048)
	if runsEtcd {
		reserved += min(total/8, 4096)
	}
	return min(reserved, total/2)
}

// ReservesMemory reports whether the profile reserves memory on the nodes of a role. It gives way to the user's settings.
func (c *Cluster) ReservesMemory(role Role) bool {
	flags := c.flagsIn(flagList{kubeletProgram, map[Role]string{Master: initKind, Worker: joinKind}[role], kubeletArgs})
	for key, flag := range map[string]string{"systemReserved": "system-reserved", "kubeReserved": "kube-reserved", "reservedMemory": "reserved-memory"} {
		if !yamlnode.IsNull(yamlnode.At(c.Document(kubeletKind), key)) || slices.ContainsFunc(flags, func(f setting) bool { return f.name == flag }) {
			return false
		}
	}
	return c.HasProfile()
}

func (r *report) checkProfile(c *Cluster) {
	if p := c.Kubernetes.Profile; p != "" && !slices.Contains(p.choices(), string(p)) {
		r.fail("kubernetes.profile", suggest(string(p), p.choices()), "%s is not a profile", quote(string(p)))
	}
}
