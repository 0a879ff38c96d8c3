package health

import (
	"context"
	"errors"

	"example.com/bootstrap/bootstrap/internal/kube"
	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/role"
)

// judgeSystemPods asks the first API server that is ready about the control plane's pods and CoreDNS.
func (s *Status) judgeSystemPods(ctx context.Context, servers []peers.Answer[*kube.Client]) {
	for _, server := range servers {
		if server.Err != nil {
			continue
		}
		crashes, err := server.Reply.ControlPlaneCrashes(ctx)
		if err != nil {
			s.problem("", "list the control plane's pods: %v", err)
		}
		for _, crash := range crashes {
			s.problem("see kubectl -n kube-system logs --previous "+crash.Pod, "pod %s keeps restarting: %s", crash.Pod, crash.Reason)
		}
		s.judgeDNS(server.Reply.DNSWorks(ctx))
		return
	}
}

func (s *Status) judgeDNS(err error) {
	if errors.Is(err, kube.ErrNoNodeForDNS) {
		s.warn(role.NoDNSNodeHint, "%v", err)
	} else if err != nil {
		s.problem(role.DNSHint, "the cluster's DNS does not work: %v", err)
	}
}
