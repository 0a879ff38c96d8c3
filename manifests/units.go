package manifests

import (
	"bytes"
	"embed"
	"fmt"
	"regexp"
	"strings"
	"text/template"
)

// UnitHeader is the first line of every unit made here. It tells our files from a user's.
const UnitHeader = "# Written by bootstrap. Changes to this file are overwritten.\n"

//go:embed units/*.tmpl
var unitTemplates embed.FS

// unitPath matches the paths that mean the same to systemd in every setting, unquoted.
var unitPath = regexp.MustCompile(`^/[A-Za-z0-9_./+@-]*$`)

// KubeletUnit returns kubelet.service for the kubelet and the bootstrap binary in binDir.
func KubeletUnit(binDir string) ([]byte, error) { return renderUnit("kubelet.service", binDir) }

// KubeletDropIn returns the drop-in through which kubeadm configures the kubelet in binDir.
func KubeletDropIn(binDir string) ([]byte, error) { return renderUnit("10-kubeadm.conf", binDir) }

// ContainerdUnit returns containerd.service for the containerd, shim and runc in binDir.
func ContainerdUnit(binDir string) ([]byte, error) { return renderUnit("containerd.service", binDir) }

// EnvironmentDropIn returns a drop-in that gives a service the variables in file.
func EnvironmentDropIn(file string) ([]byte, error) { return renderUnit("environment.conf", file) }

// UnitEnvironment returns the line of an EnvironmentFile that sets name to exactly value.
func UnitEnvironment(name, value string) string {
	return name + `="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", `$`, `\$`).Replace(value) + "\"\n"
}

func renderUnit(name, path string) ([]byte, error) {
	if !unitPath.MatchString(path) {
		return nil, fmt.Errorf("render %s: %q is not an absolute path of letters, digits and _./+@-", name, path)
	}
	t, err := template.ParseFS(unitTemplates, "units/"+name+".tmpl")
	if err != nil {
		return nil, fmt.Errorf("render %s: %w", name, err)
	}
	out := bytes.NewBufferString(UnitHeader)
	if err := t.Execute(out, strings.TrimSuffix(path, "/")); err != nil {
		return nil, fmt.Errorf("render %s: %w", name, err)
	}
	return out.Bytes(), nil
}
