package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"example.com/bootstrap/bootstrap/internal/etcd"
	"example.com/bootstrap/bootstrap/internal/member"
	"example.com/bootstrap/bootstrap/internal/snapshot"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/internal/fault"
)

// askFor bounds the question that a starting member asks, and so what a silent peer adds to its start.
const askFor = time.Second

// CheckStart refuses to start a member whose cluster was restored without it. Two that return together would
// otherwise have a quorum, and take writes, until their agents are up. It asks the members that the data lists,
// and in any doubt lets etcd start.
func CheckStart(ctx context.Context, root state.Root, dataDir string) error {
	marker, errMarker := state.LoadMarker(dataDir)
	me, _, errOwner := etcd.Owner(dataDir)
	if errors.Join(errMarker, errOwner) != nil {
		return nil
	}
	members, errMembers := snapshot.ClientURLs(dataDir)
	config, errTLS := etcd.Files{CA: root.Path(state.EtcdCA), Cert: root.Path(state.EtcdMember), Key: root.Path(state.EtcdMember)}.TLS()
	if errors.Join(errMembers, errTLS) != nil {
		return nil
	}
	var endpoints []string
	for id, urls := range members {
		if id != me {
			endpoints = slices.Concat(endpoints, urls)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, askFor)
	defer cancel()
	successor, err := etcd.Any(ctx, config, endpoints, func(ctx context.Context, c *etcd.Client) (string, error) {
		// Unlike the client's own call, this one does not wait for a member that refuses connections.
		answer, err := etcdserverpb.NewKVClient(c.ActiveConnection()).Range(ctx, &etcdserverpb.RangeRequest{Key: []byte(member.RecordKey), Serializable: true})
		for _, kv := range answer.GetKvs() {
			if record, _ := state.Decode[member.Record](member.RecordKey, kv.Value); record.Incarnation.Succeeds(marker.Incarnation) {
				return record.Incarnation.ID, nil
			}
		}
		return "", errors.Join(err, errors.New("it knows of no restore"))
	})
	if err != nil {
		return nil
	}
	return fault.New(fmt.Sprintf("the cluster was restored as incarnation %s, and %s holds the data from before", successor, dataDir),
		"this host's agent moves it aside and joins again; on a host without one, run `bootstrap master` or `bootstrap etcd`")
}
