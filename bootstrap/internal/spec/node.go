package spec

import (
	"iter"
	"strings"

	"go.yaml.in/yaml/v3"
)

// pairs yields a mapping's keys and values, and nothing for any other node.
func pairs(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if n == nil || n.Kind != yaml.MappingNode {
			return
		}
		for i := 0; i+1 < len(n.Content); i += 2 {
			if !yield(n.Content[i], n.Content[i+1]) {
				return
			}
		}
	}
}

// lookup follows a dotted path of keys, and returns nil if it leads nowhere.
func lookup(n *yaml.Node, path string) *yaml.Node {
	for name := range strings.SplitSeq(path, ".") {
		var next *yaml.Node
		for key, value := range pairs(n) {
			if key.Value == name {
				next = value
				break
			}
		}
		n = next
	}
	return n
}

// textAt returns the single value at path, or "".
func textAt(n *yaml.Node, path string) string {
	if n = lookup(n, path); n == nil || isNull(n) {
		return ""
	}
	return n.Value
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// leaves visits each single value, empty list and empty mapping under n.
func leaves(n *yaml.Node, path string, visit func(path string, leaf *yaml.Node)) {
	switch {
	case len(n.Content) == 0:
		visit(path, n)
	case n.Kind == yaml.SequenceNode:
		for i, c := range n.Content {
			leaves(c, item(path, i), visit)
		}
	default:
		for key, value := range pairs(n) {
			leaves(value, child(path, key.Value), visit)
		}
	}
}

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "keys and values"
	case yaml.SequenceNode:
		return "a list"
	default:
		return "a single value"
	}
}
