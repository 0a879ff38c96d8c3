//go:build e2e && full

package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"example.com/bootstrap/e2e/lab"
	"example.com/bootstrap/images"
)

const nextImage = "bootstrap:next"

// nextRelease returns an archive of nextImage, which is this build with other bytes, and its program's digest.
func (s *scenario) nextRelease() (archive, digest string) {
	s.Helper()
	product, err := s.lab.Product(s.ctx)
	s.ok(err)
	program, err := os.ReadFile(product.Linux)
	s.ok(err)
	dir := s.TempDir()
	program = append(program, "the next release"...)
	s.ok(os.WriteFile(filepath.Join(dir, "bootstrap"), program, 0o755))
	layer, errLayer := images.Layer([]images.File{{Path: "bootstrap", Source: filepath.Join(dir, "bootstrap"), Mode: 0o755}})
	base, errBase := tarball.ImageFromPath(product.Archive, nil)
	s.ok(errors.Join(errLayer, errBase))
	image, err := mutate.AppendLayers(base, layer)
	s.ok(err)
	f, err := os.Create(filepath.Join(dir, "image.tar"))
	s.ok(err)
	s.ok(errors.Join(images.WriteArchive(f, map[string]v1.Image{nextImage: image}), f.Close()))
	return f.Name(), fmt.Sprintf("%x", sha256.Sum256(program))
}

// noTaskPods succeeds once the pods that ran tasks on workers are gone. They outlast the command that deletes them.
const noTaskPods = `pods=$(kubectl get pods -n kube-system -l bootstrap/task-node -o name) && test -z "$pods"`

const guardedDeployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: guarded}
spec:
  selector: {matchLabels: {app: guarded}}
  template:
    metadata: {labels: {app: guarded}}
    spec:
      terminationGracePeriodSeconds: 0
      containers: [{name: main, image: %s, imagePullPolicy: Never, command: [sleep, "86400"]}]
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guarded}, spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}}
`

// TestUpgrade takes etcd, Kubernetes and the bootstrap image up at once, from a bundle that one master is given.
func TestUpgrade(t *testing.T) {
	s := prepared(t, lab.Topology{Hosts: append(lab.Hosts("master1"), onContainerd("master2", "master3", "worker1")...), Kubernetes: "1.33.4", Etcd: "3.5.37"})
	one, two, worker, c := s.host("master1"), s.host("master2"), s.host("worker1"), s.lab.Cluster()
	c.Kubernetes.Version, c.Etcd.Version = "1.34.3", "3.6.17"
	file := append([]byte("image: "+nextImage+"\n"), c.File()...)
	archive, digest := s.nextRelease()
	bundle, err := s.lab.Bundle(s.ctx, file, archive)
	s.ok(err)
	s.converge(s.lab.Hosts()...)
	load := s.startTraffic(two)
	load.maxStall = upgradeStall
	_, err = s.lab.KubectlInput(s.ctx, fmt.Sprintf(guardedDeployment, lab.TestImage), "apply", "--validate=false", "-f", "-")
	s.ok(err)

	s.check("GatesComeFirst", func(s *scenario) {
		far := c
		far.Kubernetes.Version, far.Etcd.Version = "1.35.0", "3.7.4"
		s.refused(s.apply(two, far.File()), 1, "etcd goes up one minor release at a time", "Kubernetes goes up one minor release at a time", "nothing was changed")
		s.refused(s.apply(two, file), 2, "etcd is upgraded to 3.6.17", "can't be rolled back", "this upgrade has no trial")
		s.refused(s.apply(two, file, "--yes"), 1, "the cluster is unchanged")
	})
	s.step("DriverKilledHalfWay", func(s *scenario) {
		var p *lab.Process
		s.measure(load, "upgrade: staging, etcd 3.5 to 3.6, the first master", true, func() {
			p = s.apply(one, file, "--bundle", bundle, "--yes")
			s.await(p, "published generation")
			s.await(p, "draining node")
		})
		s.ok(one.PowerOff(s.ctx))
		s.contains(p.Progress(), "master2: fetching the bundle", "moved the leadership", "draining node")
		s.refused(s.apply(two, file), 1, "master1 at "+one.Address()+": its agent does not answer")
		s.fails(two, "bootstrap status", "`apply`", "has not ended")
		s.ok(one.PowerOn(s.ctx))
		s.eventually("master1 to be back", func() error {
			_, err := two.Sh(s.ctx, "bootstrap apply --dry-run -f "+nextFile+"; kubectl --server https://"+one.Address()+":6443 get --raw /readyz")
			return err
		})
	})
	s.step("AnotherMasterFinishes", func(s *scenario) {
		s.measure(load, "upgrade: the other masters and a worker", true, func() {
			p := s.launch(two, "apply", "--resume")
			for _, progress := range []string{"upload: done", "disruption budget"} {
				s.await(p, progress)
			}
			s.contains(s.kubectl("get", "node", "worker1"), "SchedulingDisabled", "v1.33.4")
			s.kubectl("delete", "pdb", "guarded")
			s.refused(p, 0, "to finish an earlier run")
		})
	})
	s.keptAll(load)
	s.check("EverythingRunsTheNewVersions", func(s *scenario) {
		for _, node := range s.healthy(one, 3, 4).Nodes {
			if node.Version != "v1.34.3" {
				s.Errorf("%+v", node)
			}
		}
		if versions := s.sh(one, `eval "$(bootstrap etcdctl-env)"; etcdctl endpoint status -w json`); strings.Count(versions, `"version":"3.6.17"`) != 3 {
			s.Errorf("etcd: %s", versions)
		}
		running := s.kubectl("get", "pods", "-n", "kube-system", "-o", "jsonpath={..spec.containers[*].image}") + s.kubectl("get", "nodes") +
			s.kubectl("get", "cm", "-n", "kube-system", "kubeadm-config", "-o", "yaml") + s.kubectl("get", "secrets", "-n", "kube-system")
		s.contains(running, "kube-proxy:v1.34.3", "coredns:v1.12.1", nextImage, "kubernetesVersion: v1.34.3")
		for _, old := range []string{"v1.33.4", "bootstrap:latest", "SchedulingDisabled", "bootstrap-host-"} {
			if strings.Contains(running, old) {
				s.Errorf("%s is left in:\n%s", old, running)
			}
		}
		s.eventuallySh(one, noTaskPods)
		for _, h := range s.lab.Hosts() {
			sums := s.sh(h, `sha256sum /usr/local/bin/bootstrap $(pgrep -f '^/bootstrap (agent|proxy)' | sed 's|.*|/proc/&/exe|')`)
			if n := strings.Count(sums, digest); n < 2 || n != strings.Count(sums, "\n")+1 {
				s.Errorf("%s does not run the next release:\n%s", h.Name, sums)
			}
		}
		s.crossHosts("worker1", "master2")
	})
	s.check("NothingIsLeftToDo", func(s *scenario) {
		s.contains(s.sh(one, "bootstrap apply"), "Nothing to change")
		for _, h := range []*lab.Host{two, worker} {
			s.contains(s.sh(h, "bootstrap "+string(h.Role())), "Nothing to change")
		}
		s.contains(s.sh(two, "bootstrap certs check"), "system:node:worker1", "Every certificate is valid")
	})
}
