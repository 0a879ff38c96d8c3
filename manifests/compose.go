package manifests

import (
	"bytes"
	"errors"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Service is the part of a Compose service that a host's workloads use.
type Service struct {
	Image           string   `yaml:"image"`
	PullPolicy      string   `yaml:"pull_policy,omitempty"`
	Profiles        []string `yaml:"profiles,omitempty"`
	Entrypoint      []string `yaml:"entrypoint,omitempty,flow"`
	Command         []string `yaml:"command,omitempty"`
	NetworkMode     string   `yaml:"network_mode"`
	PID             string   `yaml:"pid,omitempty"`
	Privileged      bool     `yaml:"privileged,omitempty"`
	User            string   `yaml:"user,omitempty"`
	ReadOnly        bool     `yaml:"read_only,omitempty"`
	CapDrop         []string `yaml:"cap_drop,omitempty,flow"`
	CapAdd          []string `yaml:"cap_add,omitempty,flow"`
	SecurityOpt     []string `yaml:"security_opt,omitempty,flow"`
	Volumes         []Bind   `yaml:"volumes,omitempty"`
	Restart         string   `yaml:"restart,omitempty"`
	StopGracePeriod string   `yaml:"stop_grace_period,omitempty"`
	OOMScoreAdj     int      `yaml:"oom_score_adj,omitempty"`
}

// Bind mounts a path of the host.
type Bind struct {
	Type     string `yaml:"type"`
	Source   string `yaml:"source"`
	Target   string `yaml:"target"`
	ReadOnly bool   `yaml:"read_only,omitempty"`
	Options  struct {
		// CreateHostPath has Docker make a Source that is missing, as a folder.
		CreateHostPath bool `yaml:"create_host_path"`
	} `yaml:"bind,omitempty"`
}

// Compose returns a host's Compose file. Every text in it is literal.
func Compose(services map[string]Service) ([]byte, error) { return NamedCompose("bootstrap", services) }

// NamedCompose is Compose for a project of another name.
func NamedCompose(name string, services map[string]Service) ([]byte, error) {
	var doc yaml.Node
	if err := doc.Encode(struct {
		Name     string             `yaml:"name"`
		Services map[string]Service `yaml:"services"`
	}{name, services}); err != nil {
		return nil, err
	}
	escapeDollars(&doc)
	out := bytes.NewBufferString("# Written by bootstrap. Put your own changes in compose.override.yaml, beside this file.\n")
	enc := yaml.NewEncoder(out)
	enc.SetIndent(2)
	err := errors.Join(enc.Encode(&doc), enc.Close())
	return out.Bytes(), err
}

func escapeDollars(n *yaml.Node) {
	n.Value = strings.ReplaceAll(n.Value, "$", "$$")
	for _, child := range n.Content {
		escapeDollars(child)
	}
}
