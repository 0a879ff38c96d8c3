package bootstrap

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/kube/kubeadm"
	"example.com/bootstrap/bootstrap/internal/node/hostfiles"
	"example.com/bootstrap/bootstrap/internal/node/render"
	"example.com/bootstrap/bootstrap/internal/node/role"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// RenderOptions are the flags of `render`.
type RenderOptions struct {
	// SecretsFile is secrets.yaml beside ClusterFile if empty.
	ClusterFile, SecretsFile string
	// Role is "master", "etcd" or "worker", and Format "systemd", "compose" or "cloud-init".
	Role, Format string
	ID           int
	Out          string
	// Token takes the place of the secrets. A worker's is worker.token beside the secrets if empty.
	Token string
	// NewToken has a token made from the secrets, which lasts for TokenTTL, or for ever if that is 0.
	NewToken  bool
	TokenTTL  time.Duration
	Addresses []string
	// Binary is the bootstrap program for the host. Empty means this one.
	Binary string
	// Pool is the pool that a worker joins.
	Pool string
	// Labels, Taints and Wait go into user data.
	Labels, Taints []string
	Wait           time.Duration
	DryRun         bool
}

// RenderResult lists a host's files.
type RenderResult struct {
	Out   string         `json:"out"`
	Files []RenderedFile `json:"files"`
	// Next is what to do on the host, one step a line.
	Next   []string `json:"next"`
	DryRun bool     `json:"dryRun"`
}

// RenderedFile is one file under RenderResult.Out.
type RenderedFile struct {
	Path string `json:"path"`
	Mode string `json:"mode"`
	Size int    `json:"size"`
	// Changed is false where the folder had the file already.
	Changed bool `json:"changed"`
}

// Render writes what a host needs under o.Out, laid out as under /. It dials nothing.
func Render(ctx context.Context, o RenderOptions) (*RenderResult, error) {
	request, err := o.request(ctx)
	if err != nil {
		return nil, fault.Usage(err)
	}
	rendering, err := render.Render(ctx, request)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(o.keepsInputs(rendering.Files), request.CheckFolder(rendering.Files)); err != nil {
		return nil, err
	}
	o.sayWhatItHolds(ctx, request)
	result := &RenderResult{Out: o.Out, Next: rendering.Next, DryRun: o.DryRun}
	slices.SortFunc(rendering.Files, func(a, b hostfiles.File) int { return cmp.Compare(a.Path, b.Path) })
	for _, f := range rendering.Files {
		path := request.Out.Path(f.Path)
		changed := !atomicfile.Same(path, f.Data, f.Mode)
		result.Files = append(result.Files, RenderedFile{strings.TrimPrefix(f.Path, "/"), fmt.Sprintf("%04o", uint32(f.Mode)), len(f.Data), changed})
		if changed && !o.DryRun {
			if err := writeForUser(path, f.Data, f.Mode); err != nil {
				return nil, err
			}
		}
	}
	return result, nil
}

// sayWhatItHolds names the files' token, and warns where another choice may suit the user better.
func (o RenderOptions) sayWhatItHolds(ctx context.Context, r render.Request) {
	switch t := r.Token; {
	case t == nil && r.Role == spec.Master && r.Format == render.CloudInit && len(r.Cluster.Masters) > 1:
		plan.Warnf(ctx, "this user data holds the CAs' keys, and only one master needs them: render the others with --new-token")
	case t == nil:
	case t.Expires.IsZero():
		plan.Infof(ctx, "the files hold the %s, which never expires", t)
	case r.Role == spec.Worker && !o.NewToken && time.Until(t.Expires) <= TokenLifetime:
		plan.Warnf(ctx, "the files hold the %s, and no worker can join with it after %s; for an autoscaling group, add --new-token --ttl 365d", t, t.Expires.Format(time.RFC3339))
	default:
		plan.Infof(ctx, "the files hold the %s, which expires on %s", t, t.Expires.Format(time.RFC3339))
	}
}

func (o RenderOptions) secretsFile() string {
	return cmp.Or(o.SecretsFile, filepath.Join(filepath.Dir(o.ClusterFile), filepath.Base(state.SecretsFile)))
}

func (o RenderOptions) request(ctx context.Context) (r render.Request, err error) {
	r = render.Request{ID: o.ID, Pool: o.Pool, Format: render.Format(o.Format), Out: state.Root(o.Out), Wait: o.Wait, Program: o.program}
	if o.Role == "" || o.Format == "" || o.Out == "" {
		return r, fault.New("render needs --role, --format and --out", "see `bootstrap render --help`")
	}
	if r.Role, err = parseRole(o.Role); err != nil {
		return r, err
	}
	for _, text := range o.Addresses {
		address, err := netip.ParseAddr(text)
		if err != nil || address.Zone() != "" {
			return r, fmt.Errorf("--address: %q is not an IP address", text)
		}
		r.Addresses = append(r.Addresses, address.Unmap())
	}
	labels, taints, err := kubeadm.ParseRegistration("", "", o.Labels, o.Taints)
	if err != nil {
		return r, err
	}
	for _, label := range o.Labels {
		r.WorkerArgs = append(r.WorkerArgs, "--label="+label)
	}
	for _, taint := range o.Taints {
		r.WorkerArgs = append(r.WorkerArgs, "--taint="+taint)
	}
	if r.Cluster, err = loadCluster(ctx, o.ClusterFile); err != nil {
		return r, err
	}
	if err := kubeadm.CheckPool(r.Cluster, o.Pool, labels, taints); err != nil {
		return r, err
	}
	if err := keepVersions(state.Local, r.Cluster, o.ClusterFile, o.SecretsFile); err != nil {
		return r, err
	}
	if r.Token, r.Secrets, err = o.credentials(r.Cluster, r.Role); err != nil || r.Secrets == nil || r.Role == spec.Worker {
		return r, err
	}
	if err := readAddons(r.Cluster, o.ClusterFile); err != nil {
		return r, err
	}
	r.Secrets, err = r.Secrets.StoreTexts(r.Cluster)
	return r, err
}

// credentials returns what the files are made from. Either may be nil.
func (o RenderOptions) credentials(c *spec.Cluster, r spec.Role) (token *pki.Token, secrets *pki.Secrets, err error) {
	switch {
	case o.NewToken && o.Token != "":
		return nil, nil, fault.New("--new-token can't be used with --token or --token-file", "give one of them")
	case o.NewToken:
		if secrets, err = readSecretsFile(o.secretsFile()); err != nil {
			return nil, nil, err
		}
		made, err := secrets.NewToken(c, r, o.TokenTTL, time.Now())
		return &made, secrets, err
	case o.Token == "" && r == spec.Worker:
		data, err := spec.ReadFile(filepath.Join(filepath.Dir(o.secretsFile()), role.TokenFile(r)))
		if o.Token = string(data); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, err
		}
	}
	if token, err = parseToken(o.Token); err != nil {
		return nil, nil, err
	}
	secrets, err = readSecretsFile(o.secretsFile())
	if optional := o.SecretsFile == "" && (token != nil || r == spec.Worker); optional && errors.Is(err, fs.ErrNotExist) {
		return token, nil, nil
	}
	return token, secrets, err
}

func readSecretsFile(path string) (*pki.Secrets, error) {
	data, err := spec.ReadFile(path)
	if err != nil {
		return nil, fault.Usage(fault.WithHint(fmt.Errorf("read the secrets: %w", err), "name them with --secrets; `bootstrap init -f FILE` makes them for a cluster file"))
	}
	return pki.ParseSecrets(path, data)
}

// program returns the binary that guards a rendered member's start.
func (o RenderOptions) program() (data []byte, err error) {
	const hint = "give --binary the hosts' bootstrap program; `tar -xf BUNDLE bin/bootstrap` takes it out of a bundle"
	path := o.Binary
	if path == "" && runtime.GOOS != "linux" {
		return nil, fault.Usage(fault.New("the files include the bootstrap program, and this one is not for Linux", hint))
	} else if path == "" {
		if path, err = os.Executable(); err != nil {
			return nil, fault.WithHint(err, hint)
		}
	}
	if info, statErr := os.Stat(path); statErr == nil && !info.Mode().IsRegular() {
		err = errors.New(path + " is not a file")
	} else if data, err = os.ReadFile(path); err == nil && !bytes.HasPrefix(data, []byte("\x7fELF")) {
		err = errors.New(path + " is not a Linux program")
	}
	return data, fault.Usage(fault.WithHint(err, hint))
}

// keepsInputs refuses an --out in which a rendered file would replace one that it was made from.
func (o RenderOptions) keepsInputs(files []hostfiles.File) error {
	for _, input := range []string{o.ClusterFile, o.secretsFile()} {
		given, err := os.Stat(input)
		if err != nil {
			continue
		}
		for _, f := range files {
			if target, err := os.Stat(filepath.Join(o.Out, f.Path)); err == nil && os.SameFile(given, target) {
				return fault.New("rendering to "+o.Out+" would replace "+input, "nothing was written; name another folder with --out")
			}
		}
	}
	return nil
}

// writeForUser writes a file that, like each folder made for it, belongs to the owner of the folder above.
func writeForUser(path string, data []byte, mode fs.FileMode) error {
	if err := makeFolderForUser(filepath.Dir(path)); err != nil {
		return err
	}
	err := atomicfile.Write(path, data, mode)
	giveToFolderOwner(path)
	return err
}

func makeFolderForUser(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return err
	}
	if err := makeFolderForUser(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	giveToFolderOwner(dir)
	// Whatever the umask: tools that ship the tree give /etc and /usr the mode that they have here.
	return os.Chmod(dir, 0o755)
}
