//go:build e2e && full

package e2e

import (
	"strings"
	"testing"

	"example.com/bootstrap/e2e/lab"
)

// TestBundleCommands tries bundles and plain archives against a real Docker and containerd.
func TestBundleCommands(t *testing.T) {
	s := prepared(t, lab.Topology{Hosts: lab.Hosts("master1")})
	h := s.host("master1")
	const images = "ctr -n k8s.io images ls -q"
	s.sh(h, `cd /root; tar -xf "$1" bin/bootstrap`, s.bundle)

	s.check("BadBundlesChangeNothing", func(s *scenario) {
		s.sh(h, `cd /root; cp "$1" corrupt.tar; head -c 50M "$1" >short.tar
block=$(tar -tvRf "$1" | sort -k5 -n | tail -1 | tr -d : | cut -d' ' -f2)
echo damage | dd of=corrupt.tar bs=512 seek=$((block + 100)) conv=notrunc status=none
sed 's/version: 1\.[0-9.]*/version: 1.33.4/' /etc/bootstrap/cluster.yaml >/etc/bootstrap/older.yaml`, s.bundle)
		for _, command := range []string{"bundle verify", "bundle load", "master --bundle"} {
			s.fails(h, "/root/bin/bootstrap "+command+" /root/corrupt.tar", "/root/corrupt.tar", "corrupt:", "hint:")
			s.fails(h, "/root/bin/bootstrap "+command+" /root/short.tar", "/root/short.tar", "hint:")
		}
		s.refused(s.start(h, "-f", "/etc/bootstrap/older.yaml"), 1, "is for Kubernetes "+s.lab.Topology().Kubernetes+", and the cluster is at 1.33.4")
		s.refused(s.launch(h, "bundle", "load", s.bundle, "--dry-run"), 0, "would load", "kube-apiserver")
		if left := s.sh(h, images+"; find /var/lib/bootstrap /usr/local/bin -type f ! -name lock"); left != "" {
			s.Fatalf("the host has got:\n%s", left)
		}
	})
	s.step("LoadImportsAndPinsOneRolesImages", func(s *scenario) {
		s.refused(s.launch(h, "bundle", "load", s.bundle, "--role", "worker"), 0, "loaded", "kube-proxy")
		held := s.sh(h, images+` 'labels."io.cri-containerd.pinned"==pinned'`)
		s.contains(held, "/pause:", "/kube-proxy:", "/coredns:", "/bootstrap:", lab.TestImage)
		if strings.Contains(s.sh(h, images), "kube-apiserver") {
			s.Fatal("a master's image was imported")
		}
		s.sh(h, `cmp "$1" /var/lib/bootstrap/bundle.tar`, s.bundle)
	})
	s.check("SavedArchivesAndBothEngines", func(s *scenario) {
		s.sh(h, `cd /root; mkdir -p rootfs/bin; cp /usr/bin/busybox rootfs/bin; tar -C rootfs -c . | docker import - lab.test/saved:1
docker save lab.test/saved:1 | gzip -1 >saved.tgz; bin/bootstrap bundle load /root/saved.tgz`)
		s.contains(s.sh(h, "ctr -n k8s.io run --rm lab.test/saved:1 saved /bin/busybox echo it runs"), "it runs")
		s.sh(h, `cmp "$1" /var/lib/bootstrap/bundle.tar`, s.bundle)

		s.sh(h, `cd /root; sed 's|- lab.test/busybox:1|- lab.test/saved:1|' /etc/bootstrap/cluster.yaml >saved.yaml`)
		const create = `cd /root; bin/bootstrap bundle create -f saved.yaml --offline --from "$1" --from-engine --out engine.tar 2>&1
bin/bootstrap bundle verify engine.tar -f saved.yaml`
		s.contains(s.sh(h, create, s.bundle), "lab.test/saved:1: from the local engine", "verified")
		s.sh(h, "systemctl stop docker.socket docker")
		s.contains(s.sh(h, create, s.bundle), "lab.test/saved:1: from the local engine", "verified")
	})
}
