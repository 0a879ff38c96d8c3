package spec

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"

	"example.com/bootstrap/bootstrap/internal/spec/yamlnode"
)

// Marshal writes the cluster in one canonical form: hosts by id, then the kubeadm documents by kind
// with their keys sorted. What is not set is left out, so it also writes a partial cluster.
func (c *Cluster) Marshal() ([]byte, error) {
	own, err := c.ownNode()
	if err != nil {
		return nil, err
	}
	docs := []*yaml.Node{own}
	for _, d := range slices.SortedStableFunc(slices.Values(c.Kubeadm), func(a, b Document) int { return cmp.Compare(a.Kind, b.Kind) }) {
		docs = append(docs, canonical(d.Node))
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for _, doc := range docs {
		if err := encoder.Encode(doc); err != nil {
			return nil, fmt.Errorf("write the cluster file: %w", err)
		}
	}
	if err := encoder.Close(); err != nil {
		return nil, fmt.Errorf("write the cluster file: %w", err)
	}
	return out.Bytes(), nil
}

func (c *Cluster) ownNode() (*yaml.Node, error) {
	sorted := *c
	sorted.Masters, sorted.Etcd.Hosts = c.Hosts(Master), c.Hosts(EtcdRole)
	sorted.Files = sortedFiles(c.Files)
	var n yaml.Node
	if err := n.Encode(&sorted); err != nil {
		return nil, fmt.Errorf("write the cluster file: %w", err)
	}
	for field, d := range map[string]time.Duration{"pki.caLifetime": c.PKI.CALifetime, "pki.leafLifetime": c.PKI.LeafLifetime, "backup.every": c.Backup.Every} {
		if value := yamlnode.At(&n, field); value != nil {
			value.Value = formatLifetime(d)
		}
	}
	return &n, nil
}

// canonical copies a kubeadm document in block style with sorted keys. Text stays quoted wherever
// YAML 1.1, which kubeadm reads, would take it for something else.
func canonical(n *yaml.Node) *yaml.Node {
	out := &yaml.Node{Kind: n.Kind, Tag: n.Tag, Value: n.Value}
	switch n.Kind {
	case yaml.SequenceNode:
		for _, c := range n.Content {
			out.Content = append(out.Content, canonical(c))
		}
	case yaml.MappingNode:
		entries := slices.Collect(slices.Chunk(n.Content, 2))
		rank := map[string]int{"apiVersion": -3, "kind": -2, "name": -1}
		slices.SortStableFunc(entries, func(a, b []*yaml.Node) int {
			return cmp.Or(cmp.Compare(rank[a[0].Value], rank[b[0].Value]), cmp.Compare(a[0].Value, b[0].Value))
		})
		for _, c := range slices.Concat(entries...) {
			out.Content = append(out.Content, canonical(c))
		}
	default:
		if yamlnode.IsNull(n) {
			out.Value = "null"
		} else if n.Style != 0 && n.ShortTag() == "!!str" {
			if plain, err := yaml.Marshal(n.Value); err != nil || string(plain) != n.Value+"\n" || n.Value == "<<" {
				out.Style = yaml.DoubleQuotedStyle
			}
		}
	}
	return out
}

// Diff lists what differs between a ("here") and b ("there"), one field a line. It is empty if they
// mean the same: spelling, defaults and the order of hosts, keys and SANs make no difference.
func Diff(a, b *Cluster) (lines []string) {
	unknown := byDigest(a, b, func(f, g File) bool { return !f.keyed() || !g.keyed() })
	for _, c := range Changes(a, b) {
		if !c.onlyUnread() && !unknown[c.Field] {
			lines = append(lines, fmt.Sprintf("%s: %s here, %s there", c.Field, c.From, c.To))
		}
	}
	return lines
}

// Change is one field that differs between two clusters. A side that lacks it has "unset".
type Change struct {
	Field string `json:"field"`
	From  string `json:"from"`
	To    string `json:"to"`
}

// Changes is Diff as data. Both are made to be shown, so they hide the queries of URLs and the contents of files.
func Changes(from, to *Cluster) (changes []Change) {
	was, is := from.flatten(), to.flatten()
	same := byDigest(from, to, func(f, g File) bool { return f.Digest == g.Digest })
	all := maps.Clone(was)
	maps.Copy(all, is)
	for _, field := range slices.Sorted(maps.Keys(all)) {
		if was[field] != is[field] && !same[field] {
			changes = append(changes, Change{field, shown(field, was[field]), shown(field, is[field])})
		}
	}
	return changes
}

// flatten returns each value that is set, by field. Hosts go by id rather than position.
func (c *Cluster) flatten() map[string]string {
	flat := *c
	flat.Masters, flat.Etcd.Hosts = slices.Clone(c.Masters), slices.Clone(c.Etcd.Hosts)
	flat.Etcd.ExtraSANs, flat.Kubernetes.ExtraSANs = slices.Clone(c.Etcd.ExtraSANs), slices.Clone(c.Kubernetes.ExtraSANs)
	flat.SetDefaults()
	if host, port, err := parseEndpoint(flat.Kubernetes.Endpoint); err == nil {
		flat.Kubernetes.Endpoint = net.JoinHostPort(host, strconv.Itoa(port))
	}

	values := map[string]string{}
	flat.flattenAddons(values)
	for _, h := range flat.declaredHosts() {
		field := fmt.Sprintf("%s[id=%d]", parent(h.field), h.ID)
		values[field+".address"], values[field+".name"] = h.Address, h.Name
		values[field+".member.name"], values[field+".member.peerURL"], values[field+".member.clientURL"] = h.Member.Name, h.Member.PeerURL, h.Member.ClientURL
	}
	for field, names := range map[string][]string{"etcd.extraSANs": flat.Etcd.ExtraSANs, "kubernetes.extraSANs": flat.Kubernetes.ExtraSANs} {
		slices.Sort(names)
		values[field] = fmt.Sprint(slices.Compact(names))
	}
	flat.Masters, flat.Etcd.Hosts, flat.Etcd.ExtraSANs, flat.Kubernetes.ExtraSANs = nil, nil, nil, nil
	c.flattenFiles(values)
	flat.Files = nil

	record := func(field string, leaf *yaml.Node) {
		switch {
		case leaf.Kind == yaml.SequenceNode:
			values[field] = "[]"
		case leaf.Kind == yaml.MappingNode:
			values[field] = "{}"
		case leaf.Value == "" || leaf.Style&(yaml.DoubleQuotedStyle|yaml.LiteralStyle) != 0:
			values[field] = strconv.Quote(leaf.Value)
		default:
			values[field] = leaf.Value
		}
	}
	if own, err := flat.ownNode(); err != nil {
		values["cluster"] = err.Error()
	} else {
		leaves(own, "", record)
	}
	for _, d := range c.Kubeadm {
		leaves(canonical(d.Node), d.Kind, record)
	}
	return values
}
