package lab

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"example.com/bootstrap/e2e/lab/internal/tool"
	"example.com/bootstrap/e2e/lab/parts"
	"example.com/bootstrap/images"
)

// Form is a way to start the product on a host.
type Form string

// The forms. Isolated is `docker run` with no access to the host at all.
const (
	Socket     Form = "socket"
	Privileged Form = "privileged"
	Ctr        Form = "ctr"
	Plain      Form = "plain"
	Isolated   Form = "isolated"
)

// NaturalForm returns the form that the host's user would type. Docker hosts have both: Socket for
// number 1, Privileged for 2 and 3, and so on in pairs.
func (h *Host) NaturalForm() Form {
	switch {
	case h.Kind == Containerd:
		return Ctr
	case h.Kind == NoRuntime:
		return Plain
	case h.ID()%4 < 2:
		return Socket
	default:
		return Privileged
	}
}

// Invocation is one run of the product.
type Invocation struct {
	Args []string
	// Form is the host's natural one when left out.
	Form Form
	// Env holds NAME=value pairs for the product.
	Env   []string
	Stdin io.Reader
	// Stdout and Stderr get a copy of the output as it comes. The lab's log gets Stderr anyway.
	Stdout, Stderr io.Writer
}

// Bootstrap runs the product in the host's natural form. As with Exec, a failure is a Result.
func (h *Host) Bootstrap(ctx context.Context, args ...string) (Result, error) {
	return h.Invoke(ctx, Invocation{Args: args})
}

// Invoke is Start and Wait.
func (h *Host) Invoke(ctx context.Context, in Invocation) (Result, error) {
	p, err := h.Start(ctx, in)
	if err != nil {
		return Result{}, err
	}
	return p.Wait()
}

// Process is a run of the product that has been started.
type Process struct {
	host *Host
	form Form
	name string

	done   chan struct{}
	result Result
	err    error

	mu     sync.Mutex
	stderr bytes.Buffer
}

// Start runs the product, first loading its image if the host lacks this build. When ctx ends, the
// product gets SIGTERM.
func (h *Host) Start(ctx context.Context, in Invocation) (*Process, error) {
	p := &Process{host: h, form: in.Form, name: "lab-run-" + strings.ToLower(rand.Text()[:8]), done: make(chan struct{})}
	if p.form == "" {
		p.form = h.NaturalForm()
	}
	binary, err := h.prepare(ctx, p.form)
	if err != nil {
		return nil, err
	}
	lines := &lineWriter{log: h.lab.log, source: h.Name}
	cmd := Cmd{
		Args: p.commandLine(in, binary), Stdin: in.Stdin, Stdout: in.Stdout,
		Stderr: tee(io.MultiWriter(lines, progressWriter{p}), in.Stderr),
	}
	go func() {
		defer close(p.done)
		defer lines.flush()
		if p.result, p.err = h.Exec(ctx, cmd); ctx.Err() != nil {
			bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
			defer cancel()
			// It may have ended by itself, or with its host.
			_ = p.Signal(bounded, "TERM")
		}
	}()
	return p, nil
}

func (p *Process) commandLine(in Invocation, binary string) []string {
	var env []string
	for _, pair := range in.Env {
		env = append(env, "--env", pair)
	}
	var line []string
	switch p.form {
	case Plain:
		line = append([]string{"sh", "-c", `echo $$ >"/run/$0"; exec env "$@"`, p.name}, in.Env...)
		line = append(line, binary)
	case Ctr:
		line = append([]string{
			"ctr", "run", "--rm", "--privileged", "--net-host", "--with-ns", "pid:/proc/1/ns/pid",
			"--mount", "type=bind,src=/,dst=/host,options=rbind:rw",
		}, env...)
		line = append(line, "docker.io/library/"+images.DefaultBootstrap, p.name, "/bootstrap")
	default:
		line = append([]string{"docker", "run", "--rm", "--name", p.name}, env...)
		if in.Stdin != nil {
			line = append(line, "--interactive")
		}
		switch p.form {
		case Socket:
			line = append(line, "-v", "/var/run/docker.sock:/var/run/docker.sock")
		case Privileged:
			line = append(line, "--privileged", "--pid=host", "--network=host", "-v", "/:/host")
		}
		line = append(line, images.DefaultBootstrap)
	}
	return append(line, in.Args...)
}

// Wait returns when the run has ended.
func (p *Process) Wait() (Result, error) {
	<-p.done
	return p.result, p.err
}

// Done is closed when the run has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Signal sends a signal, such as "KILL", to the process that the user started.
func (p *Process) Signal(ctx context.Context, signal string) error {
	args := []string{"docker", "kill", "--signal", signal, p.name}
	switch p.form {
	case Plain:
		args = []string{"sh", "-c", `kill -s "$1" "$(cat "/run/$0")"`, p.name, signal}
	case Ctr:
		args = []string{"ctr", "tasks", "kill", "--signal", signal, p.name}
	}
	_, err := p.host.Run(ctx, args...)
	return err
}

// Progress returns the standard error so far.
func (p *Process) Progress() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stderr.String()
}

// Await returns once Progress holds text. It is an error if the run ends first.
func (p *Process) Await(ctx context.Context, text string) error {
	return tool.Wait(ctx, fmt.Sprintf("%s to say %q", p.host.Name, text), time.Hour, func(context.Context) error {
		ended := false
		select {
		case <-p.done:
			ended = true
		default:
		}
		progress := p.Progress()
		switch {
		case strings.Contains(progress, text):
			return nil
		case ended:
			return tool.Final(fmt.Errorf("it ended with status %d:\n%s", p.result.Code, tool.Tail(progress)))
		default:
			return errors.New(tool.Tail(progress))
		}
	})
}

type progressWriter struct{ p *Process }

func (w progressWriter) Write(data []byte) (int, error) {
	w.p.mu.Lock()
	defer w.p.mu.Unlock()
	return w.p.stderr.Write(data)
}

// prepare loads the image where form looks for it, once for each build. It returns the plain binary's path.
func (h *Host) prepare(ctx context.Context, form Form) (binary string, err error) {
	product, err := h.lab.Product(ctx)
	if err != nil {
		return "", err
	}
	shared := ShareDir + "/" + parts.Key(product.Archive)
	var load []string
	switch form {
	case Plain:
		return shared + "/bootstrap", nil
	case Ctr:
		load = []string{"ctr", "images", "import"}
	case Socket, Privileged, Isolated:
		load = []string{"docker", "load", "--input"}
	default:
		return "", fmt.Errorf("%q is not a form", form)
	}
	const script = `note=/var/lib/lab-image-$2; archive=$1; shift
exec 9>>"$note"; flock 9
[ "$(cat "$note")" != "$archive" ] || exit 0
"$@" "$archive"
echo "$archive" >"$note"`
	_, err = h.Sh(ctx, script, append([]string{shared + "/image.tar"}, load...)...)
	return "", err
}
