package addons

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/manifests"
)

// owned is an object that the agents put back.
type owned struct {
	kind            schema.GroupVersionKind
	namespace, name string
	// fixed lists the fields whose edits are undone, as dotted paths. The others are the user's.
	fixed []string
	// immutable lists those of fixed that no update can change.
	immutable []string
	// runsPods marks a workload, whose pods use the ServiceAccount of the same name.
	runsPods bool
	// watchesStatus makes its watch report changes of the status too.
	watchesStatus bool
}

func (o owned) String() string {
	return o.kind.Kind + " " + strings.TrimPrefix(o.namespace+"/"+o.name, "/")
}

func (o owned) in(client dynamic.Interface) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(o.kind)
	return client.Resource(resource).Namespace(o.namespace)
}

// editable is o with all its fields left to the user.
func (o owned) editable() owned {
	o.fixed, o.immutable = nil, nil
	return o
}

const (
	system = "kube-system"
	public = "kube-public"
)

func kindOf(group, kind string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: group, Version: "v1", Kind: kind}
}

func configMap(namespace, name string, fixed ...string) owned {
	return owned{kind: kindOf("", "ConfigMap"), namespace: namespace, name: name, fixed: append(fixed, "immutable"), immutable: []string{"immutable"}}
}

func account(name string) owned {
	return owned{kind: kindOf("", "ServiceAccount"), namespace: system, name: name, fixed: []string{"automountServiceAccountToken"}}
}

// rbac is an object of that kind, or without a namespace of its cluster-wide counterpart.
func rbac(kind, namespace, name string) owned {
	if namespace == "" {
		kind = "Cluster" + kind
	}
	return owned{kind: kindOf("rbac.authorization.k8s.io", kind), namespace: namespace, name: name}
}

func role(namespace, name string) owned {
	o := rbac("Role", namespace, name)
	o.fixed = []string{"rules", "aggregationRule"}
	return o
}

func binding(namespace, name string) owned {
	o := rbac("RoleBinding", namespace, name)
	o.fixed, o.immutable = []string{"subjects", "roleRef"}, []string{"roleRef"}
	return o
}

// admission is a ValidatingAdmissionPolicy and its binding.
func admission(name string) []owned {
	const group = "admissionregistration.k8s.io"
	return []owned{
		{kind: kindOf(group, "ValidatingAdmissionPolicy"), name: name, fixed: []string{"spec"}},
		{kind: kindOf(group, "ValidatingAdmissionPolicyBinding"), name: name, fixed: []string{"spec"}},
	}
}

// workload leaves the pods' annotations to the user, since `kubectl rollout restart` sets one.
func workload(kind, name string) owned {
	return owned{
		kind: kindOf("apps", kind), namespace: system, name: name, runsPods: true, immutable: []string{"spec.selector"},
		fixed: []string{"spec.selector", "spec.updateStrategy", "spec.template.metadata.labels", "spec.template.spec"},
	}
}

// inventory lists the objects of c that nodes depend on, each ServiceAccount before its workload.
//
// Two of kubeadm's bindings are left out, since users remove them to take access away and no node needs them:
// kubeadm:cluster-admins, and kubeadm:bootstrap-signer-clusterinfo. We delete a third, kubeadm:node-autoapprove-bootstrap.
func inventory(c *spec.Cluster) []owned {
	all := []owned{
		configMap(roster.Namespace, roster.Name, "data"), role(roster.Namespace, roster.Name), binding(roster.Namespace, roster.Name),
		role("", "bootstrap-health"), binding("", "bootstrap-health"), binding("", "bootstrap-kubelet-client"), binding("", "bootstrap:viewers"),
		binding(system, "bootstrap-joins"),

		// The controller manager adds signatures to this one.
		configMap(public, "cluster-info", "data.kubeconfig"),
		configMap(system, "kubeadm-config", "data"), role(system, "kubeadm:nodes-kubeadm-config"), binding(system, "kubeadm:nodes-kubeadm-config"),
		configMap(system, "kubelet-config", "data"), role(system, "kubeadm:kubelet-config"), binding(system, "kubeadm:kubelet-config"),
		role("", "kubeadm:get-nodes"), binding("", "kubeadm:get-nodes"), binding("", "kubeadm:kubelet-bootstrap"),
		binding("", "kubeadm:node-autoapprove-certificate-rotation"),
		binding("", "kubeadm:apiserver-kubelet-client"),
	}
	all = append(all, admission("bootstrap-kubelet-renewal")...)
	if kubeadm.HasKubeProxy(c) {
		all = append(all, account("kube-proxy"), binding("", "kubeadm:node-proxier"), role(system, "kube-proxy"), binding(system, "kube-proxy"),
			configMap(system, "kube-proxy", "data"), workload("DaemonSet", "kube-proxy"))
	}
	if !kubeadm.Skips(c, "addon/coredns") && !c.DNSDisabled() {
		all = append(all, account("coredns"), role("", "system:coredns"), binding("", "system:coredns"),
			configMap(system, "coredns").editable(), workload("Deployment", "coredns").editable(),
			owned{
				kind: kindOf("", "Service"), namespace: system, name: "kube-dns",
				fixed: []string{"spec.selector", "spec.ports", "spec.clusterIP"}, immutable: []string{"spec.clusterIP"},
			})
	}
	if c.Network.Plugin == spec.Flannel {
		all = append(all, account("bootstrap-net"), role("", "bootstrap-net"), binding("", "bootstrap-net"), workload("DaemonSet", "bootstrap-net"))
		all = slices.Concat(all, admission("bootstrap-net"), admission("bootstrap-net-subnets"))
	}
	return all
}

// Own returns the objects that every cluster gets from us: the list of masters, and then the permissions of
// manifests.Access.
func Own(list roster.Roster) ([]*unstructured.Unstructured, error) {
	published, err := list.Objects()
	if err != nil {
		return nil, err
	}
	access, err := parse([]byte(manifests.Access))
	return slices.Concat(published, access), err
}
