// Package adopt brings an etcd that was built by hand under management where it stands, and later lets
// its hosts become masters. Adoption restarts nothing and changes none of the user's files.
package adopt

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/internal/host"
	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/role"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/internal/fault"
)

// Options is what the user asked for.
type Options struct {
	// Token is nil on the first host.
	Token *pki.Token
	// Unit is empty where only one runs etcd.
	Unit string
	// Name, CAFile and CAKeyFile count on the first host, and may be empty.
	Name, CAFile, CAKeyFile string
	// Replace says that this host was rebuilt, and has no member to adopt.
	Replace bool
	DryRun  bool
}

// Result is what became of the host.
type Result struct {
	Cluster string `json:"cluster"`
	ID      int    `json:"id"`
	Member  string `json:"member"`
	// Remaining holds the addresses of the hosts whose agents don't answer yet, and Token what they need.
	Remaining []string       `json:"remaining"`
	Token     string         `json:"token,omitempty"`
	DryRun    bool           `json:"dryRun"`
	Steps     []plan.Outcome `json:"steps"`
}

// adoption is one run of the command.
type adoption struct {
	role.Env
	opts Options
	self state.Self
	// running is nil on a host that has its record already, or was rebuilt.
	running *running
	// extras are the files that come with new secrets, by name.
	extras map[string]string
}

// Run adopts this host's member.
func Run(ctx context.Context, env role.Env, opts Options) (*Result, error) {
	defer env.Engines.Close()
	if err := checkNotStacked(env.Root); err != nil {
		return nil, err
	}
	execute := plan.Preview
	if !opts.DryRun {
		unlock, err := host.Lock(env.Root.Path(state.LockFile))
		if err != nil {
			return nil, err
		}
		defer unlock()
		execute = plan.Run
	}
	a := &adoption{Env: env, opts: opts}
	if err := a.resolve(ctx); err != nil {
		return nil, err
	}
	me, _ := a.self.Member()
	result := &Result{Cluster: a.self.Cluster.Name, ID: me.ID, Member: me.MemberName(), Remaining: []string{}, DryRun: opts.DryRun, Steps: []plan.Outcome{}}
	// A host that has become a master is that command's.
	if !a.self.Host.EtcdOnly {
		return result, nil
	}
	var err error
	if result.Steps, err = execute(ctx, a.steps()); err != nil || opts.DryRun {
		return result, err
	}
	return result, a.invite(ctx, result)
}

// resolve finds the host's spec and secrets, and its place in them. It changes nothing.
func (a *adoption) resolve(ctx context.Context) (err error) {
	token := a.opts.Token
	switch a.self, err = a.Root.Self(); {
	case err == nil:
		return a.checkRerun()
	case !errors.Is(err, state.ErrNoRole):
		return err
	case token != nil && token.Role != spec.Master:
		return fault.New("the token is for the role "+string(token.Role), "make one on an adopted host: bootstrap token create --role master")
	case token == nil && a.opts.Replace:
		return fault.Usage(fault.New("--replace needs a token", "make one on an adopted host: bootstrap token create --role master"))
	case token != nil && a.opts.Name+a.opts.CAFile+a.opts.CAKeyFile != "":
		return fault.Usage(fault.New("--name, --ca and --ca-key are for the first host", "leave them out: the token brings the name and the CA"))
	}
	if !a.opts.Replace {
		if a.running, err = find(ctx, a.opts.Unit); err != nil {
			return err
		}
	}
	var cluster peers.JoinResponse
	if token == nil {
		cluster, err = a.found(ctx)
	} else {
		cluster, err = role.Redeem(ctx, a.Env, token)
	}
	if err != nil {
		return err
	}
	return a.identify(ctx, cluster)
}

func (a *adoption) checkRerun() error {
	self := a.self
	switch token := a.opts.Token; {
	case self.Host.Leaving:
		return fault.New("a reset of this host was cut short", "run `bootstrap reset --yes` again first")
	case self.Host.Adoption == nil && !self.Host.EtcdOnly:
		return fault.New("this host is in cluster "+self.Cluster.Name+" already, so there is nothing to adopt", "`bootstrap status` shows that cluster")
	case token != nil && token.CAPin != self.Secrets.Agent.Fingerprint():
		return fault.New("this host was adopted into cluster "+self.Cluster.Name+", and the token is another cluster's", "nothing was changed; check the token")
	}
	return nil
}

// identify makes the host's record.
func (a *adoption) identify(ctx context.Context, cluster peers.JoinResponse) error {
	c, secrets, err := cluster.Config.Open()
	if err != nil {
		return err
	}
	h := state.Host{Role: spec.Master, Incarnation: cluster.Incarnation, EtcdOnly: true}
	if h.Name, err = a.Machine.Hostname(); err != nil {
		return err
	}
	me, address, err := a.findHost(ctx, c)
	if err != nil {
		return err
	}
	h.ID, h.Address = me.ID, address
	if r := a.running; r == nil {
		err = checkReplaceable(c, me)
	} else {
		h.Adoption = r.adoption(c, me)
		err = r.checkBelongs(ctx, c, me, cluster.Incarnation, secrets.Etcd)
	}
	if err != nil {
		return err
	}
	if a.self, err = (state.Self{Root: a.Root, Host: h}).With(cluster.Config); err != nil {
		return err
	}
	_, err = a.hasProgram(ctx)
	return err
}

func (a *adoption) findHost(ctx context.Context, c *spec.Cluster) (spec.Host, netip.Addr, error) {
	var addresses []string
	for _, h := range c.Masters {
		if address, local := a.Machine.IsLocal(ctx, h.Address); local && h.Member.Name != "" {
			return h, address, nil
		}
		addresses = append(addresses, h.Address)
	}
	return spec.Host{}, netip.Addr{}, fault.New(fmt.Sprintf("this host has none of the addresses of cluster %s: %s", c.Name, strings.Join(addresses, ", ")),
		"run this on a host that was a member's at the first `adopt`, with that cluster's token")
}

// checkBelongs refuses a member that is not the one that the cluster declares here.
func (r *running) checkBelongs(ctx context.Context, c *spec.Cluster, me spec.Host, inc *state.Incarnation, ca pki.CA) error {
	theirs := c.Etcd.Version
	switch {
	case !strings.HasPrefix(inc.Name(), incarnationPrefix(r.clusterID)) || r.Name != me.MemberName():
		return fault.New(fmt.Sprintf("this is member %s of etcd cluster %x, and cluster %s has %s of incarnation %s here", r.Name, r.clusterID, c.Name, me.MemberName(), inc.Name()),
			"nothing was changed; check the token")
	case r.version.Minor != theirs.Minor:
		return fault.New(fmt.Sprintf("this member is etcd %s, and the first was %s", r.version, theirs), "nothing was changed; bring every member to one minor release first")
	case r.version != theirs:
		plan.Warnf(ctx, "this member is etcd %s, and the cluster file says %s; it keeps its own until `master` or `apply` installs that", r.version, theirs)
	}
	return r.checkCA(ca)
}

// checkReplaceable refuses where a new member could not join as any of ours does.
func checkReplaceable(c *spec.Cluster, me spec.Host) error {
	if spec.IsPlain(me.PeerURL()) || spec.IsPlain(me.ClientURL()) {
		return fault.New("the cluster still speaks plain http, and a new member of ours does not", "add the member again by hand, with etcdctl and its old unit, then adopt it")
	}
	return checkLearners(c)
}

func checkLearners(c *spec.Cluster) error {
	if c.Etcd.Version.AtLeast(3, 4) {
		return nil
	}
	return fault.New("this member has no data, and etcd "+c.Etcd.Version.String()+" has no learners to replace it safely", "add the member again by hand, with etcdctl and its old unit")
}

// invite names the hosts that are still to do, and the token that the first has kept for them.
func (a *adoption) invite(ctx context.Context, result *Result) error {
	answers, err := a.Network.Survey(ctx, a.self)
	for _, answer := range answers {
		if answer.Err != nil {
			result.Remaining = append(result.Remaining, answer.Peer.Address)
		}
	}
	text, _ := os.ReadFile(a.Root.Path(path.Join(state.ConfigDir, role.TokenFile(spec.Master))))
	if token, bad := pki.ParseToken(string(text)); bad == nil && len(result.Remaining) > 0 && a.self.Secrets.VerifyToken(token, time.Now()) == nil {
		result.Token = token.Encode()
	}
	return err
}
