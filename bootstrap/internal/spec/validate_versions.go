package spec

import (
	"fmt"

	"example.com/bootstrap/images"
)

// tableVersion reads a version of package images, whose tests see to it that each is one.
func tableVersion(text string) Version {
	v, _ := ParseVersion(text)
	return v
}

func oldestKubernetes() Version {
	v := tableVersion(images.Minors()[0].Tested)
	return Version{v.Major, v.Minor, 0}
}

// Supported reports whether v is a Kubernetes that is recent enough to install or take over.
func (v Version) Supported() bool { return v.Compare(oldestKubernetes()) >= 0 }

// untested reports whether v is of a later minor release of Kubernetes than any that is tested.
func (v Version) untested() bool {
	_, known := images.MinorOf(v.String())
	return v.Supported() && !known
}

func (r *report) checkVersions(c *Cluster) {
	k, e, defaults := c.Kubernetes.Version, c.Etcd.Version, DefaultVersions()
	supported := fmt.Sprintf("%s to %s are supported; the default is %s", oldestKubernetes().Release(), defaults.Kubernetes.Release(), defaults.Kubernetes)
	switch {
	case !k.Supported():
		r.fail("kubernetes.version", supported, "Kubernetes %s is too old to install", k)
		// No kubeadm that could install this exists, so etcd is held to the most lenient one.
		k = oldestKubernetes()
	case k.Major > 1:
		r.fail("kubernetes.version", supported, "%s is not a Kubernetes release that bootstrap knows", k)
	case k.untested():
		r.warn("kubernetes.version", supported, "Kubernetes %s is untested", k)
	}
	if c.Etcd.External != nil {
		return
	}
	hint := fmt.Sprintf("the default is %s", defaults.Etcd)
	row, _ := images.MinorOf(k.String())
	switch least := tableVersion(row.OldestEtcd); {
	case e.Compare(least) < 0:
		r.fail("etcd.version", hint, "etcd %s is too old to install: kubeadm %s needs %s or later", e, k, least)
	case e.Major > 3:
		r.fail("etcd.version", hint, "%s is not an etcd release that kubeadm %s knows", e, k)
	case e.Minor > defaults.Etcd.Minor:
		r.warn("etcd.version", hint, "etcd %s is untested", e)
	}
}
