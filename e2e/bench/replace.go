package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"example.com/bootstrap/e2e/lab"
)

const replaceRow = "Replace a dead master"

// replaceMaster wipes a master, and times its return under the same name and address.
func (b *bench) replaceMaster(ctx context.Context, c *built) error {
	first, h := c.lab.Host("master1"), c.lab.Host("master2")
	if err := h.Wipe(ctx); err != nil {
		return err
	}
	if err := c.side.equip(ctx, h); err != nil {
		return err
	}
	if err := awaitOtherLeaders(ctx, c.lab, h); err != nil {
		return err
	}
	machineID, err := h.ReadFile(ctx, "/etc/machine-id")
	if err != nil {
		return err
	}
	kubeconfig, err := first.ReadFile(ctx, "/etc/kubernetes/admin.conf")
	if err != nil {
		return err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return err
	}
	config.Host, config.Dial = "https://"+net.JoinHostPort(h.Address(), "6443"), c.lab.DialContext
	config.QPS, config.Timeout = -1, 5*time.Second
	api, err := core.NewForConfig(config)
	if err != nil {
		return err
	}
	work := func(ctx context.Context, t *trial) error { return c.side.replace(ctx, t, h) }
	t, err := b.clock(ctx, c.lab, work, func(ctx context.Context, t *trial) error {
		// A learner takes no write.
		if err := t.step("goal", "three voters", func() error { return membersWrite(ctx, c.lab, c.side, c.lab.Hosts(lab.Master)) }); err != nil {
			return err
		}
		if err := t.step("goal", "API server ready", func() error {
			return until(ctx, "the new API server", pollEvery, func() error { return api.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() })
		}); err != nil {
			return err
		}
		return t.step("goal", "Node Ready", func() error {
			return until(ctx, "the new Node", pollEvery, func() error { return readyAs(ctx, api, h.Name, strings.TrimSpace(string(machineID))) })
		})
	})
	return b.record(replaceRow, c.side.name(), t, err)
}

// awaitOtherLeaders waits until the dead master leads neither the controller managers nor the schedulers.
// That takes seconds, so it is over before an operator has a new host.
func awaitOtherLeaders(ctx context.Context, l *lab.Lab, dead *lab.Host) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return until(ctx, "new leaders", time.Second, func() error {
		holders, err := l.Host("master1").Run(ctx, lab.KubectlArgs("--namespace", "kube-system", "get", "lease", "kube-controller-manager", "kube-scheduler",
			"--output", "jsonpath={.items[*].spec.holderIdentity}")...)
		if err == nil && strings.Contains(holders, dead.Name+"_") {
			err = fmt.Errorf("the leases are held by %s", holders)
		}
		return err
	})
}

// readyAs goes by the machine ID, because the dead master's Node stays Ready for most of a minute.
func readyAs(ctx context.Context, api core.CoreV1Interface, name, machineID string) error {
	node, err := api.Nodes().Get(ctx, name, metav1.GetOptions{})
	switch {
	case err != nil:
		return err
	case node.Status.NodeInfo.MachineID != machineID:
		return errors.New("the Node is still the dead master's")
	case !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}):
		return errors.New("it is not Ready")
	}
	return nil
}

// replace runs the command that built the master.
func (p *product) replace(ctx context.Context, t *trial, h *lab.Host) error {
	return p.workers(ctx, t, h)
}

// replace imports the images on the new host while the first master prepares the cluster for it.
func (m *manual) replace(ctx context.Context, t *trial, h *lab.Host) error {
	var certificates string
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return m.onAll(running, t, []*lab.Host{h}, "", "import") })
	group.Go(func() (err error) {
		certificates, err = m.call(running, t, t.lab.Host("master1"), "", "readmit", h.Name, h.Address())
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if _, err := m.call(ctx, t, h, certificates, "rejoin"); err != nil {
		return err
	}
	return m.onAll(ctx, t, []*lab.Host{h}, "", "join", m.caHash)
}
