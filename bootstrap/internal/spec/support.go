package spec

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/images"
)

// ended reports whether a last day of support, as YYYY-MM-DD, is over. An unknown day never is.
func ended(day string, now time.Time) bool {
	return day != "" && now.UTC().Format(time.DateOnly) > day
}

// KubernetesWarnings says whether the cluster's Kubernetes is past its end of life.
func (c *Cluster) KubernetesWarnings(now time.Time) []Problem {
	v := c.Kubernetes.Version
	row, known := images.MinorOf(v.String())
	if c.Etcd.Only || !known || !ended(row.EndOfLife, now) {
		return nil
	}
	next := Version{v.Major, v.Minor + 1, 0}
	hint := "get a newer release of bootstrap, and upgrade to " + next.Release()
	if row, known := images.MinorOf(next.String()); known {
		hint = fmt.Sprintf("upgrade one minor release at a time with `bootstrap apply`, next to %s; a new cluster can start at %s", row.Tested, images.DefaultKubernetes())
	}
	return []Problem{{
		Field: "kubernetes.version", Hint: hint,
		Message: fmt.Sprintf("Kubernetes %s reached its end of life on %s, and gets no more security fixes", v.Release(), row.EndOfLife),
	}}
}

// ContainerdWarnings says whether a containerd is past its end of life, and whether its project supports
// it with the cluster's Kubernetes. version may have a distribution's suffix; other text gets no warning.
func (c *Cluster) ContainerdWarnings(version string, now time.Time) (warnings []Problem) {
	var v Version
	if _, err := fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d.%d", &v.Major, &v.Minor, &v.Patch); err != nil {
		return nil
	}
	warn := func(format string, args ...any) {
		warnings = append(warnings, Problem{
			Message: fmt.Sprintf(format, args...),
			Hint:    "upgrade containerd, one node at a time; this release of bootstrap is tested with " + images.DefaultContainerd,
		})
	}
	if day := images.ContainerdEndOfLife(v.Release()); ended(day, now) {
		warn("containerd %s reached its end of life on %s", v.Release(), day)
	}
	row, _ := images.MinorOf(c.Kubernetes.Version.String())
	// Upstream does not add a later containerd to the list of an earlier Kubernetes, but fixes its bugs there.
	listed := slices.ContainsFunc(row.Containerd, func(text string) bool {
		oldest := tableVersion(text)
		return v.Compare(oldest) >= 0 && (v.Release() == oldest.Release() || text == row.Containerd[len(row.Containerd)-1])
	})
	if !listed && !c.Etcd.Only {
		warn("containerd %s is not supported upstream with Kubernetes %s (supported: %s+)", v, c.Kubernetes.Version.Release(), strings.Join(row.Containerd, "+, "))
	}
	return warnings
}
