package role

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"example.com/bootstrap/bootstrap/internal/kube"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

func (a fakeAPI) DNSWorks(context.Context) error          { return a.dns }
func (a fakeAPI) DNSServes(context.Context, string) error { return a.dns }
func (a fakeAPI) ControlPlaneCrashes(context.Context) ([]kube.Crash, error) {
	if len(a.crashes) > 0 {
		a.onChange()
	}
	return a.crashes, nil
}

func TestAMasterWorksOnlyWithDNSAndASteadyControlPlane(t *testing.T) {
	for name, c := range map[string]struct {
		dns     error
		crashes []kube.Crash
		want    string
	}{
		"DNS is down":            {dns: plan.Permanent(errors.New("no ready pod")), want: "no ready pod"},
		"no node takes CoreDNS":  {dns: kube.ErrNoNodeForDNS, want: "<nil>"},
		"its nodes are down":     {dns: kube.ErrDNSElsewhere, want: "<nil>"},
		"its scheduler crashes":  {crashes: []kube.Crash{{Node: "host", Pod: "kube-scheduler-host"}}, want: "pod kube-scheduler-host"},
		"another master crashes": {crashes: []kube.Crash{{Node: "other", Pod: "kube-scheduler-other"}}, want: "<nil>"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.write(state.ClusterFile, asMaster)
			if _, err := Run(t.Context(), w.env(), Options{Role: spec.Master, ClusterFile: state.ClusterFile}); err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			w.dns, w.crashes, w.onChange = c.dns, c.crashes, cancel
			if _, err := Run(ctx, w.env(), Options{Role: spec.Master, ClusterFile: state.ClusterFile}); !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("got %v, want %s", err, c.want)
			}
			self, err := w.root.Self()
			if err == nil {
				err = Follow(t.Context(), w.env(), self, "")
			}
			if err != nil {
				t.Errorf("a change that might repair it is held up: %v", err)
			}
		})
	}
}
