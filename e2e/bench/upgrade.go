package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/bootstrap/e2e/lab"
	"example.com/bootstrap/images"
)

const upgradeRow = "Minor upgrade of five nodes"

// upgrader is a side that can upgrade its cluster.
type upgrader interface {
	// supplyUpgrade puts in place what is there when the clock starts.
	supplyUpgrade(ctx context.Context, l *lab.Lab, next lab.Cluster) error
	upgrade(ctx context.Context, t *trial, version string, log io.Writer) error
}

// upgrades builds clusters of the minor release before the default one, and times their upgrade. etcd stays as it is.
func (b *bench) upgrades(ctx context.Context) error {
	minors, to := images.Minors(), images.DefaultKubernetes()
	return b.inTurns(b.longPairs, func(s side, _ int) error {
		u, ok := s.(upgrader)
		if !ok {
			return nil
		}
		c, _, err := b.build(ctx, s, lab.Topology{Kubernetes: minors[len(minors)-2].Tested})
		if err != nil {
			return err
		}
		// The probe's pods ignore SIGTERM, so a drain would measure their grace period.
		if err := c.probe.api.Pods(metav1.NamespaceDefault).DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{}); err != nil {
			return err
		}
		next := c.lab.Cluster()
		next.Kubernetes.Version = to
		if err := u.supplyUpgrade(ctx, c.lab, next); err != nil {
			return err
		}
		if err := c.probe.awaitRelease(ctx, release(c.lab)); err != nil {
			return err
		}
		ended := make(chan struct{})
		t, err := b.clock(ctx, c.lab, func(ctx context.Context, t *trial) error {
			defer close(ended)
			return u.upgrade(ctx, t, to, b.log)
		}, func(ctx context.Context, t *trial) error {
			<-ended
			return t.step("goal", "all at the new version", func() error { return c.probe.awaitRelease(ctx, images.Release{Kubernetes: to}) })
		})
		return b.record(upgradeRow, s.name(), t, err)
	})
}

func (p *probe) awaitRelease(ctx context.Context, r images.Release) error {
	ctx, cancel := context.WithTimeout(ctx, trialBound)
	defer cancel()
	return until(ctx, "Kubernetes "+r.Kubernetes, pollEvery, func() error { return p.runsRelease(ctx, r) })
}

// runsRelease returns nil if every node is Ready, open to pods and at this release, and so are Kubernetes' own pods.
// Like `kubectl rollout status`, it leaves out the pods that are being deleted.
func (p *probe) runsRelease(ctx context.Context, r images.Release) error {
	nodes, err := p.api.Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return err
	}
	for _, n := range nodes.Items {
		if version := n.Status.NodeInfo.KubeletVersion; version != "v"+r.Kubernetes || n.Spec.Unschedulable {
			return fmt.Errorf("node %s is cordoned, or has %s", n.Name, version)
		}
	}
	pods, err := p.api.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return err
	}
	masters := len(p.lab.Hosts(lab.Master))
	for name, want := range map[string]int{"kube-apiserver": masters, "kube-controller-manager": masters, "kube-scheduler": masters, "kube-proxy": len(nodes.Items), "coredns": 2} {
		tag := ":v" + r.Kubernetes
		if name == "coredns" {
			tag = ":" + r.CoreDNSTag()
		}
		live := slices.DeleteFunc(slices.Clone(pods.Items), func(pod corev1.Pod) bool { return pod.Spec.Containers[0].Name != name || pod.DeletionTimestamp != nil })
		if len(live) != want || slices.ContainsFunc(live, func(pod corev1.Pod) bool {
			status := pod.Status.ContainerStatuses
			return !strings.HasSuffix(pod.Spec.Containers[0].Image, tag) || len(status) == 0 || !status[0].Ready
		}) {
			return fmt.Errorf("%s does not have %d ready pods of %s and no others", name, want, tag)
		}
	}
	return p.nodesReady(ctx)
}

const (
	nextFile   = "/root/next.yaml"
	nextBundle = "/var/tmp/next.tar"
)

// supplyUpgrade gives the bundle to the first master only, so sending it to the other hosts is part of the time.
func (*product) supplyUpgrade(ctx context.Context, l *lab.Lab, next lab.Cluster) error {
	bundle, err := l.Bundle(ctx, next.File())
	if err != nil {
		return err
	}
	if _, err := l.Host("master1").Run(ctx, "cp", bundle, nextBundle); err != nil {
		return err
	}
	return l.Host("master1").WriteFile(ctx, nextFile, next.File(), 0o644)
}

func (*product) upgrade(ctx context.Context, t *trial, _ string, log io.Writer) error {
	return applyNext(ctx, t, log, "--bundle", nextBundle)
}

// applyNext applies nextFile on the first master.
func applyNext(ctx context.Context, t *trial, log io.Writer, flags ...string) error {
	lines, progress := io.Pipe()
	drawn := make(chan struct{})
	go func() {
		defer close(drawn)
		t.noteLines(lines, log)
	}()
	run, err := t.lab.Host("master1").Exec(ctx, lab.Cmd{Args: append([]string{"bootstrap", "apply", "-f", nextFile, "--yes"}, flags...), Stderr: progress})
	_ = progress.Close() // Closing a pipe never fails.
	<-drawn
	return cmp.Or(err, run.Err())
}

// noteLines puts each line of a command's progress on the timeline, from when it is printed until the next one is.
// The log gets the lines too, with their times.
func (t *trial) noteLines(r io.Reader, log io.Writer) {
	last := span{host: "apply", step: "plan", start: t.now()}
	for lines := bufio.NewReader(r); ; {
		line, err := lines.ReadString('\n')
		last.end = t.now()
		if t.note(last); err != nil {
			return
		}
		last.step, last.start = strings.TrimSpace(line), last.end
		_, _ = fmt.Fprintf(log, "apply %6.2f %s", last.start, line)
	}
}

func (*manual) supplyUpgrade(ctx context.Context, l *lab.Lab, next lab.Cluster) error {
	return shareManualFiles(ctx, l, next.File())
}

// upgrade imports the images on all hosts at once, and then takes the nodes in turn, masters first.
func (m *manual) upgrade(ctx context.Context, t *trial, version string, _ io.Writer) error {
	if err := m.onAll(ctx, t, t.lab.Hosts(), "", "upgrade_import"); err != nil {
		return err
	}
	first := t.lab.Host("master1")
	for _, h := range slices.Concat(t.lab.Hosts(lab.Master), t.lab.Hosts(lab.Worker)) {
		kubeadm := []string{"upgrade_node", string(h.Role())}
		if h.Name == first.Name {
			kubeadm = []string{"upgrade_apply", "v" + version}
		}
		for _, step := range []struct {
			on   *lab.Host
			args []string
		}{{h, kubeadm}, {first, []string{"drain", h.Name}}, {h, []string{"upgrade_kubelet"}}, {first, []string{"uncordon", h.Name}}} {
			if _, err := m.call(ctx, t, step.on, "", step.args...); err != nil {
				return err
			}
		}
	}
	return nil
}
