package manifests

import (
	"bytes"
	"slices"
	"testing"

	"github.com/coreos/go-systemd/v22/unit"
)

func TestUnitsRunTheProgramsInBinDir(t *testing.T) {
	for want, render := range map[string]func(string) ([]byte, error){
		"ExecStartPre=-/opt/bin/bootstrap boot": KubeletUnit,
		"ExecStart=":                            KubeletDropIn,
		"ExecStart=/opt/bin/containerd":         ContainerdUnit,
	} {
		text, err := render("/opt/bin/")
		if err != nil {
			t.Fatal(err)
		}
		options, err := unit.DeserializeOptions(bytes.NewReader(text))
		if err != nil || !slices.ContainsFunc(options, func(o *unit.UnitOption) bool { return o.Name+"="+o.Value == want }) {
			t.Errorf("%s is missing (%v) from:\n%s", want, err, text)
		}
	}
}

func TestUnitsRefusePathsThatSystemdWouldReadOtherwise(t *testing.T) {
	for _, dir := range []string{"", "bin", "/a b", "/a\nUser=x", "/%h", "/$HOME"} {
		if _, err := KubeletUnit(dir); err == nil {
			t.Errorf("%q is accepted", dir)
		}
	}
}
