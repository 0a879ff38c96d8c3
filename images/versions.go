package images

import (
	"fmt"
	"strings"
)

// The versions that a new cluster and a new bundle get, beside DefaultKubernetes.
const (
	DefaultEtcd       = "3.6.17"
	DefaultContainerd = "2.3.8"
	// DefaultRunc is the runc that DefaultContainerd is tested with upstream.
	DefaultRunc = "1.5.3"
)

// Minor is what bootstrap knows of one minor release of Kubernetes.
type Minor struct {
	// Tested is the patch release that the tests run.
	Tested string
	Kubeadm
	// EndOfLife is the last day of upstream's support, as YYYY-MM-DD. A day to come is upstream's plan.
	EndOfLife string
	// Containerd has the oldest patch of each containerd release that its project recommends for this minor.
	Containerd []string
	// Early lists the first patch releases that had other constants, oldest first.
	Early []Early
}

// Kubeadm holds the constants that a release of kubeadm has compiled in.
type Kubeadm struct {
	// CoreDNS and Pause are image tags.
	CoreDNS, Pause string
	// OldestEtcd is the oldest external etcd that it accepts.
	OldestEtcd string
}

// Early is what kubeadm had before one patch release.
type Early struct {
	Before int
	Kubeadm
}

// Minors returns the supported releases, oldest first and with no gap. The last is the default.
// The first is the first with kubeadm's v1beta4. docs/versions.md says where each value comes from.
func Minors() []Minor {
	return []Minor{
		{"1.31.4", Kubeadm{"v1.11.3", "3.10", "3.5.24"}, "2025-11-11", []string{"1.6.34", "1.7.20", "2.0.0"},
			[]Early{{1, Kubeadm{"v1.11.1", "3.10", "3.5.11"}}, {14, Kubeadm{"v1.11.3", "3.10", "3.5.11"}}}},
		{"1.32.3", Kubeadm{"v1.11.3", "3.10", "3.5.24"}, "2026-02-28", []string{"1.6.36", "1.7.24", "2.0.1", "2.1.0"},
			[]Early{{10, Kubeadm{"v1.11.3", "3.10", "3.5.11"}}}},
		{"1.33.4", Kubeadm{"v1.12.0", "3.10", "3.5.24"}, "2026-06-28", []string{"1.6.36", "1.7.24", "2.0.4", "2.1.0"},
			[]Early{{6, Kubeadm{"v1.12.0", "3.10", "3.5.11"}}}},
		{"1.34.3", Kubeadm{"v1.12.1", "3.10.1", "3.5.24"}, "2026-10-27", []string{"1.6.39", "1.7.28", "2.0.6", "2.1.3"},
			[]Early{{2, Kubeadm{"v1.12.1", "3.10.1", "3.5.21"}}}},
		{"1.35.12", Kubeadm{"v1.13.1", "3.10.1", "3.5.24"}, "2027-02-28", []string{"1.7.28", "2.1.5", "2.2.0"}, nil},
		{"1.36.8", Kubeadm{"v1.14.2", "3.10.2", "3.5.24"}, "2027-06-28", []string{"2.2.0", "2.3.0"}, nil},
		{"1.37.3", Kubeadm{"v1.14.6", "3.10.2", "3.5.24"}, "2027-10-28", []string{"2.3.0", "2.4.0"}, nil},
	}
}

// ContainerdEndOfLife gives the last day of upstream's support for a containerd release such as "2.3",
// or "" if it is not known. Where upstream names only a month, it is the month's last day.
func ContainerdEndOfLife(release string) string {
	return map[string]string{
		"1.6": "2025-08-23", "1.7": "2026-09-30",
		"2.0": "2027-03-31", "2.1": "2026-07-03", "2.2": "2026-11-06", "2.3": "2028-04-30", "2.4": "2027-05-16",
	}[release]
}

// DefaultKubernetes is the version of a new cluster whose file names none.
func DefaultKubernetes() string {
	all := Minors()
	return all[len(all)-1].Tested
}

// MinorOf returns the row of a Kubernetes version such as "1.37.3", with the constants of that patch
// release. For a version that has no row it returns the nearest row, and false.
func MinorOf(version string) (_ Minor, known bool) {
	all := Minors()
	minor, patch, ok := numbers(version)
	oldest, _, _ := numbers(all[0].Tested)
	switch i := minor - oldest; {
	case !ok || i >= len(all):
		return all[len(all)-1], false
	case i < 0:
		return all[0].at(0), false
	default:
		return all[i].at(patch), true
	}
}

func (m Minor) at(patch int) Minor {
	for _, early := range m.Early {
		if patch < early.Before {
			m.Kubeadm = early.Kubeadm
			break
		}
	}
	return m
}

func numbers(version string) (minor, patch int, ok bool) {
	_, err := fmt.Sscanf(strings.TrimPrefix(version, "v"), "1.%d.%d", &minor, &patch)
	return minor, patch, err == nil
}
