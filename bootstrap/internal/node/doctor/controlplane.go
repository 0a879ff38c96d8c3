package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster/health"
	"example.com/bootstrap/bootstrap/internal/driver/host/cri"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/node/controlplane"
	"example.com/bootstrap/bootstrap/internal/node/role"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

const (
	// steadyAfter is how long a container that has been restarted must run to count. One that is about to crash runs for a moment too.
	steadyAfter = 2 * time.Second
	// electionTime is what an election may take beyond the lease of the last leader.
	electionTime = 15 * time.Second
)

// checkControlPlane asks the runtime about this master's static pods. What the API says of them may be minutes old, and
// says nothing of a manifest that is gone.
func checkControlPlane(ctx context.Context, env role.Env, self state.Self, f health.Findings) {
	if self.Host.Role != spec.Master || !hasJoined(self) {
		return
	}
	names := slices.DeleteFunc(kubeadm.ControlPlane(), func(name string) bool {
		return kubeadm.Skips(self.Cluster, "control-plane/"+strings.TrimPrefix(name, "kube-"))
	})
	look := controlPlane{
		containers: sync.OnceValues(func() ([]cri.Container, error) {
			ctx, cancel := context.WithTimeout(ctx, health.Patience)
			defer cancel()
			return runtimeOf(self).Containers(ctx)
		}),
		api: sync.OnceValues(func() (*kube.Client, error) {
			return kube.AdminOf(self.Secrets, netip.AddrPortFrom(self.Host.Address, spec.APIServerPort).String())
		}),
	}
	*f.List = append(*f.List, health.Together(names, func(name string) []health.Finding {
		f := f
		f.List = new([]health.Finding)
		look.checkStaticPod(ctx, env, self, name, f)
		return *f.List
	})...)
}

// controlPlane is what the checks of the static pods share.
type controlPlane struct {
	// containers is the runtime's first answer.
	containers func() ([]cri.Container, error)
	api        func() (*kube.Client, error)
}

func (look controlPlane) checkStaticPod(ctx context.Context, env role.Env, self state.Self, name string, f health.Findings) {
	var c cri.Container
	all, silent := look.containers()
	first := true
	down := health.Insist(ctx, func(ctx context.Context) error {
		if !first {
			var err error
			if all, err = runtimeOf(self).Containers(ctx); ctx.Err() == nil {
				silent = err
			}
		}
		first = false
		i := slices.IndexFunc(all, func(c cri.Container) bool {
			return c.Namespace == metav1.NamespaceSystem && c.Name == name
		})
		if i < 0 {
			return errors.New("is not running")
		}
		if c = all[i]; !c.Running || c.Restarts > 0 && time.Since(c.Created).Abs() < steadyAfter {
			return errors.New("does not stay up")
		}
		return nil
	})
	path := kubeadm.ManifestDir + "/" + name + ".yaml"
	manifest, _ := os.ReadFile(self.Root.Path(path))
	elects := name != controlplane.APIServer && !bytes.Contains(manifest, []byte("--leader-elect=false"))
	switch {
	case silent != nil:
		// checkKubelet reports a runtime that does not answer.
	case len(bytes.TrimSpace(manifest)) == 0:
		f.Problem(health.Rerun(spec.Master), "%s has no manifest: %s is missing or empty", name, path)
	case down == nil && elects && f.Caller != health.ForRole:
		if err := look.unled(ctx, name, time.Since(c.Created)); errors.Is(err, errNoLeader) {
			f.Problem(health.Advice(fmt.Sprintf("`kubectl -n kube-system logs %s` says why it does not lead", c.Pod)), "%s runs, but %v", name, err)
		}
	case down != nil:
		logs := env.Machine.FailedPodLogs(ctx, name, time.Time{}, quotedLines)
		if elects && strings.Contains(strings.ToLower(logs), "leaderelection lost") && look.unled(ctx, name, time.Hour) == nil {
			f.Warn(health.Advice("the kubelet starts it again"), "%s has exited because it lost its lease, which another master takes over", name)
			return
		}
		way := health.Fix{Text: "the kubelet may be about to start it; if this lasts", Command: health.Rerun(spec.Master).Command}
		if logs != "" {
			down = fmt.Errorf("%w:\n%s", down, fault.Indent(logs))
			way.Text = "if the cause is in the cluster file, apply a corrected one; otherwise"
		}
		f.Problem(way, "%s %v", name, down)
	}
}

var errNoLeader = errors.New("no master has renewed its lease")

// unled returns errNoLeader if no master leads a component, although this one's has had the time to.
func (look controlPlane) unled(ctx context.Context, name string, running time.Duration) error {
	api, err := look.api()
	if err != nil {
		return err
	}
	var first *time.Time
	verdict := errors.New("the API server does not answer")
	_ = health.Insist(ctx, func(ctx context.Context) error {
		lease, err := api.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
		if err != nil || lease.Spec.RenewTime == nil || lease.Spec.LeaseDurationSeconds == nil {
			return nil
		}
		renewed, allowed := lease.Spec.RenewTime.Time, time.Duration(*lease.Spec.LeaseDurationSeconds)*time.Second+electionTime
		// The leader's clock may be behind, so a lease that looks old is watched for a change.
		if verdict = nil; running < allowed || time.Since(renewed) < allowed || first != nil && !renewed.Equal(*first) {
			return nil
		}
		first, verdict = &renewed, fmt.Errorf("%w since %s", errNoLeader, renewed.UTC().Format(time.RFC3339))
		return verdict
	})
	return verdict
}
