package bootstrap

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// layers lists the path prefixes from the bottom up. A package imports only its own layer and those before it.
var layers = [][]string{
	{"bootstrap/fault", "bootstrap/atomicfile", "bootstrap/early", "bootstrap/handover", "cmd/bootstrap-policy", "images", "manifests"},
	{"bootstrap/internal/spec", "bootstrap/internal/pki", "bootstrap/internal/state", "bootstrap/internal/plan"},
	{"bootstrap/internal/driver"},
	{"bootstrap/internal/network"},
	{"bootstrap/internal/cluster"},
	{"bootstrap/internal/node"},
	{"bootstrap/internal/adopt"},
	{"bootstrap"},
	{"e2e"},
	{"cmd"},
}

func under(path, prefix string) bool { return path == prefix || strings.HasPrefix(path, prefix+"/") }

// layerOf returns -1 for a package that lies in no layer.
func layerOf(path string) int {
	return slices.IndexFunc(layers, func(prefixes []string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool {
			return under(path, prefix) && (prefix != "bootstrap" || path == prefix)
		})
	})
}

func TestImportsRunOneWay(t *testing.T) {
	const module = "example.com/bootstrap/"
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		words := strings.Fields(line)
		from := strings.TrimPrefix(words[0], module)
		if layerOf(from) < 0 {
			t.Errorf("%s lies in no layer", from)
		}
		for _, imported := range words[1:] {
			to, ours := strings.CutPrefix(imported, module)
			switch {
			case !ours:
			case layerOf(to) > layerOf(from):
				t.Errorf("%s imports %s, which is in a layer above it", from, to)
			case under(from, "cmd/bootstrap") && under(to, "e2e"):
				t.Errorf("the product imports %s", to)
			}
		}
	}
}
