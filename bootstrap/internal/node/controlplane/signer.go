package controlplane

import (
	"bytes"
	"os"

	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Signer is the files that give the controller manager a single certificate to sign with, since it refuses a bundle.
// While the cluster trusts one CA, the manifest is as kubeadm writes it. A signer that the user has named stays.
func Signer(self state.Self) (files []hostfiles.File, _ error) {
	if TrustsSeveral(self) {
		files = append(files, hostfiles.File{Path: kubeadm.SignerCert, Data: pki.CA{Cert: self.Secrets.Kubernetes.Cert}.Bundle(), Mode: 0o644})
	}
	text, err := os.ReadFile(self.Root.Path(manifest(controllerManager)))
	if next := withSigner(self, text); !bytes.Equal(next, text) {
		files = append(files, hostfiles.File{Path: manifest(controllerManager), Data: next, Mode: 0o600})
	}
	return files, unlessAbsent(err)
}

// withSigner returns a manifest that names the right file to sign with.
func withSigner(self state.Self, manifest []byte) []byte {
	const flag = "--cluster-signing-cert-file="
	from, to := kubeadm.SignerCert, kubeadm.CACert
	if TrustsSeveral(self) {
		from, to = to, from
	}
	return bytes.ReplaceAll(manifest, []byte(flag+from), []byte(flag+to))
}

// TrustsSeveral reports whether ca.crt is a bundle. kubeadm takes only its first certificate for the cluster's CA.
func TrustsSeveral(self state.Self) bool { return len(self.Secrets.Kubernetes.Subjects()) > 1 }

// WriteSigner writes Signer, and then deletes a certificate that is no longer needed.
func WriteSigner(self state.Self) error {
	if err := hostfiles.Source(Signer).Write(self); err != nil || TrustsSeveral(self) {
		return err
	}
	return os.RemoveAll(self.Root.Path(kubeadm.SignerCert))
}
