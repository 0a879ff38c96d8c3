package overlay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"time"

	"k8s.io/client-go/tools/cache"

	"example.com/bootstrap/bootstrap/internal/network/nft"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// fenceInterval is how soon flushed tables come back.
const fenceInterval = time.Second

// fence keeps fenceTable and tunnelTable in the kernel. They outlive the process.
type fence struct {
	pods, tunnel nft.Keeper
}

// raiseFence writes the table that needs no API, so that it can come before the rules that let pods out.
func raiseFence(pods []netip.Prefix, i spec.Isolation) *fence {
	f := new(fence)
	// A kernel that refuses it still gets its network. keep tries again and logs why, and `status` reports it.
	_ = f.pods.Apply(fenceTable(pods, i))
	return f
}

// unfenced reports whether this pod was told to close its node, and has not.
func unfenced() bool { return os.Getenv(spec.IsolationVariable) != "" && !nft.Exists(fenceTableName) }

func removeFence() error { return errors.Join(nft.Remove(fenceTableName), nft.Remove(tunnelTableName)) }

// keep follows the nodes' addresses, and restores what is flushed, until ctx ends. Until it has listed the nodes,
// the tunnel's table stays as the last process left it.
func (f *fence) keep(ctx context.Context, nodes cache.SharedInformer, up uplink, log *slog.Logger) error {
	changed := make(chan struct{}, 1)
	if err := onNodes(nodes, func(was, is *nodeFacts) {
		if !slices.Equal(was.addresses, is.addresses) {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	}); err != nil {
		return err
	}
	ticker := time.NewTicker(fenceInterval)
	defer ticker.Stop()
	for stale, failure := false, ""; ; {
		var (
			restored bool
			err      error
		)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
			stale = true
		case <-ticker.C:
			pods, errPods := f.pods.Restore()
			tunnel, errTunnel := f.tunnel.Restore()
			restored, err = pods || tunnel, errors.Join(errPods, errTunnel)
		}
		if stale && nodes.HasSynced() {
			addresses := slices.DeleteFunc([]netip.Addr{up.v4, up.v6}, func(a netip.Addr) bool { return !a.IsValid() })
			addresses = append(addresses, allAddresses(nodes)...)
			// Restore tries a failed write again.
			stale, err = false, errors.Join(err, f.tunnel.Apply(tunnelTable(addresses)))
		}
		if err != nil && err.Error() != failure {
			log.Error("pods may be open to the outside, or cut off from a new node", "error", err)
		} else if err == nil && restored {
			log.Info("restored the rules that close pods to the outside")
		}
		failure = fmt.Sprint(err)
	}
}
