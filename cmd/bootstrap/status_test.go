package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"example.com/bootstrap/bootstrap"
)

// largeStatus is the text for a cluster whose first nodes are down, and whose last has a problem of its own.
func largeStatus(t *testing.T, nodes, down int) string {
	t.Helper()
	var s bootstrap.StatusResult
	if err := json.Unmarshal([]byte(`{"problems": [{"message": "the last node evicts pods"}]}`), &s); err != nil {
		t.Fatal(err)
	}
	last := s.Problems[0]
	s.Problems = nil
	for i := range nodes {
		n := bootstrap.StatusNode{Name: fmt.Sprint("w", i), Role: "worker", Version: "v1.37.3", Ready: i >= down, Untested: i >= down+50}
		if s.Nodes = append(s.Nodes, n); !n.Ready {
			p := last
			p.Message, p.Kind = n.Name+" is not Ready", "down"
			s.Problems = append(s.Problems, p)
		}
	}
	s.Problems = append(s.Problems, last)
	var out strings.Builder
	printStatus(&call{world: world{stdout: &out}, progress: newProgress(io.Discard)}, &s)
	return out.String()
}

func TestStatusOfALargeClusterFitsAScreen(t *testing.T) {
	text := largeStatus(t, 1000, 300)
	for _, want := range []string{
		"300 worker v1.37.3 NotReady 700 worker v1.37.3 Ready", "and 280 more that are not Ready", "tested on 50 of the 700 Ready nodes",
		"w2 is not Ready and 297 more like this one", "the last node evicts pods",
	} {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("it lacks %q:\n%s", want, text)
		}
	}
	if lines := strings.Count(text, "\n"); lines > 40 {
		t.Errorf("it has %d lines", lines)
	}
}

func TestStatusOfASmallClusterLeavesNothingOut(t *testing.T) {
	text := largeStatus(t, 50, 10)
	if strings.Count(text, "v1.37.3") != 50 || strings.Count(text, "problem:") != 11 || strings.Contains(text, "more") || strings.Contains(text, "tested") {
		t.Error(text)
	}
}
