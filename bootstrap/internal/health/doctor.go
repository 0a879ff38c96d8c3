package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"example.com/bootstrap/bootstrap/internal/host"
	"example.com/bootstrap/bootstrap/internal/kubeadm"
	"example.com/bootstrap/bootstrap/internal/member"
	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/role"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/bootstrap/internal/workload"
	"example.com/bootstrap/internal/fault"
)

const (
	rerun = "run this host's bootstrap command again"
	// certificateWarning is how long before its end a certificate is mentioned.
	certificateWarning = 30 * 24 * time.Hour
)

// Diagnosis is every fault of one host, and of its way to its peers.
type Diagnosis struct {
	// Healthy is true where no finding is an error.
	Healthy  bool           `json:"healthy"`
	Findings []host.Finding `json:"findings"`
}

func (d *Diagnosis) add(severity host.Severity, check string, err error, fix string) {
	if err != nil {
		d.Findings = append(d.Findings, host.Finding{Check: check, Severity: severity, Message: err.Error(), Fix: cmp.Or(fault.Hint(err), fix)})
	}
}

// Diagnose examines a host. One that has no role yet is judged for the role in self, and its peers
// need not be up.
func Diagnose(ctx context.Context, env role.Env, self state.Self, hasRole bool) *Diagnosis {
	needs := role.Needs(self)
	needs.Resumed = hasRole
	d := &Diagnosis{Findings: append([]host.Finding{}, env.Machine.Check(ctx, needs)...)}
	_, err := env.Machine.Hostname()
	if !self.Host.Joined {
		d.add(host.Error, "hostname", err, "")
	}
	if _, isMember := self.Member(); isMember {
		d.Findings = append(d.Findings, env.Machine.DiskLatency(ctx, self.Cluster.Etcd.DataDir)...)
	}
	if hasRole {
		if _, ok := env.Machine.IsLocal(ctx, self.Host.Address.String()); !ok {
			d.add(host.Error, "address", fmt.Errorf("this host no longer has its address, %s", self.Host.Address), "give it that address again")
		}
		d.workloads(ctx, env, self, d.etcd(ctx, self))
		d.node(ctx, env, self)
		d.certificates(self, time.Now())
		d.agents(ctx, env, self)
	}
	d.ports(ctx, self, hasRole)
	d.Healthy = !slices.ContainsFunc(d.Findings, func(f host.Finding) bool { return f.Severity == host.Error })
	return d
}

func (d *Diagnosis) workloads(ctx context.Context, env role.Env, self state.Self, etcdServes bool) {
	project, err := workload.Load(ctx, self, env.Engines)
	if err != nil {
		d.add(host.Error, "containers", err, "mend "+state.OverrideFile)
		return
	}
	if _, isMember := self.Member(); isMember && self.Cluster.Etcd.Run == spec.RunSystemd {
		current, err := project.Etcd().Current(ctx)
		if err == nil && !current {
			err = project.Etcd().Explain(ctx, errors.New(state.EtcdUnit+" does not run as the cluster's spec describes it"))
		}
		d.add(host.Error, "etcd", err, rerun)
	}
	for _, c := range project.Containers {
		if c.OneShot || self.Host.EtcdOnly {
			continue
		}
		service := project.Service(c.Name)
		current, err := service.Current(ctx)
		if err == nil && !current {
			err = service.Quote(ctx, fmt.Errorf("%s does not run as the Compose project describes it", c.Name))
		} else if err == nil && c.Name == workload.Etcd && !etcdServes {
			d.add(host.Error, "containers", service.Quote(ctx, errors.New("etcd is started but does not serve")), "mend what those lines say")
		}
		d.add(host.Error, "containers", err, rerun)
	}
}

// etcd reports whether this host's member serves.
func (d *Diagnosis) etcd(ctx context.Context, self state.Self) (serves bool) {
	me, isMember := self.Member()
	if !isMember {
		return false
	}
	d.add(host.Error, "etcd", member.CheckDisk(self), "")
	if disk, err := member.ReadDisk(self); err != nil || !disk.HasData {
		d.add(host.Error, "etcd", errors.Join(err, errors.New(self.Cluster.Etcd.DataDir+" holds no data")), rerun)
		return false
	}
	config, err := member.TLS(self)
	if err == nil {
		err = member.Healthy(ctx, config, me.ClientURL())
	}
	d.add(host.Error, "etcd", err, "`bootstrap status` says whether the other members are up")
	return err == nil
}

func (d *Diagnosis) node(ctx context.Context, env role.Env, self state.Self) {
	if self.Host.Role == spec.EtcdRole || self.Host.EtcdOnly {
		return
	}
	if !self.Host.Joined {
		d.add(host.Error, "node", errors.New("this host has not finished joining"), rerun)
		return
	}
	if active, _ := env.Machine.Active(ctx, "kubelet.service"); !active {
		d.add(host.Error, "kubelet", errors.New("the kubelet is not running:\n"+workload.Indent(env.Machine.Journal(ctx, "kubelet.service", 8))), rerun)
	}
	if err := role.NodeWorks(ctx, env.Network, self); err != nil {
		if logs := env.Machine.FailedPodLogs(ctx, "", time.Time{}, 8); logs != "" {
			err = fmt.Errorf("%w\n%s", err, workload.Indent(logs))
		}
		d.add(host.Error, "node", fmt.Errorf("node %s does not work: %w", self.Host.Name, err), "mend the other findings first, then "+rerun)
	}
}

func (d *Diagnosis) certificates(self state.Self, now time.Time) {
	for _, pattern := range []string{state.PKIDir + "/*/*.pem", state.PKIDir + "/*/*.crt", kubeadm.PKIDir + "/*.crt", kubeadm.KubeletCert} {
		paths, _ := filepath.Glob(self.Root.Path(pattern))
		for _, file := range paths {
			data, _ := os.ReadFile(file)
			cert, err := pki.Certificate(string(data))
			switch {
			case err != nil:
				d.add(host.Error, "certificates", fmt.Errorf("%s %w", file, err), rerun)
			case now.Before(cert.NotBefore):
				d.add(host.Error, "certificates", fmt.Errorf("%s is valid only from %s", file, cert.NotBefore.Format(time.RFC3339)), "set this host's clock")
			case now.After(cert.NotAfter):
				d.add(host.Error, "certificates", fmt.Errorf("%s ended on %s", file, cert.NotAfter.Format(time.RFC3339)), renewal(file))
			case cert.NotAfter.Sub(now) < min(certificateWarning, cert.NotAfter.Sub(cert.NotBefore)/4):
				d.add(host.Warning, "certificates", fmt.Errorf("%s ends on %s", file, cert.NotAfter.Format(time.RFC3339)), renewal(file))
			}
		}
	}
}

func renewal(file string) string {
	switch {
	case path.Base(file) == "ca.crt" || path.Base(file) == "front-proxy-ca.crt":
		return "see docs/certificates.md"
	case file == kubeadm.KubeletCert:
		return rerun + "; on a worker, with a token"
	}
	return "the agent should have renewed it: see its log, and run `bootstrap certs renew`"
}

func (d *Diagnosis) agents(ctx context.Context, env role.Env, self state.Self) {
	if self.Host.Role == spec.Worker {
		d.mastersClocks(ctx, self)
		return
	}
	before := time.Now()
	answers, err := env.Network.Survey(ctx, self)
	after := time.Now()
	d.add(host.Error, "agents", err, rerun)
	for _, a := range answers {
		switch theirs := a.Reply.Disk.Incarnation(); {
		case a.Err != nil && !errors.As(a.Err, new(net.Error)):
			d.add(host.Error, "agents", fmt.Errorf("%s: %w", a.Peer, a.Err), "check that both hosts have the same secrets")
		case a.Err != nil:
			// The check of the ports reports it.
		case !self.Host.Incarnation.Admits(theirs) && !theirs.Admits(self.Host.Incarnation):
			d.add(host.Error, "agents", fmt.Errorf("%s is in incarnation %s, and this host in %s", a.Peer, theirs.ID, self.Host.Incarnation.ID),
				"they are two clusters: run `bootstrap reset --force --yes` on the hosts of the one that you don't want")
		default:
			d.clock(a.Peer, peers.Skew(before, a.Reply.Time, after))
		}
	}
}

// ports dials what this host must reach on each declared one. Before it has a role, a refused
// connection is good news: the way is open, and nothing listens yet.
func (d *Diagnosis) ports(ctx context.Context, self state.Self, hasRole bool) {
	_, isMember := self.Member()
	for _, a := range peers.Each(ctx, peers.All(self.Cluster), func(ctx context.Context, p peers.Peer) (faults []error, _ error) {
		var ports []int
		if p.Role == spec.Master || self.Host.Role != spec.Worker {
			ports = append(ports, spec.AgentPort)
		}
		if p.Role == spec.Master && self.Host.Role != spec.EtcdRole && !self.Host.EtcdOnly {
			ports = append(ports, spec.APIServerPort)
		}
		if self.Cluster.Etcd.External == nil && p.Role == state.MemberRole(self.Cluster) && self.Host.Role != spec.Worker {
			if ports = append(ports, int(spec.Port(p.ClientURL()))); isMember {
				ports = append(ports, int(spec.Port(p.PeerURL())))
			}
		}
		for _, port := range ports {
			conn, err := (&net.Dialer{Timeout: 1500 * time.Millisecond}).DialContext(ctx, "tcp", p.HostPort(port))
			switch refused := errors.Is(err, syscall.ECONNREFUSED); {
			case err == nil:
				_ = conn.Close()
			case refused && hasRole:
				faults = append(faults, fault.New(fmt.Sprintf("%s: nothing listens on port %d", p, port), "run `bootstrap doctor` there"))
			case !refused:
				faults = append(faults, fault.WithHint(fmt.Errorf("%s: port %d can't be reached: %w", p, port, err), "start that host, or open TCP port %d on the way to it", port))
			}
		}
		return faults, nil
	}) {
		for _, err := range a.Reply {
			d.add(host.Error, "network", err, "")
		}
	}
}
