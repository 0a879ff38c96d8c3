package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	api "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// PodCgroup returns the cgroup of the newest pod with this name, or "" if there is none.
func (c Client) PodCgroup(ctx context.Context, namespace, name string) (cgroup string, err error) {
	err = c.call(ctx, "look up pod "+name, queryLimit, func(ctx context.Context, rt api.RuntimeServiceClient) error {
		labels := map[string]string{"io.kubernetes.pod.namespace": namespace, "io.kubernetes.pod.name": name}
		list, err := rt.ListPodSandbox(ctx, &api.ListPodSandboxRequest{Filter: &api.PodSandboxFilter{LabelSelector: labels}})
		if len(list.GetItems()) == 0 {
			return err
		}
		pod := slices.MaxFunc(list.GetItems(), func(a, b *api.PodSandbox) int { return cmp.Compare(a.GetCreatedAt(), b.GetCreatedAt()) })
		status, err := rt.PodSandboxStatus(ctx, &api.PodSandboxStatusRequest{PodSandboxId: pod.GetId(), Verbose: true})
		if err != nil {
			return err
		}
		var info struct {
			Config struct {
				Linux struct {
					Parent string `json:"cgroup_parent"`
				}
			}
		}
		err = json.Unmarshal([]byte(status.GetInfo()["info"]), &info)
		cgroup = info.Config.Linux.Parent
		return err
	})
	return cgroup, err
}
