package rollout

import (
	"errors"
	"testing"

	"example.com/bootstrap/bootstrap/internal/cluster/change"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/spec"
)

func TestOnlyASilentLeaverCountsAsDead(t *testing.T) {
	off := errors.New("no route to host")
	master := peers.Peer{Role: spec.Master, Host: spec.Host{ID: 3, Address: "192.0.2.3"}}
	successor := peers.Peer{Role: spec.Master, Host: spec.Host{ID: 3, Address: "192.0.2.4"}}
	etcdHost := peers.Peer{Role: spec.EtcdRole, Host: spec.Host{ID: 1, Address: "192.0.2.5"}}
	for name, c := range map[string]struct {
		host change.Host
		dead bool
	}{
		"a master that is off":          {change.Host{Peer: master, IsMember: true, Agent: off, Etcd: off, Server: off}, true},
		"one without a member":          {change.Host{Peer: master, Agent: off, Server: off}, true},
		"an etcd host that is off":      {change.Host{Peer: etcdHost, IsMember: true, Agent: off, Etcd: off}, true},
		"its agent answers":             {change.Host{Peer: master, IsMember: true, Etcd: off, Server: off}, false},
		"its member answers":            {change.Host{Peer: master, IsMember: true, Agent: off, Server: off}, false},
		"its API server answers":        {change.Host{Peer: master, IsMember: true, Agent: off, Etcd: off}, false},
		"a successor that is not there": {change.Host{Peer: successor, IsMember: true, Agent: off, Etcd: off, Server: off}, false},
	} {
		if dead := deadLeavers([]change.Host{c.host}, []change.Leaver{{Peer: master}, {Peer: etcdHost}}); (len(dead) == 1) != c.dead {
			t.Errorf("%s: got %v", name, dead)
		}
	}
}
