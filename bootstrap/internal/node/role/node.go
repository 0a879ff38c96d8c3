package role

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/host"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/node/controlplane"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/node/workload"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

const kubelet = "kubelet.service"

// nodeSteps make a master or a worker a Kubernetes node.
func (r *run) nodeSteps(imports string, prepared []string) []plan.Step {
	self := r.current()
	_, resolver := r.Machine.Resolver(r.needs)
	// A master's CPU goes to etcd first. A worker's is free while containerd restarts.
	programsAfter := imports
	if self.Host.Role == spec.Worker {
		programsAfter = "record"
	}
	steps := []plan.Step{
		resolver.After("record"),
		r.endpointStep().After("record"),
		r.imageStep("images", workload.Containerd, firstImages(self)...).After(imports),
		r.sandboxStep().After("images"),
		r.programsStep("programs", r.nodePrograms()...).After(programsAfter),
		r.Machine.KubeletUnit(r.needs, state.BinDir).After("programs", "binary"),
		r.imageStep("pod-images", workload.Containerd, r.laterImages()...).After("images"),
		r.imageStep("dns-image", workload.Containerd, dnsImage(self)).After("pod-images"),
	}
	beforeKubeadm := append([]string{host.StepResolver, host.StepKubeletUnit, "endpoint", "files", "sandbox", workload.Proxy}, prepared...)
	// The proxy is told the host's incarnation, which a master knows once it has registered.
	knowsCluster := "record"
	if self.Host.Role == spec.Master {
		knowsCluster = "register"
		register := plan.Step{Name: knowsCluster, Do: r.register}.After(workload.Agent)
		if _, isMember := self.Member(); isMember {
			register = register.After(workload.Etcd)
		}
		steps = append(steps, register)
	}
	steps = append(steps,
		r.filesStep("proxy-config", "write "+state.ProxyConfig, hostfiles.Proxy).After(knowsCluster),
		r.replacedUnitStep(workload.Proxy).After("proxy-config", "own-image", "compose"),
		r.ourServiceStep(workload.Proxy).After("proxy-unit"),
	)
	// A Node stays Ready for most of a minute after its kubelet has begun to crash.
	kubeletUp := plan.Step{Name: "kubelet-up", Do: func(ctx context.Context) error { return r.Machine.AwaitKubelet(ctx, r.current()) }}.After("reconfigure")
	podNetwork := r.restartStep(byPodNetwork).After(kubeletUp.Name)
	works := plan.Step{Name: "node", Do: r.awaitNode}.After(podNetwork.Name, "dns-image")
	serves := plan.Step{Name: "serving-certificate", Do: r.awaitServing}.After(works.Name)
	if self.Host.Role == spec.Worker {
		return append(steps,
			r.remakeStep().After(beforeKubeadm...),
			r.readdressStep().After("repair"),
			r.kubeletTrustStep().After("readdress"),
			r.restartStep(byKubelet).After("kubelet-trust"),
			r.kubeadmStep("join the cluster with kubeadm", r.joinWorker).After("restart-kubelet", "pod-images"),
			r.kubeletStep(),
			r.selfSignedStep().After("kubelet"),
			r.reconfigureStep().After("self-signed"),
			r.poolStep().After("reconfigure"),
			kubeletUp, podNetwork,
			works, serves, r.trustNoteStep().After(works.Name),
		)
	}
	return append(steps,
		plan.Step{Name: "kubelet-checks", Do: r.learnChecks}.After("register"),
		r.keysStep().After("register"),
		r.revocationsStep().After("keys"),
		r.remakeStep().After(beforeKubeadm...).After("revocations", "kubelet-checks"),
		r.readdressStep().After("repair"),
		r.kubeletTrustStep().After("readdress"),
		r.restartStep(byKubelet).After("kubelet-trust"),
		r.kubeadmStep("start the control plane with kubeadm", r.startControlPlane).After("restart-kubelet"),
		r.kubeletStep(),
		r.kubeconfigStep().After("kubeadm"),
		r.trustStep().After("kubelet"),
		r.inheritStep().After("trust"),
		r.selfSignedStep().After("inherit"),
		r.reconfigureStep().After("self-signed"),
		kubeletUp, podNetwork,
		r.restartStep(byControlPlane).After(kubeletUp.Name),
		plan.Step{Name: "api-server", Do: r.awaitAPIServer}.After("reconfigure"),
		r.clusterStep().After("api-server", "dns-image"),
		r.markStep().After("api-server"),
		works.After("cluster", "mark"), serves, r.trustNoteStep().After(works.Name),
	)
}

func (r *run) endpointStep() plan.Step {
	self := r.current()
	name, _ := self.Cluster.Endpoint()
	return plan.Step{
		Name: "endpoint", Change: "keep " + name + " in /etc/hosts, with the address at which this host reaches the API",
		Done: func(context.Context) (bool, error) {
			return !self.Host.KeepsName || r.Machine.HasName(name, loopback()), nil
		},
		Do: func(context.Context) error { return r.Machine.KeepName(name, loopback()) },
	}
}

// kubeadmStep is done only once kubeadm has run to its end, and its files are still there.
func (r *run) kubeadmStep(change string, do func(context.Context, kubeadm.Node) error) plan.Step {
	return plan.Step{
		Name: "kubeadm", Change: change,
		Done: func(ctx context.Context) (bool, error) {
			self := r.current()
			if again, err := r.mustJoinAgain(ctx); again {
				return false, err
			}
			paths := []string{kubeadm.KubeletConf, kubeadm.KubeletCert, kubeadm.KubeletConfig}
			if self.Host.Role == spec.Master {
				paths = append(paths, kubeadm.AdminConf)
				for _, pod := range kubeadm.ControlPlane() {
					paths = append(paths, kubeadm.ManifestDir+"/"+pod+".yaml")
				}
			}
			for _, path := range paths {
				// A repair makes single files again, and the kubelet may still be asking for its certificate.
				if !exists(r.Root, path) && len(r.damaged()) == 0 {
					return false, nil
				}
			}
			// A worker has no agent to make up for a renewal that its kubelet missed.
			return self.Host.Joined && (self.Host.Role == spec.Master || !hostfiles.KubeletExpired(r.Root, time.Now())), nil
		},
		Do: func(ctx context.Context) error {
			node, err := r.node(ctx)
			if err != nil {
				return err
			}
			if err := r.startAfresh(ctx); err != nil {
				return err
			}
			if node.AsksForCertificate {
				if err := hostfiles.SeedKubeletServing(r.current(), node, time.Now()); err != nil {
					return err
				}
			}
			if err := do(ctx, node); err != nil {
				return err
			}
			// kubeadm syncs nothing, and a record that outlived its files would hide their loss.
			if err := r.syncKubeadmFiles(); err != nil {
				return err
			}
			return r.update(func(h *state.Host) { h.Joined = true })
		},
	}
}

// startAfresh clears what a kubeadm that was cut short may have left. kubeadm would reuse any of it
// unchecked. None of it is data: all is made again from the secrets.
func (r *run) startAfresh(ctx context.Context) error {
	if err := r.update(func(h *state.Host) { h.Joined = false }); err != nil {
		return err
	}
	if err := errors.Join(r.project.StopKubeadm(ctx), r.Machine.Stop(ctx, kubelet)); err != nil {
		return err
	}
	if err := r.resetKubelet(ctx); err != nil {
		return err
	}
	patterns := []string{kubeadm.Dir + "/*.conf", kubeadm.PKIDir + "/apiserver.*", kubeadm.PKIDir + "/apiserver-kubelet-client.*",
		kubeadm.PKIDir + "/front-proxy-client.*", kubeadm.KubeletDir + "/pki/kubelet*"}
	if r.current().Host.Role == spec.Worker {
		patterns = append(patterns, kubeadm.CACert)
	}
	return r.eachFile(patterns, os.Remove)
}

func (r *run) syncKubeadmFiles() error {
	patterns := []string{kubeadm.Dir, kubeadm.Dir + "/*", kubeadm.Dir + "/*/*", kubeadm.KubeletDir, kubeadm.KubeletDir + "/*.yaml",
		kubeadm.KubeletDir + "/*.env", kubeadm.KubeletDir + "/pki", kubeadm.KubeletDir + "/pki/*"}
	// A file is synced the same way as a folder.
	return r.eachFile(patterns, atomicfile.SyncDir)
}

func (r *run) eachFile(patterns []string, do func(string) error) error {
	for _, pattern := range patterns {
		paths, err := filepath.Glob(r.Root.Path(pattern))
		for _, path := range paths {
			if failed := do(path); !errors.Is(failed, fs.ErrNotExist) {
				err = errors.Join(err, failed)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// node describes this host to kubeadm.
func (r *run) node(ctx context.Context) (kubeadm.Node, error) {
	self := r.current()
	runtime, err := r.Machine.Runtime(ctx)
	node := kubeadm.Node{
		Name: self.Host.Name, Addresses: []netip.Addr{self.Host.Address}, CRISocket: host.ContainerdSocket, CgroupDriver: runtime.CgroupDriver,
		Labels: r.opts.Labels, Taints: r.opts.Taints, ProviderID: r.opts.ProviderID,
	}
	if pool := self.Host.Pool; pool != "" {
		node = node.InPool(pool, self.Cluster.Pools[pool])
	}
	if node.ResolvConf, _ = r.Machine.Resolver(r.needs); node.ResolvConf == "/etc/resolv.conf" {
		node.ResolvConf = ""
	}
	if self.Cluster.DualStack() {
		other, ok := host.OtherFamily(self.Host.Address)
		if !ok {
			return node, fault.New(fmt.Sprintf("the cluster is dual-stack, and the link of %s has no address of the other family", self.Host.Address), "give it one")
		}
		node.Addresses = append(node.Addresses, other)
	}
	return r.withServing(node), err
}

func (r *run) joinWorker(ctx context.Context, node kubeadm.Node) error {
	user, err := r.admission(ctx, node)
	if err != nil {
		return err
	}
	if err := hostfiles.Source(hostfiles.Proxy).Write(r.current()); err != nil {
		return err
	}
	// kubeadm makes this folder only on masters, and a kubelet without it logs an error every second.
	if err := os.MkdirAll(r.Root.Path(kubeadm.ManifestDir), 0o755); err != nil {
		return err
	}
	if err := r.join(ctx, node, user); err != nil || hostfiles.KubeletTrusts(r.current()) {
		return err
	}
	// kubeadm takes the CAs from cluster-info, which a rotation updates after the nodes.
	return hostfiles.Source(hostfiles.KubeletTrust).Write(r.current())
}

// join runs `kubeadm join`. A discovery file spares it the polling of token discovery, and the
// credential in that file spares it an anonymous request, which the API servers may refuse.
func (r *run) join(ctx context.Context, node kubeadm.Node, user *clientapi.AuthInfo) error {
	const discoveryFile, configFile = state.KubeadmDir + "/discovery.conf", state.KubeadmDir + "/join.yaml"
	self := r.current()
	if err := r.awaitEndpoint(ctx); err != nil {
		return err
	}
	discovery, err := kube.Kubeconfig(self.Cluster.Name, "https://"+kubeadm.Endpoint(self.Cluster), self.KubernetesCA(), "joining", user)
	if err != nil {
		return err
	}
	c, err := controlplane.ForKubeadm(self)
	if err != nil {
		return err
	}
	config, err := kubeadm.JoinConfig(c, node, self.Host.Role == spec.Master, discoveryFile)
	if err != nil {
		return err
	}
	defer func() { _, _ = os.Remove(r.Root.Path(configFile)), os.Remove(r.Root.Path(discoveryFile)) }()
	if err := atomicfile.Write(r.Root.Path(discoveryFile), discovery, 0o600); err != nil {
		return err
	}
	if err := atomicfile.Write(r.Root.Path(configFile), config, 0o600); err != nil {
		return err
	}
	explain := r.kubeletExplainer()
	return explain(ctx, r.project.Kubeadm(ctx, kubeadm.Join(self.Cluster, configFile)))
}

// awaitEndpoint waits until the API, and so etcd, is ready at the nodes' endpoint.
func (r *run) awaitEndpoint(ctx context.Context) error {
	self := r.current()
	api, err := r.Network.API(kubeadm.Endpoint(self.Cluster), self.KubernetesCA(), pki.Pair{})
	if err != nil {
		return err
	}
	return plan.Wait(ctx, "the API at "+kubeadm.Endpoint(self.Cluster), func(ctx context.Context) error {
		// A server that turns anonymous callers away still takes kubeadm's credential.
		if err := api.Ready(ctx); !apierrors.IsUnauthorized(err) {
			return err
		}
		return nil
	})
}
