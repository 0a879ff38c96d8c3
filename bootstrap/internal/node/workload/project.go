package workload

import (
	"fmt"
	"path"

	"example.com/bootstrap/bootstrap/internal/driver/artifact"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/manifests"
)

// ProxyUser is the user and group id of the proxy. Only root can be given the right to listen on a low
// port, which an endpoint's name in /etc/hosts may need.
func ProxyUser(self state.Self) int {
	if _, port := self.Cluster.Endpoint(); self.Host.KeepsName && port < 1024 {
		return 0
	}
	return 65532
}

func bind(hostPath string, readOnly bool) manifests.Bind {
	return manifests.Bind{Type: "bind", Source: hostPath, Target: hostPath, ReadOnly: readOnly}
}

// Compose returns the Compose file of a host.
func Compose(self state.Self) ([]byte, error) { return manifests.Compose(Services(self)) }

// Services returns the services in that file.
func Services(self state.Self) map[string]manifests.Service {
	c := self.Cluster
	// SELinux would keep a confined container from the host's folders.
	confined := []string{"no-new-privileges:true", "label:disable"}
	services := map[string]manifests.Service{}
	if _, ok := self.Member(); ok && c.Etcd.Run == spec.RunContainer {
		services[Etcd] = manifests.Service{
			Image:       artifact.EtcdImage(c),
			Entrypoint:  []string{state.Binary, "etcd-start", "--", "/usr/local/bin/etcd"},
			Command:     etcdFlags(self),
			NetworkMode: "host", User: "0:0", SecurityOpt: confined, Restart: "always", StopGracePeriod: "30s", OOMScoreAdj: oomScore,
			Volumes: []manifests.Bind{bind(state.Binary, true), bind(state.EtcdPKIDir, true), bind(c.Etcd.DataDir, false)},
		}
	}
	if self.Host.Role != spec.Worker {
		services[Agent] = manifests.Service{
			Image: c.Image, Command: []string{"agent"}, NetworkMode: "host", PID: "host", Privileged: true, Restart: "always", OOMScoreAdj: oomScore,
		}
	}
	if self.Host.Role != spec.EtcdRole {
		user := ProxyUser(self)
		var capabilities []string
		if user == 0 {
			capabilities = []string{"NET_BIND_SERVICE"}
		}
		services[Proxy] = manifests.Service{
			Image: c.Image, Command: []string{"proxy", "--config", state.ProxyConfig, "--state", state.ProxyState},
			NetworkMode: "host", User: fmt.Sprintf("%d:%d", user, user), ReadOnly: true, CapDrop: []string{"ALL"}, CapAdd: capabilities,
			SecurityOpt: confined, Restart: "always", OOMScoreAdj: oomScore,
			// Package early looks for the installed binary. The proxy also starts without it, so its folder is mounted.
			Volumes: []manifests.Bind{bind(state.ProxyDir, true), bind(path.Dir(state.ProxyState), false), bind(state.BinDir, true)},
		}
		services[Kubeadm] = manifests.Service{
			Image: c.Image, Profiles: []string{"one-shot"}, Entrypoint: []string{"/bootstrap", "host-exec", "--", state.BinDir + "/kubeadm"},
			NetworkMode: "host", PID: "host", Privileged: true,
		}
	}
	return services
}
