package spec

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/distribution/reference"
	"go.yaml.in/yaml/v3"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/spec/upstream"
	"example.com/bootstrap/bootstrap/internal/spec/yamlnode"
)

// keyRules holds what a key's type does not say, by its path. In a path, [] stands for each entry of a list, {} for
// each value of a map, and {key} for each of its keys.
func keyRules() map[string]valueRule {
	rules := map[string]valueRule{}
	add := func(kind, paths string, rule valueRule) {
		for path := range strings.FieldsSeq(paths) {
			rules[child(kind, path)] = rule
		}
	}
	quantity := mustBe("a quantity", "write it like 500m, 100Mi or 2Gi", func(text string) bool { return isQuantity(text) && !strings.HasPrefix(text, "-") })
	qualified := func(text string) error { return checkKeyAndValue(text, text, "") }
	labelValue := func(text string) error { return checkKeyAndValue(text, "key", text) }
	isRange := parses(netip.ParsePrefix)

	add(clusterKind, "apiServer.certSANs[]", func(text string) error {
		if err := checkSAN(text); err != nil || text == strings.ToLower(text) || parses(netip.ParseAddr)(text) {
			return err
		}
		return fault.New(quote(text)+" has capital letters", "write it in lower case")
	})
	add(clusterKind, "dns.imageRepository", mustBe("an image repository", "write it like registry.example.com:5000/k8s, with no https:// and no tag",
		func(text string) bool { return checkImage(text+"/coredns") == nil }))
	add(clusterKind, "dns.imageTag", mustBe("an image tag", "write it like v1.12.1", regexp.MustCompile("^"+reference.TagRegexp.String()+"(@.+)?$").MatchString))
	add(clusterKind, "encryptionAlgorithm", oneOf("ECDSA-P256 ECDSA-P384 RSA-2048 RSA-3072 RSA-4096"))
	for _, component := range []string{"apiServer", "controllerManager", "scheduler"} {
		volumes := child(clusterKind, component+".extraVolumes[]")
		add(volumes, "name", mustBe("a volume's name", "use up to 63 lower-case letters and digits, with - between them", labelPattern.MatchString))
		add(volumes, "hostPath mountPath", checkPath)
		add(volumes, "pathType", oneOf("DirectoryOrCreate Directory FileOrCreate File Socket CharDevice BlockDevice"))
	}
	for _, kind := range []string{initKind, joinKind} {
		add(kind, "nodeRegistration.imagePullPolicy", oneOf("Always IfNotPresent Never"))
		add(kind, "patches.directory", checkPath)
	}
	for _, taints := range []string{initKind + ".nodeRegistration.taints[]", joinKind + ".nodeRegistration.taints[]", kubeletKind + ".registerWithTaints[]"} {
		add(taints, "key", qualified)
		add(taints, "value", labelValue)
		add(taints, "effect", oneOf(taintEffects))
	}

	add(kubeletKind, "maxPods podsPerCore maxOpenFiles eventBurst eventRecordQPS kubeAPIBurst kubeAPIQPS registryBurst registryPullQPS nodeLeaseDurationSeconds", atLeast(0))
	add(kubeletKind, "nodeStatusMaxImages", atLeast(-1))
	add(kubeletKind, "maxParallelImagePulls containerLogMaxWorkers", atLeast(1))
	add(kubeletKind, "containerLogMaxFiles", atLeast(2))
	add(kubeletKind, "port readOnlyPort healthzPort", between(0, 65535))
	add(kubeletKind, "imageGCHighThresholdPercent imageGCLowThresholdPercent", between(0, 100))
	add(kubeletKind, "memoryThrottlingFactor", between(0, 1))
	add(kubeletKind, "shutdownGracePeriod shutdownGracePeriodCriticalPods", lasting(time.Second, 0))
	add(kubeletKind, "imageMinimumGCAge imageMaximumGCAge", lasting(0, 0))
	add(kubeletKind, "containerLogMonitorInterval", lasting(3*time.Second, 0))
	add(kubeletKind, "cpuCFSQuotaPeriod", lasting(time.Millisecond, time.Second))
	add(kubeletKind, "crashLoopBackOff.maxContainerRestartPeriod", lasting(time.Second, 5*time.Minute))
	add(kubeletKind, "address healthzBindAddress clusterDNS[]", typeRule("ip"))
	add(kubeletKind, "containerLogMaxSize kubeReserved{} systemReserved{}", quantity)
	add(kubeletKind, "allowedUnsafeSysctls[]", mustBe("a sysctl that a pod can have", "allow only those under net, fs.mqueue, kernel.shm, kernel.msg and kernel.sem",
		regexp.MustCompile(`^(net|fs[./]mqueue|kernel[./](shm|msg|sem|domainname)|user[./])`).MatchString))
	add(kubeletKind, "kubeReserved{key} systemReserved{key}", oneOf("cpu memory ephemeral-storage pid"))
	add(kubeletKind, "evictionHard{} evictionSoft{} evictionMinimumReclaim{}", checkThreshold)
	add(kubeletKind, "evictionSoftGracePeriod{}", typeRule("duration"))
	add(kubeletKind, "evictionHard{key} evictionSoft{key} evictionSoftGracePeriod{key} evictionMinimumReclaim{key}", oneOf("memory.available allocatableMemory.available "+
		"nodefs.available nodefs.inodesFree imagefs.available imagefs.inodesFree containerfs.available containerfs.inodesFree pid.available"))
	add(kubeletKind, "cgroupDriver", oneOf("systemd cgroupfs"))
	add(kubeletKind, "cpuManagerPolicy", oneOf("none static"))
	add(kubeletKind, "memoryManagerPolicy", oneOf("None Static"))
	add(kubeletKind, "topologyManagerPolicy", oneOf("none best-effort restricted single-numa-node"))
	add(kubeletKind, "topologyManagerScope", oneOf("container pod"))
	add(kubeletKind, "hairpinMode", oneOf("promiscuous-bridge hairpin-veth none"))
	add(kubeletKind, "memorySwap.swapBehavior", oneOf("NoSwap LimitedSwap"))
	add(kubeletKind, "authorization.mode", oneOf("Webhook AlwaysAllow"))
	add(kubeletKind, "configMapAndSecretChangeDetectionStrategy", oneOf("Get Cache Watch"))
	add(kubeletKind, "enforceNodeAllocatable[]", oneOf("pods none system-reserved kube-reserved system-reserved-compressible kube-reserved-compressible"))
	add(kubeletKind, "reservedSystemCPUs", mustBe("a list of CPUs", "write it like 0-1,4", regexp.MustCompile(`^\d+(-\d+)?(,\d+(-\d+)?)*$`).MatchString))
	add(kubeletKind, "tlsMinVersion", oneOf("VersionTLS10 VersionTLS11 VersionTLS12 VersionTLS13"))
	add(kubeletKind, "tlsCipherSuites[]", checkCipherSuite)
	add(kubeletKind, "podLogsDir", checkPath)
	add(kubeletKind, "iptablesDropBit iptablesMasqueradeBit", between(0, 31))
	add(kubeletKind, "qosReserved{key}", oneOf("memory"))
	add(kubeletKind, "imagePullCredentialsVerificationPolicy", oneOf("NeverVerify NeverVerifyPreloadedImages NeverVerifyAllowlistedImages AlwaysVerify"))
	add(kubeletKind, "memoryReservationPolicy", oneOf("None TieredReservation"))
	add(kubeletKind, "tracing.samplingRatePerMillion", between(0, 1_000_000))

	for _, kind := range []string{kubeletKind, proxyKind} {
		add(kind, "oomScoreAdj", between(-1000, 1000))
		add(kind, "logging.format", oneOf("text json"))
	}
	add(proxyKind, "iptables.syncPeriod iptables.minSyncPeriod ipvs.syncPeriod ipvs.minSyncPeriod nftables.syncPeriod nftables.minSyncPeriod configSyncPeriod "+
		"conntrack.tcpCloseWaitTimeout conntrack.tcpEstablishedTimeout conntrack.udpTimeout conntrack.udpStreamTimeout", lasting(0, 0))
	add(proxyKind, "ipvs.tcpTimeout ipvs.tcpFinTimeout ipvs.udpTimeout", lasting(0, 0))
	// These are Linux's, and no release of Kubernetes lists them.
	add(proxyKind, "ipvs.scheduler", oneOf("rr wrr lc wlc lblc lblcr dh sh sed nq fo ovf mh twos"))
	add(proxyKind, "bindAddress", typeRule("ip"))
	add(proxyKind, "metricsBindAddress healthzBindAddress", mustBe("an IP address with an optional port", "write it like 0.0.0.0:10249",
		func(text string) bool { return listenAddress(text).IsValid() }))
	add(proxyKind, "conntrack.maxPerCore conntrack.min clientConnection.burst", atLeast(0))
	add(proxyKind, "iptables.masqueradeBit nftables.masqueradeBit", between(0, 31))
	add(proxyKind, "detectLocalMode", oneOf("ClusterCIDR NodeCIDR BridgeInterface InterfaceNamePrefix"))
	add(proxyKind, "ipvs.excludeCIDRs[]", mustBe("an address range", "write it like 10.0.0.0/24", isRange))
	add(proxyKind, "nodePortAddresses[]", mustBe("an address range", "write it like 10.0.0.0/24, or write primary", func(text string) bool {
		return isRange(text) || slices.Contains([]string{"primary", "localhost", "all"}, text)
	}))
	return rules
}

func checkThreshold(text string) error {
	return mustBe("a quantity or a percentage", "write it like 500Mi or 10%", func(text string) bool {
		if digits, percent := strings.CutSuffix(text, "%"); percent {
			n, err := strconv.ParseFloat(digits, 32)
			return err == nil && 0 <= n && n <= 100
		}
		return typeRule("quantity")(text) == nil && !strings.HasPrefix(text, "-")
	})(text)
}

// keyWalk compares the user's documents with upstream's types.
type keyWalk struct {
	*report
	types   upstream.Table
	rules   map[string]valueRule
	release string
}

// checkKeys refuses values that kubeadm or the component can't read, and names the keys that they would drop.
func (r *report) checkKeys(c *Cluster, k known) {
	w := keyWalk{r, k.Table, keyRules(), c.Kubernetes.Version.Release()}
	if c.unnamedKubernetes {
		// An unknown key is only a warning, and so need not wait until the version is settled.
		w.types = knownTo(upstream.Kubernetes, c.Kubernetes.Version, false).Table
	}
	for _, d := range c.Kubeadm {
		if w.types[d.Kind] != nil {
			w.visit(d.Node, "object", d.Kind, d.Kind)
		}
		for gate, value := range yamlnode.Pairs(yamlnode.At(d.Node, "featureGates")) {
			if field := child(d.Kind, "featureGates."+gate.Value); d.Kind == clusterKind {
				r.checkName(k, upstream.KubeadmGates, "kubeadm feature gate", gate.Value, field, "", k.laterMinor)
			} else {
				r.checkGate(k, gate.Value, !isOff(value.Value), field, "")
			}
		}
	}
	for _, list := range [][2]string{{initKind, upstream.InitPhases}, {joinKind, upstream.JoinPhases}} {
		for i, phase := range yamlnode.Items(yamlnode.At(c.Document(list[0]), "skipPhases")) {
			// kubeadm's help leaves a few phases out, and other releases list them.
			k.Table, k.lacks = k.ever(), "kubeadm has no"
			r.checkName(k, list[1], "phase", phase.Value, item(list[0]+".skipPhases", i), "", k.laterMinor)
		}
	}
}

// visit judges a node whose type is kind. path is field without the positions in lists and the keys of maps.
func (w keyWalk) visit(n *yaml.Node, kind, path, field string) {
	element, isList := strings.CutPrefix(kind, "[]")
	element, isMap := strings.CutPrefix(element, "{}")
	switch {
	case yamlnode.IsNull(n), kind == "any", kind == "":
	case isList && n.Kind != yaml.SequenceNode:
		w.fail(field, "write [first, second]", "must be a list, not %s", describe(n))
	case isList:
		for i, entry := range n.Content {
			w.visit(entry, kind[2:], path+"[]", item(field, i))
		}
	case (isMap || kind == "object") && n.Kind != yaml.MappingNode:
		w.fail(field, "write each entry as name: value", "must be keys and values, not %s", describe(n))
	case isMap:
		for key, value := range yamlnode.Pairs(n) {
			w.checkValue(setting{value: key.Value, field: child(field, key.Value)}, w.rules[path+"{key}"])
			w.visit(value, element, path+"{}", child(field, key.Value))
		}
	case kind == "object":
		w.visitKeys(n, path, field)
	case n.Kind != yaml.ScalarNode:
		w.fail(field, "write one value, without brackets or braces", "must be a single value, not %s", describe(n))
	default:
		if err := checkScalar(n, kind); err != nil {
			w.reject(field, err)
		} else if n.Value != "" && w.rules[path] != nil {
			w.reject(field, w.rules[path](n.Value))
		}
	}
}

func (w keyWalk) visitKeys(n *yaml.Node, path, field string) {
	for key, value := range yamlnode.Pairs(n) {
		if name := key.Value; w.types.Has(path, name) {
			w.visit(value, w.types[path][name], child(path, name), child(field, name))
			continue
		}
		hint := fmt.Sprintf("correct or remove it: Kubernetes %s has no such key", w.release)
		if match := w.nearest(key.Value, w.types.Names(path)); match != "" {
			hint = fmt.Sprintf("did you mean %q?", match)
		}
		w.warn(child(field, key.Value), hint, "unknown key, which may have no effect")
	}
	needed := map[string]string{"extraVolumes[]": "name hostPath mountPath", "extraEnvs[]": "name", "taints[]": "key effect"}
	for key := range strings.FieldsSeq(needed[path[strings.LastIndex(path, ".")+1:]]) {
		if textAt(n, key) == "" {
			w.fail(child(field, key), "give it a value", "is missing")
		}
	}
}

// checkScalar reads a value as Kubernetes does: as YAML 1.1, which has more words for true and false, and with no
// conversion between numbers and text.
func checkScalar(n *yaml.Node, kind string) error {
	tag := n.ShortTag()
	if _, isBool := parseSwitch(n.Value); isBool && n.Style == 0 {
		tag = "!!bool"
	}
	switch {
	case kind == "bool" && tag != "!!bool":
		return fault.New("must be true or false", "write it without quotes")
	case kind == "bool":
		return nil
	case strings.Contains(kind, "int") || strings.HasPrefix(kind, "float"):
		var number float64
		if tag != "!!int" && tag != "!!float" || n.Decode(&number) != nil {
			return fault.New("must be a number", "write only its digits, without quotes")
		}
		if tag == "!!float" {
			return typeRule(kind)(strconv.FormatFloat(number, 'f', -1, 64))
		}
	case kind == "string" && slices.Contains([]string{"!!int", "!!float", "!!bool"}, tag):
		return fault.New("must be text, not a number or a boolean", "put it in quotes")
	case kind == "duration" && tag == "!!int":
		return fault.New("has no unit", "write it like 30s or 5m")
	}
	return typeRule(kind)(n.Value)
}
