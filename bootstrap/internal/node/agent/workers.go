package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/cluster"
	"example.com/bootstrap/bootstrap/internal/cluster/revocation"
	"example.com/bootstrap/bootstrap/internal/driver/kube"
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/node/reset"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

const (
	// decideBound is shorter than a worker waits. A later decision would revoke what another master has given it meanwhile.
	decideBound = 25 * time.Second
	// holdBound is how long a join waits for a new cluster. A worker that asked again would cost a handshake each time.
	holdBound = 3 * time.Second
	// changeBound ends the changes of a join or a leave that hang.
	changeBound = time.Minute
)

// checkWorker refuses a request that is not whole.
func checkWorker(request peers.JoinRequest) error {
	if faults := validation.IsDNS1123Subdomain(request.Name); len(faults) > 0 {
		return fmt.Errorf("a worker needs a valid node name: %s", strings.Join(faults, "; "))
	}
	// The master may connect to them.
	usable := func(a netip.Addr) bool { return a.IsGlobalUnicast() && a.Zone() == "" && !a.Is4In6() }
	if other := request.OtherAddress; !usable(request.Address) || other.IsValid() && (!usable(other) || other.Is4() == request.Address.Is4()) {
		return fault.New("a worker needs an address that other hosts can reach, and at most one of each family", "give --address one that is neither loopback nor link-local")
	}
	if request.CSR == "" {
		return fault.New("this worker's bootstrap is older than the cluster's, and asks for a credential with which it could act as any node",
			"run the command with the cluster's release of the image, and render the workers' user data again; the token stays valid")
	}
	_, err := pki.CheckRequest([]byte(request.CSR))
	return err
}

// admitWorker returns the certificate of the worker's kubelet.
func (d *Daemon) admitWorker(ctx context.Context, self state.Self, caller rpc.Caller, request peers.JoinRequest) (string, error) {
	if err := checkWorker(request); err != nil {
		return "", rpc.Refuse(err)
	}
	ctx, cancel := context.WithTimeout(ctx, decideBound)
	defer cancel()
	api, err := d.servingAPI(ctx, self)
	for held := time.Now(); errors.Is(err, errNotSetUp) && time.Since(held) < holdBound && plan.Pause(ctx, holdBound/20); {
		api, err = d.servingAPI(ctx, self)
	}
	if err != nil {
		return "", err
	}
	store, err := cluster.Connect(ctx, self)
	if err != nil {
		return "", err
	}
	defer store.Close()
	// This master may have missed a removal, and would then sign a certificate that the others refuse.
	if err := cluster.ShareLedger(ctx, store, self.Root); err != nil {
		return "", err
	}
	a := applicant{
		self: self, api: api, store: store, now: time.Now(), request: request, from: caller.Address, revoke: spreader(self),
		vouches: func(ctx context.Context, address netip.Addr) error {
			return peers.Answers(ctx, netip.AddrPortFrom(address, peers.KubeletPort), []byte(request.CSR))
		},
	}
	cert, err := a.run(ctx)
	if rpc.Refused(err) {
		d.log.Warn("refused a join", "name", request.Name, "from", caller.Address.String(), "why", err)
	}
	return cert, err
}

var errNotSetUp = errors.New("the cluster is still being set up")

func (d *Daemon) servingAPI(ctx context.Context, self state.Self) (*kube.Client, error) {
	if !self.Host.Joined {
		return nil, errors.New("its control plane has not started yet")
	}
	api, err := d.joins.api(self)
	if err != nil {
		return nil, err
	}
	if published, err := api.Roster(ctx); err != nil {
		return nil, fmt.Errorf("no API server answers it: %w", err)
	} else if published == nil {
		return nil, errNotSetUp
	}
	return api, nil
}

// spreader does not wait for the API servers to load what it revokes.
func spreader(self state.Self) func(context.Context, []state.Revocation) error {
	return func(ctx context.Context, entries []state.Revocation) error {
		_, err := revocation.Spread(ctx, self, state.Ledger{Revocations: entries})
		return err
	}
}

// worker checks that a request comes from the kubelet that it names, and reports whether that one is revoked.
func (d *Daemon) worker(request peers.WorkerRequest, purpose string) (self state.Self, removed bool, err error) {
	if self, err = d.files.self(); err != nil {
		return self, false, err
	}
	if self.Host.Role != spec.Master {
		return self, false, rpc.Refuse(errors.New("only a master answers workers"))
	}
	now := time.Now()
	ca := self.Secrets.Kubernetes
	if purpose == peers.RemovedPurpose {
		// The answer gives no access, and a removed worker must not take a missed rotation for a reason to join again.
		ca.Trust += "\n" + self.Trust().RetiredCAs
	}
	kubelet, cert, err := request.Proof.Check(ca, purpose, []byte(request.Name), now)
	if err != nil || kubelet.Node != request.Name || now.After(cert.NotAfter) {
		return self, false, rpc.Refuse(fault.New("the request is not signed by a valid certificate of that node's kubelet, and a token can't be used instead",
			"run `bootstrap node remove NAME` on a master"))
	}
	ledger, err := self.Root.Ledger()
	return self, ledger.RefusesKubelet(kubelet, now), err
}

func (d *Daemon) wasRemoved(_ context.Context, _ rpc.Caller, request peers.WorkerRequest) (bool, error) {
	_, removed, err := d.worker(request, peers.RemovedPurpose)
	return removed, err
}

func (d *Daemon) leave(ctx context.Context, caller rpc.Caller, request peers.WorkerRequest) (none struct{}, err error) {
	self, removed, err := d.worker(request, peers.LeavePurpose)
	if err != nil {
		return none, err
	}
	errRemoved := rpc.Refuse(fmt.Errorf("this host was removed as node %s already", request.Name))
	if removed {
		return none, errRemoved
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), changeBound)
	defer cancel()
	api, err := d.servingAPI(ctx, self)
	if err != nil {
		return none, err
	}
	if masters, _, err := peers.MasterNodes(ctx, self, api); err != nil {
		return none, err
	} else if slices.Contains(masters, request.Name) {
		return none, rpc.Refuse(fmt.Errorf("node %s is a master", request.Name))
	}
	store, err := cluster.Connect(ctx, self)
	if err != nil {
		return none, err
	}
	defer store.Close()
	// The name may be another host's by now, since a removal that this master has missed.
	if err := cluster.ShareLedger(ctx, store, self.Root); err != nil {
		return none, err
	}
	if _, removed, err := d.worker(request, peers.LeavePurpose); err != nil {
		return none, err
	} else if removed {
		return none, errRemoved
	}
	if err = reset.Worker(ctx, self, api, store, request.Name, spreader(self)); err == nil {
		d.log.Info("a worker has left", "name", request.Name, "from", caller.Address.String())
	}
	return none, err
}
