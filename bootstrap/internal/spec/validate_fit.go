package spec

import (
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"example.com/bootstrap/bootstrap/internal/spec/yamlnode"
)

// The rules of this file are for settings that the program takes, but that don't fit the cluster around it.

// checkNeeded finds settings that turn off what the cluster depends on.
func (r *report) checkNeeded(c *Cluster) {
	if f := c.flag(apiServer, "enable-bootstrap-token-auth"); f.isOff() {
		r.fail(f.field, "remove the flag", "enable-bootstrap-token-auth can't be turned off: nodes join with bootstrap tokens")
	}
	if f := c.flag(controllerManager, "allocate-node-cidrs"); f.isOff() && c.Network.Plugin == Flannel {
		r.fail(f.field, "remove the flag, or use another network.plugin", "allocate-node-cidrs can't be turned off: flannel needs each node's pod range")
	}
	for _, program := range []string{controllerManager, scheduler} {
		if f := c.flag(program, "leader-elect"); f.isOff() && len(c.Masters) > 1 {
			r.fail(f.field, "remove the flag", "leader-elect can't be turned off: the %s of each master would act at once", program)
		}
	}
	if f := c.flag(controllerManager, "controllers"); f.value != "" && !slices.Contains(strings.Split(f.value, ","), "*") {
		r.warn(f.field, "start the list with *,bootstrapsigner,tokencleaner", "controllers has no *, so every controller that it does not name is off")
	}
	for i, phase := range yamlnode.Items(yamlnode.At(c.Document(initKind), "skipPhases")) {
		if group, _, _ := strings.Cut(phase.Value, "/"); slices.Contains([]string{"control-plane", "kubelet-start", "upload-config", "bootstrap-token"}, group) {
			r.warn(item(initKind+".skipPhases", i), "remove it", "without the phase %s, the control plane does not start or no node can join", quote(phase.Value))
		}
	}
	if s := c.kubeletSetting("registerNode"); s.isOff() {
		r.fail(s.field, "remove it", "can't be false: no node would ever join")
	}
	if s := c.key(kubeletKind, "staticPodPath"); s.value != "" && path.Clean(s.value) != "/etc/kubernetes/manifests" {
		r.fail(s.field, "remove it", "must stay /etc/kubernetes/manifests, where kubeadm writes the control plane's pods")
	}
	for _, key := range []string{"authentication.webhook.enabled", "enableServer", "enableDebuggingHandlers"} {
		if s := c.kubeletSetting(key); s.isOff() {
			r.warn(s.field, "remove it", "is false, so %s", map[bool]string{
				true: "the kubelets refuse the tokens of metrics-server and Prometheus", false: "`kubectl logs` and `exec` fail",
			}[strings.HasPrefix(key, "auth")])
		}
	}
	if field := c.turnsOff("proxy", "addon/kube-proxy"); field != "" && c.Network.Plugin == Flannel {
		r.warn(field, "remove it, or set network.plugin to a pod network that replaces kube-proxy",
			"turns kube-proxy off, and flannel does not replace it, so no Service works, and CoreDNS can't reach the API")
	}
	if field := c.turnsOff("dns", "addon/coredns"); field != "" && !c.HasOwnDNSAddress() {
		r.warn(field, "run another DNS at that address, or name its address in the KubeletConfiguration's clusterDNS",
			"turns CoreDNS off, but pods are still given its address, %s", c.dnsAddress())
	}
}

// turnsOff returns the field that keeps kubeadm from installing an add-on, or "".
func (c *Cluster) turnsOff(addon, phase string) string {
	if c.disables(addon) {
		return child(clusterKind, addon+".disabled")
	}
	for i, skipped := range yamlnode.Items(yamlnode.At(c.Document(initKind), "skipPhases")) {
		if skipped.Value == phase || skipped.Value == "addon" {
			return item(initKind+".skipPhases", i)
		}
	}
	return ""
}

// dnsAddress is the tenth address of the first range of Services, which kubeadm gives CoreDNS.
func (c *Cluster) dnsAddress() (a netip.Addr) {
	if ranges := c.ServiceSubnets(); len(ranges) > 0 {
		a = ranges[0].Masked().Addr()
		for range 10 {
			a = a.Next()
		}
	}
	return a
}

func (r *report) checkClusterDNS(c *Cluster) {
	if f := c.flag(kubeletProgram, "cluster-domain"); f.value != "" && normalAddress(f.value) != c.Kubernetes.DNSDomain {
		r.warn(f.field, "remove the flag, and set kubernetes.dnsDomain", "cluster-domain differs from CoreDNS's domain, %s, so pods can't resolve the short names of Services", c.Kubernetes.DNSDomain)
	}
	var servers []setting
	for i, entry := range yamlnode.Items(yamlnode.At(c.Document(kubeletKind), "clusterDNS")) {
		servers = append(servers, setting{value: entry.Value, field: item(kubeletKind+".clusterDNS", i)})
	}
	f := c.flag(kubeletProgram, "cluster-dns")
	for value := range strings.SplitSeq(f.value, ",") {
		servers = append(servers, setting{value: value, field: f.field})
	}
	ours := c.dnsAddress()
	for _, s := range servers {
		ip, err := netip.ParseAddr(s.value)
		inside := slices.ContainsFunc(c.ServiceSubnets(), func(p netip.Prefix) bool { return p.Contains(ip) })
		hint := fmt.Sprintf("remove it to have pods use CoreDNS, at %s", ours)
		switch {
		case err != nil, !ours.IsValid(), ip == ours, ip.IsLinkLocalUnicast(): // A link-local address is a node's own cache.
		case !inside:
			r.warn(s.field, hint, "%s is outside kubernetes.serviceSubnet, where CoreDNS is %s, so pods resolve no name unless you run a DNS there", ip, ours)
		case c.turnsOff("dns", "addon/coredns") == "" && ip.Is6() == ours.Is6():
			r.warn(s.field, hint, "%s is not CoreDNS, which is %s, so pods resolve no name unless you run a DNS there", ip, ours)
		}
	}
}

// listenAddress reads an IP address with or without a port. It is not valid for anything else.
func listenAddress(text string) netip.Addr {
	if at, err := netip.ParseAddrPort(text); err == nil {
		return at.Addr()
	}
	ip, _ := netip.ParseAddr(text)
	return ip
}

const sameForAll = "the cluster file is the same for all hosts"

// checkOneHost finds settings that can be right for one host only.
func (r *report) checkOneHost(c *Cluster) {
	for _, l := range flagLists() {
		for _, f := range c.flagsIn(l) {
			ip := listenAddress(f.value)
			switch {
			case f.name == "provider-id":
				r.warnAs(Unusable, f.field, "give it to each worker with --provider-id", "provider-id belongs to one host, and "+sameForAll)
			case !slices.Contains([]string{"bind-address", "address", "healthz-bind-address", "peer-advertise-ip"}, f.name):
			case l.program == apiServer && ip.IsLoopback():
				r.fail(f.field, "remove the flag", "%s is a loopback address, so no other host could reach the API server", ip)
			default:
				r.checkListener(c, f.field, ip, c.Masters, l.program == kubeletProgram)
			}
		}
	}
	for _, s := range []setting{
		c.key(kubeletKind, "address"), c.key(kubeletKind, "healthzBindAddress"),
		c.key(proxyKind, "bindAddress"), c.key(proxyKind, "metricsBindAddress"), c.key(proxyKind, "healthzBindAddress"),
	} {
		r.checkListener(c, s.field, listenAddress(s.value), c.Masters, true)
	}
	if ip := listenAddress(c.Metrics.Listen); ip.IsGlobalUnicast() && len(c.declaredHosts()) > 1 {
		r.warn("metrics.listen", "listen on every address with 0.0.0.0", "%s is the address of one host, and %s", ip, sameForAll)
	}
	if s := c.key(kubeletKind, "providerID"); s.value != "" {
		r.warnAs(Unusable, s.field, "give it to each worker with --provider-id", "belongs to one host, and "+sameForAll)
	}
}

// checkListener judges an address that a program listens on, which runs on hosts and perhaps on workers too.
func (r *report) checkListener(c *Cluster, field string, ip netip.Addr, hosts []Host, workers bool) {
	const hint = "remove it, or listen on every address with 0.0.0.0"
	declared := slices.ContainsFunc(c.declaredHosts(), func(h declared) bool { return h.Address == ip.String() })
	switch {
	case !ip.IsGlobalUnicast():
	case declared && len(hosts) > 1:
		r.failAs(Unusable, field, hint, "%s is the address of one host, so the others can't listen on it: %s", ip, sameForAll)
	case !declared || workers:
		r.warnAs(Unusable, field, hint, "%s is the address of one host, and %s", ip, sameForAll)
	}
}

// checkEtcdFits judges one of etcd's flags against the members and their certificates.
func (r *report) checkEtcdFits(c *Cluster, f setting) {
	values, members := strings.Split(f.value, ","), c.EtcdMembers()
	const hint = "remove it: etcd has a CA of its own, so only this cluster's hosts have its certificates"
	switch f.name {
	case "peer-cert-allowed-cn":
		if len(members) == 0 || slices.ContainsFunc(members, func(h Host) bool { return !slices.Contains(values, h.MemberName()) }) {
			r.failAs(Unusable, f.field, hint, "the members' certificates have the common names etcd-1, etcd-2 and so on, so the members would refuse each other")
		}
	case "peer-cert-allowed-hostname":
		shared := slices.ContainsFunc(values, func(name string) bool { return name == "localhost" || slices.Contains(c.Etcd.ExtraSANs, name) })
		if !shared && (len(members) == 0 || slices.ContainsFunc(members, func(h Host) bool { return !slices.Contains(values, h.Address) })) {
			r.failAs(Unusable, f.field, hint, "is not a name in every member's certificate, so the members would refuse each other")
		}
	case "client-cert-allowed-hostname":
		r.failAs(Unusable, f.field, hint, "the API servers' client certificates have no host name, so etcd would refuse them")
	case "listen-metrics-urls":
		for _, u := range values {
			r.checkListener(c, f.field, listenAddress(Hostname(u)), members, false)
		}
	}
	for _, value := range values {
		file := value[strings.Index(value, "=")+1:]
		if c.Etcd.Run == RunContainer && path.IsAbs(file) && !within(file, c.Etcd.DataDir) && !within(file, "/etc/bootstrap/pki/etcd") && !within(file, "/dev") {
			r.warn(f.field, "mount it with compose.override.yaml, or set etcd.run to systemd", "%s is not in etcd's container", quote(file))
		}
	}
}

// checkUnused names the settings that another one leaves without effect.
func (r *report) checkUnused(c *Cluster) {
	defaults := &Cluster{}
	defaults.SetDefaults()
	unused := func(why string, set map[string]bool) {
		for field, is := range sorted(set) {
			if is {
				r.warn(field, "remove it", "has no effect, because %s", why)
			}
		}
	}
	if e := c.Etcd; e.External != nil {
		unused("etcd is external", map[string]bool{"etcd.run": e.Run != defaults.Etcd.Run, "etcd.dataDir": e.DataDir != defaults.Etcd.DataDir})
	}
	unused("backup.disabled is true", map[string]bool{"backup.every": c.Backup.Disabled && c.Backup.Every != defaults.Backup.Every})
	unused("dns.disabled is true", map[string]bool{
		clusterKind + ".dns.imageTag": c.DNSDisabled() && c.DNSImageTag() != "", clusterKind + ".dns.imageRepository": c.DNSDisabled() && c.DNSImageRepository() != "",
	})
	unused("proxy.disabled is true", map[string]bool{proxyKind: c.ProxyDisabled() && c.Document(proxyKind) != nil})
	unused("each kubelet uses the cgroup driver of its containerd", map[string]bool{kubeletKind + ".cgroupDriver": c.key(kubeletKind, "cgroupDriver").value == "cgroupfs"})
	for _, mode := range []string{"ipvs", "nftables"} {
		for key, value := range yamlnode.Pairs(yamlnode.At(c.Document(proxyKind), mode)) {
			// kubeadm's own output has every key, with an empty value.
			given := len(value.Content) > 0 || !slices.Contains([]string{"", "0", "0s", "false"}, yamlnode.Text(value))
			unused("kube-proxy's mode is "+c.ProxyMode(), map[string]bool{child(proxyKind, mode+"."+key.Value): given && mode != c.ProxyMode()})
		}
	}
}

var hostPattern = regexp.MustCompile(`^(?:\w+://)?(\[[0-9a-fA-F:.]+\]|[\d.]+)(?::\d+)?(?:/|$)`)

// checkOutside finds servers whose addresses lie in the range of pods or Services, whose routes would take their traffic.
// It looks at each value of the first document that is a URL or an image's name.
func (r *report) checkOutside(c *Cluster) {
	if c.ofPool {
		return
	}
	own, err := c.ownNode()
	if err != nil {
		return
	}
	ranges := map[string][]netip.Prefix{podField: c.PodSubnets(), serviceField: c.ServiceSubnets()}
	leaves(own, "", func(field string, leaf *yaml.Node) {
		match := hostPattern.FindStringSubmatch(leaf.Value)
		if match == nil || parses(netip.ParsePrefix)(strings.Split(leaf.Value, ",")[0]) || !strings.Contains(leaf.Value, "/") && field != "kubernetes.imageRepository" {
			return
		}
		ip := listenAddress(strings.Trim(match[1], "[]"))
		for name, prefixes := range sorted(ranges) {
			i := slices.IndexFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(ip) })
			if i < 0 {
				continue
			}
			const fact = "%s lies in %s (%s), whose routes would take its traffic"
			hint := "change " + name + "; " + c.freeRangeHint(prefixes[i], name == serviceField)
			if strings.HasPrefix(field, "etcd.external.") {
				r.failAs(Lasting, field, hint, fact, ip, name, prefixes[i])
			} else {
				r.warn(field, "unless the server runs in this cluster, "+hint, fact, ip, name, prefixes[i])
			}
		}
	})
}
