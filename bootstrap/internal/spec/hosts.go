package spec

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
)

// Role is what a host is to the cluster.
type Role string

// The roles. Workers are not declared in the cluster file.
const (
	Master   Role = "master"
	EtcdRole Role = "etcd"
	Worker   Role = "worker"
)

// Hosts returns the hosts that are declared for a role, sorted by id.
func (c *Cluster) Hosts(role Role) []Host {
	var hosts []Host
	switch role {
	case Master:
		hosts = c.Masters
	case EtcdRole:
		hosts = c.Etcd.Hosts
	}
	return slices.SortedStableFunc(slices.Values(hosts), func(a, b Host) int { return cmp.Compare(a.ID, b.ID) })
}

// Host returns the declared host with that role and id. Each role counts its own ids.
func (c *Cluster) Host(role Role, id int) (Host, bool) {
	for _, h := range c.Hosts(role) {
		if h.ID == id {
			return h, true
		}
	}
	return Host{}, false
}

// EtcdMembers returns the hosts that run etcd, sorted by id: the dedicated ones, else the masters,
// and none if etcd is external.
func (c *Cluster) EtcdMembers() []Host {
	switch {
	case c.Etcd.External != nil:
		return nil
	case len(c.Etcd.Hosts) > 0:
		return c.Hosts(EtcdRole)
	}
	return c.Hosts(Master)
}

// EtcdEndpoints returns the client URLs of the cluster's etcd, its own or an external one.
func (c *Cluster) EtcdEndpoints() []string {
	if c.Etcd.External != nil {
		return slices.Clone(c.Etcd.External.Endpoints)
	}
	var urls []string
	for _, h := range c.EtcdMembers() {
		urls = append(urls, h.ClientURL())
	}
	return urls
}

// Endpoint returns where nodes reach the API server: kubernetes.endpoint, or else the node-local
// proxy. The host has no brackets. It is empty for an endpoint that Validate refuses.
func (c *Cluster) Endpoint() (host string, port int) {
	if c.Kubernetes.Endpoint == "" {
		return "127.0.0.1", ProxyPort
	}
	host, port, _ = parseEndpoint(c.Kubernetes.Endpoint)
	return host, port
}

// MemberName returns the name of the host's etcd member.
func (h Host) MemberName() string { return cmp.Or(h.Member.Name, "etcd-"+strconv.Itoa(h.ID)) }

// PeerURL returns where the other members reach the host's etcd member.
func (h Host) PeerURL() string { return cmp.Or(h.Member.PeerURL, "https://"+h.HostPort(EtcdPeerPort)) }

// ClientURL returns where clients reach the host's etcd member.
func (h Host) ClientURL() string {
	return cmp.Or(h.Member.ClientURL, "https://"+h.HostPort(EtcdClientPort))
}

// HostPort joins the host's address and a port, with brackets around an IPv6 address.
func (h Host) HostPort(port int) string { return net.JoinHostPort(h.Address, strconv.Itoa(port)) }

// declared is a host together with its place in the file.
type declared struct {
	Host
	role  Role
	field string
}

func (c *Cluster) declaredHosts() []declared {
	var all []declared
	for i, h := range c.Masters {
		all = append(all, declared{h, Master, item("masters", i)})
	}
	for i, h := range c.Etcd.Hosts {
		all = append(all, declared{h, EtcdRole, item("etcd.hosts", i)})
	}
	return all
}

// firstHostIP returns the address that settles the hosts' family, unless all of them are names.
func (c *Cluster) firstHostIP() (netip.Addr, bool) {
	for _, h := range c.declaredHosts() {
		if ip, err := netip.ParseAddr(h.Address); err == nil && checkAddress(h.Address) == nil {
			return ip, true
		}
	}
	return netip.Addr{}, false
}
