package agent

import (
	"context"
	"slices"
	"sync"
	"time"

	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/roster"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// proxyDesk keeps the questions of many proxies cheap.
type proxyDesk struct {
	mu sync.Mutex
	// booked is the time at which the last caller is to ask again.
	booked time.Time
	// digest is that of the CAs in secrets.
	secrets, digest string
}

// pause books the caller's next question, so that about five come in a second, however many nodes there are.
func (p *proxyDesk) pause(now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	pause := min(max(p.booked.Sub(now), 0)+time.Second/5, roster.LongestPause)
	p.booked = now.Add(pause)
	return pause
}

func (p *proxyDesk) cas(self state.Self) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.digest == "" || p.secrets != self.Config.Secrets {
		p.secrets, p.digest = self.Config.Secrets, self.Trust().CAs()
	}
	return p.digest
}

// masters answers a node's proxy.
func (d *Daemon) masters(context.Context, rpc.Caller, struct{}) (roster.Answer, error) {
	self, err := d.files.self()
	if err != nil {
		return roster.Answer{}, err
	}
	// The follower reports a record that can't be read. The rest of the answer is true without it.
	following, _ := d.root.Following()
	answer := mastersAnswer(self, following)
	answer.CAs, answer.Rotating = d.proxies.cas(self), self.Secrets.Phase() != pki.NotRotating
	answer.Pause = d.proxies.pause(time.Now())
	answer.Endpoint = kubeadm.Endpoint(self.Cluster)
	return answer, nil
}

// mastersAnswer tells of a restore from the moment that the host is committed to it, so that proxies stop
// sending writes that would be lost.
func mastersAnswer(self state.Self, following *state.Incarnation) roster.Answer {
	newest := self.Host.Incarnation
	answer := roster.Answer{Roster: hostfiles.Roster(self), Serves: newest.Name()}
	if following != nil && following.ID != newest.Name() {
		// The restored cluster may have another list of masters, under a lower generation.
		newest, answer.Roster = following, roster.Roster{Incarnation: following.ID, Lineage: following.Lineage}
	}
	answer.Roster.Version = roster.Version
	if newest == nil || newest.Restore == nil || state.MemberRole(self.Cluster) != spec.Master {
		return answer
	}
	for _, m := range self.Cluster.Masters {
		if !slices.ContainsFunc(newest.Founders, func(f state.Founder) bool { return f.ID == m.ID }) {
			answer.LeftOut = append(answer.LeftOut, m.HostPort(spec.APIServerPort))
		}
	}
	return answer
}
