package overlay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/network/netpolicy"
	"example.com/bootstrap/bootstrap/internal/network/nft"
)

// Run sets this node's network up and keeps it so until ctx ends, and then returns nil. Devices,
// routes and rules stay behind, so pods keep their network while it restarts.
func Run(ctx context.Context, opts Options) error {
	subnets, addresses, err := opts.parse()
	if err != nil {
		return err
	}
	isolation, err := parseIsolation(opts.Isolation)
	if err != nil {
		return err
	}
	log := opts.Log
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	client, name, err := connect()
	if err != nil {
		return fault.WithHint(err, "this command runs only in a pod of the DaemonSet bootstrap-net")
	}
	interfaces, err := hostInterfaces()
	if err != nil {
		return err
	}
	up, err := chooseUplink(interfaces, addresses, subnets)
	if err != nil {
		return err
	}

	source := func(which fields.Selector) cache.ListerWatcher {
		return cache.NewListWatchFromClient(client.RESTClient(), "nodes", metav1.NamespaceAll, which)
	}
	nodes, err := watchNodes(source(fields.Everything()), familiesOf(subnets))
	if err != nil {
		return err
	}

	group, running := errgroup.WithContext(ctx)
	go nodes.RunWithContext(running)
	enforce := isolation != nil
	if enforce {
		fence := raiseFence(subnets, *isolation)
		group.Go(func() error { return fence.keep(running, nodes, up, log) })
	} else if err := removeFence(); err != nil {
		log.Warn("rules from before may still close pods to the outside", "error", err)
	}
	// Later starts leave the kernel's table of connections alone: on a busy node it is costly to list.
	if service := net.ParseIP(os.Getenv(apiServiceVar)); service != nil && justBooted() {
		group.Go(func() error {
			freeEarlyDials(running, service, log)
			return nil
		})
	}
	assigned := make(chan *corev1.Node, 1)
	group.Go(func() error {
		return followNode(running, source(fields.OneTermEqualSelector(metav1.ObjectNameField, name)), func(node *corev1.Node) { assigned <- node })
	})
	group.Go(func() error {
		node, own, err := wirePods(running, subnets, up, enforce, assigned, log)
		if err != nil {
			return err
		}
		group.Go(func() error {
			if enforce {
				return enforcePolicies(running, subnets, own, log)
			}
			return nft.Remove(netpolicy.TableName)
		})
		group.Go(func() error {
			keepRules(running, subnets, log)
			return nil
		})
		return route(running, &leases{families: familiesOf(subnets), own: node, nodes: nodes, patchStatus: client.Nodes().PatchStatus}, subnets, up, log)
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// connect returns a client, and the name of this pod's node.
func connect() (*corev1client.CoreV1Client, string, error) {
	name := os.Getenv("NODE_NAME")
	if name == "" {
		return nil, "", errors.New("NODE_NAME is not set")
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, "", err
	}
	config.ContentType = runtime.ContentTypeProtobuf
	client, err := corev1client.NewForConfig(config)
	return client, name, err
}

// wirePods lets pods start. It comes after the rules, since a connection that opens before them is never masqueraded.
// It returns the Node and its subnets.
func wirePods(ctx context.Context, subnets []netip.Prefix, up uplink, enforce bool, assigned <-chan *corev1.Node, log *slog.Logger) (*corev1.Node, []netip.Prefix, error) {
	var setup errgroup.Group
	setup.Go(func() error { return installPlugins(imagePluginDir, podPluginDir) })
	setup.Go(func() error {
		_, err := syncRules(ctx, subnets)
		return fault.WithHint(err, "the host needs a working iptables, or none at all and a kernel with nftables")
	})
	if err := setup.Wait(); err != nil {
		return nil, nil, err
	}
	log.Info("waiting for the controller manager to give this node its subnets")
	var node *corev1.Node
	select {
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	case node = <-assigned:
	}
	own, err := nodeSubnets(node, subnets)
	if err != nil {
		return nil, nil, err
	}
	if err := writeConflist(podConfDir, own, up.podMTU(), enforce); err != nil {
		return nil, nil, err
	}
	log.Info("pods can start", "subnets", fmt.Sprint(own), "mtu", up.podMTU())
	if other := shadowedBy(podConfDir); other != "" {
		log.Warn("the runtime prefers another CNI configuration; remove it", "file", filepath.Join(hostConfDir, other))
	}
	return node, own, nil
}

func route(ctx context.Context, manager *leases, subnets []netip.Prefix, up uplink, log *slog.Logger) error {
	network, err := startFlannel(ctx, manager, subnets, up, log)
	if err != nil {
		return err
	}
	log.Info("routing to the other nodes", "interface", up.Name)
	// Flannel's loop can block on its way out, so its end is not awaited.
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		network.Run(ctx)
	}()
	ticker := time.NewTicker(ruleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-stopped:
			return errors.New("flannel stopped")
		case <-ticker.C:
			if err := up.checkTunnels(); err != nil {
				return err
			}
		}
	}
}
