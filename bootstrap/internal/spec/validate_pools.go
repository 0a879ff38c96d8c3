package spec

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"example.com/bootstrap/bootstrap/internal/spec/yamlnode"
)

const (
	// maxPools bounds the time of a check, which judges the cluster once more for each pool.
	maxPools = 100
	// maxPoolsSize keeps a worker's task, which holds the pools, within Linux's limit for one environment variable.
	maxPoolsSize = 32 << 10
)

func (r *report) checkPools(c *Cluster) {
	if len(c.Pools) > maxPools {
		r.fail("pools", "give single workers their labels and taints with --label and --taint", "has %d pools, and the limit is %d", len(c.Pools), maxPools)
		return
	}
	if text, err := yaml.Marshal(c.Pools); err == nil && len(text) > maxPoolsSize {
		r.fail("pools", "move the kubelet settings that the pools share to the cluster's KubeletConfiguration", "takes more than the limit of %d KiB", maxPoolsSize>>10)
		return
	}
	for name, pool := range sorted(c.Pools) {
		field := child("pools", name)
		if !labelPattern.MatchString(name) {
			r.fail(field, "use up to 63 lower-case letters and digits, with - between them", "%s is not a pool's name", quote(name))
		}
		r.checkPoolLabels(field+".labels", pool.Labels)
		r.checkPoolTaints(c, field+".taints", pool.Taints)
		r.checkPoolKeys(c, field+".kubelet", pool.Kubelet)
	}
}

func (r *report) checkPoolLabels(field string, labels map[string]string) {
	for key, value := range sorted(labels) {
		switch at := child(field, key); key {
		case PoolLabel, PoolClaimLabel:
			r.fail(at, "remove it: each worker of a pool gets the label "+PoolLabel, "is set by bootstrap")
		case "node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master":
			r.fail(at, "use another role, such as node-role.kubernetes.io/worker", "marks a master, and a pool has only workers")
		case "kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch", "beta.kubernetes.io/os", "beta.kubernetes.io/arch":
			r.fail(at, "remove it", "is set by each kubelet")
		default:
			r.reject(at, checkKeyAndValue(key+"="+value, key, value))
		}
	}
}

func (r *report) checkPoolTaints(c *Cluster, field string, taints []string) {
	// The API refuses a Node with two taints of one key and effect.
	given := map[string]string{}
	const ofAll = "nodeRegistration.taints"
	for i, t := range yamlnode.Items(yamlnode.At(c.Document(joinKind), ofAll)) {
		given[textAt(t, "key")+":"+textAt(t, "effect")] = item(child(joinKind, ofAll), i)
	}
	for i, taint := range taints {
		at, id := item(field, i), TaintID(taint)
		switch err := CheckTaint(taint); {
		case err != nil:
			r.reject(at, err)
		case strings.HasPrefix(taint, "node.kubernetes.io/"), strings.HasPrefix(taint, "node.cloudprovider.kubernetes.io/"):
			r.fail(at, "use a key of your own", "%s is a taint that Kubernetes adds and removes", quote(taint))
		case given[id] != "":
			r.fail(at, "keep one of the two", "has the same key and effect as %s", given[id])
		}
		given[id] = at
	}
	if len(taints) > 0 && (len(yamlnode.Items(yamlnode.At(c.Document(kubeletKind), "registerWithTaints"))) > 0 || c.extraArg(joinKind, kubeletArgs, "register-with-taints") != "") {
		r.fail(field, "move those taints to "+child(joinKind, ofAll), "can't be given together with the kubelet's registerWithTaints or register-with-taints, since a kubelet uses only one list")
	}
}

// checkPoolKeys refuses the keys that can't differ from pool to pool.
func (r *report) checkPoolKeys(c *Cluster, field string, settings KubeletSettings) {
	for key := range yamlnode.Pairs(settings.Node) {
		at := child(field, key.Value)
		switch key.Value {
		case "apiVersion", "kind":
			r.fail(at, "remove it, and keep only the kubelet's settings", "belongs to a whole document")
		case "registerWithTaints":
			r.fail(at, "use the pool's taints", "is set by bootstrap")
		}
		for _, f := range c.flagsIn(flagList{kubeletProgram, joinKind, kubeletArgs}) {
			if isFlagFor(f.name, key.Value) || isFlagFor(f.name+"-percent", key.Value) {
				r.fail(at, "replace that flag with the same key in a KubeletConfiguration", "has no effect, because the flag %s in %s overrides it", f.name, f.field)
			}
		}
	}
	// The masters reach every kubelet, and sign its certificate, in the same way.
	for key := range strings.FieldsSeq("port enableServer serverTLSBootstrap tlsCertFile tlsPrivateKeyFile featureGates.RotateKubeletServerCertificate") {
		if !yamlnode.IsNull(yamlnode.At(settings.Node, key)) {
			r.fail(child(field, key), "set it in the cluster's KubeletConfiguration", "must be the same on every node")
		}
	}
}

// checkPoolKubelets holds the cluster, as each pool sees it, to all the rules. It comes last, and adds what r has not found.
func (r *report) checkPoolKubelets(c *Cluster) {
	if len(c.Pools) > maxPools {
		return
	}
	seen := map[[2]string]bool{}
	for _, p := range slices.Concat(r.faults, r.warnings) {
		seen[[2]string{p.Field, p.Message}] = true
	}
	for name, pool := range sorted(c.Pools) {
		if pool.Kubelet.IsZero() || len(r.faults) > 1000 {
			continue
		}
		in := c.InPool(name)
		in.Pools, in.ofPool = nil, true
		own := func(all Problems) (news Problems) {
			for _, p := range all {
				if seen[[2]string{p.Field, p.Message}] {
					continue
				}
				key, ok := strings.CutPrefix(p.Field, kubeletKind)
				if !ok {
					key, p.Message = "", p.Field+": "+p.Message
				}
				p.Field = child("pools", name) + ".kubelet" + key
				news = append(news, p)
			}
			return news
		}
		found := in.checkNew()
		r.add(&report{faults: own(found.faults), warnings: own(found.warnings)})
	}
}
