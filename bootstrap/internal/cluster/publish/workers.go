package publish

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// SpecAnnotation says which spec a worker follows. One without it has joined since the last apply began.
const SpecAnnotation = "bootstrap/spec"

// WorkerSpec digests what a worker acts on, so that no other change costs a task on each. It is keyed, since
// that includes passwords.
// Add-ons count, since a bundle may bring their images.
func WorkerSpec(self state.Self) string {
	mac := hmac.New(sha256.New, []byte("worker spec\x00"+self.Secrets.FirstTokenKey()))
	for _, c := range spec.Changes(new(spec.Cluster), self.Cluster) {
		if !slices.ContainsFunc([]string{"etcd.", "pki.", "backup.", "metrics", "rollout.", "pools.", "files[", "network.podsOpenTo", "network.metadataService", "kubernetes.extraSANs", "kubernetes.interimSANs", "kubernetes.vip", "kubernetes.plainSecrets", "ClusterConfiguration.", "InitConfiguration."},
			func(prefix string) bool { return strings.HasPrefix(c.Field, prefix) }) || strings.HasPrefix(c.Field, "ClusterConfiguration.dns.") {
			_, _ = fmt.Fprintf(mac, "%q %q\n", c.Field, c.To)
		}
	}
	for _, f := range self.Cluster.FilesFor(spec.Worker) {
		_, _ = fmt.Fprintf(mac, "%q %q\n", f.Path, f.Content)
	}
	_, _ = fmt.Fprint(mac, self.WorkerConfig().Logins)
	return hex.EncodeToString(mac.Sum(nil)[:12])
}

// WorkerSpecOf is WorkerSpec for one worker, with what its pool adds.
func WorkerSpecOf(self state.Self) func(node *corev1.Node) string {
	shared := WorkerSpec(self)
	return func(node *corev1.Node) string {
		return shared + kubeadm.PoolDigest(self.Cluster, node.Labels[spec.PoolLabel])
	}
}
