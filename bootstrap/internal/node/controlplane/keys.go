package controlplane

import (
	"context"
	"slices"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/state"
)

const (
	controllerManager = "kube-controller-manager"
	scheduler         = "kube-scheduler"
)

// KeysChanged returns, for each static pod of a master, when a file with the cluster's keys last changed that the pod
// reads only as it starts. kubeadm.RotationRestarts foretells it.
func KeysChanged(root state.Root) map[string]time.Time {
	ours := []string{
		state.ClientCA, state.EncryptionFile, kubeadm.CACert, kubeadm.PKIDir + "/sa.pub", kubeadm.PKIDir + "/sa.key",
		kubeadm.Dir + "/controller-manager.conf", kubeadm.Dir + "/scheduler.conf",
	}
	since := map[string]time.Time{}
	for name, flags := range map[string][]string{
		APIServer:         {"etcd-cafile", "encryption-provider-config", "kubelet-certificate-authority", "service-account-key-file", "service-account-signing-key-file"},
		controllerManager: {"kubeconfig", "root-ca-file", "service-account-private-key-file"},
		scheduler:         {"kubeconfig"},
	} {
		pod := readPod(root, name)
		if pod == nil {
			continue
		}
		var files []string
		if name == controllerManager {
			// It names the signer.
			files = append(files, manifest(name))
		}
		for _, flag := range flags {
			if file := kubeadm.PodFlag(pod, flag); slices.Contains(ours, file) {
				files = append(files, file)
			}
		}
		since[name] = Changed(root, files...)
	}
	return since
}

// RereadKeys restarts, side by side, the static pods that are older than KeysChanged, and waits for all of them.
func RereadKeys(ctx context.Context, self state.Self) error {
	since := KeysChanged(self.Root)
	// The API server takes the longest to stop, and the others restart meanwhile.
	for _, name := range []string{controllerManager, scheduler, APIServer} {
		if err := Restart(ctx, self.Root, name, since[name]); err != nil {
			return err
		}
	}
	return await(ctx, self, since)
}
