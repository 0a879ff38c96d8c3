package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/bootstrap/bootstrap/internal/driver/engine"
	"example.com/bootstrap/bootstrap/internal/driver/host/cri"
)

// Containers lists the kubelet's containers, newest first.
func (h *Host) Containers(ctx context.Context) ([]cri.Container, error) {
	return h.cri().Containers(ctx)
}

// FailedPodLogs describes the latest crash among the pods whose names begin so, with the container's
// last lines. It returns "" if there was none, or containerd does not say. It works on an ended ctx,
// since the end of a wait is when it is wanted. A container that was stopped before since has not
// crashed: a restore or a reboot leaves those.
func (h *Host) FailedPodLogs(ctx context.Context, podNamePrefix string, since time.Time, lines int) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	containers, _ := h.Containers(ctx)
	for _, c := range containers {
		if !c.Exited || !strings.HasPrefix(c.Pod, podNamePrefix) {
			continue
		}
		exit, err := h.cri().Exit(ctx, c.ID)
		if err != nil || exit.Code == 0 || exit.Stopped && exit.At.Before(since) {
			continue
		}
		log, _ := engine.LastLines(lines, engine.CRILog, h.path(exit.LogPath))
		detail := strings.TrimSpace(exit.Message + "\n" + log)
		return Redact(strings.TrimSpace(fmt.Sprintf("%s in pod %s exited with status %d\n%s", c.Name, c.Pod, exit.Code, detail)))
	}
	return ""
}

// KillSystemContainers stops the containers of these names in kube-system. Stop the kubelet first. A host
// where containerd or its CRI is off has none.
func (h *Host) KillSystemContainers(ctx context.Context, names []string) error {
	if !h.containerdListens() {
		return nil
	}
	containers, err := h.Containers(ctx)
	if errors.Is(err, cri.ErrOff) {
		return nil
	}
	var kills errgroup.Group
	for _, c := range containers {
		if !c.Exited && c.Namespace == "kube-system" && slices.Contains(names, c.Name) {
			kills.Go(func() error { return h.cri().Kill(ctx, c.ID) })
		}
	}
	return errors.Join(err, kills.Wait())
}

// RemovePods stops and removes every pod. Stop the kubelet first, or it starts them again. A host
// where containerd or its CRI is off has none to remove.
func (h *Host) RemovePods(ctx context.Context) error {
	if !h.containerdListens() {
		return nil
	}
	if err := h.cri().RemovePods(ctx); !errors.Is(err, cri.ErrOff) {
		return err
	}
	return nil
}
