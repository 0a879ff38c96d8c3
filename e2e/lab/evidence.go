package lab

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"example.com/bootstrap/e2e/lab/internal/tool"
)

// evidenceScripts are keyed by the file that gets their output. None prints a key or a token.
var evidenceScripts = map[string]string{
	"journal.txt": `journalctl --no-pager --output short-precise`,
	"logs.txt": `find /var/log /var/lib/bootstrap -type f -name '*.log*' ! -name dpkg.log ! -name alternatives.log -print0 |
	sort -z | xargs -0r tail -v -n 3000
for name in $(command -v docker >/dev/null && docker ps --all --format '{{.Names}}'); do
	echo "==> docker: $name <=="
	docker logs --timestamps "$name" 2>&1 | tail -n 3000
done`,
	"state.txt": `set -x
systemctl --failed --no-pager
ps -eo pid,stat,etime,time,rss,args --forest
docker ps --all
for what in containers tasks images; do ctr --namespace k8s.io "$what" list; done
ip address; ip route; ip -6 route; ss -ltnp; df -h; nft list ruleset
ls -lR /etc/bootstrap /etc/kubernetes`,
	"cluster.txt": `export KUBECONFIG=` + adminConfig + `
[ -e "$KUBECONFIG" ] || exit 0
kubectl --request-timeout 5s get nodes,pods,events --all-namespaces --output wide`,
}

// Evidence saves every host's journal, container logs and state under dir/HOST. Of a host that is
// off it saves the console, and a container's /var/log as a tar file. It works after ctx has ended.
func (l *Lab) Evidence(ctx context.Context, dir string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
	defer cancel()
	return Each(ctx, l.Hosts(), func(h *Host, ctx context.Context) error {
		return h.saveEvidence(ctx, filepath.Join(dir, h.Name))
	})
}

func (h *Host) saveEvidence(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "console.txt"), []byte(h.console(ctx)), 0o644); err != nil {
		return err
	}
	running, err := h.Running(ctx)
	if err != nil || !running && h.Virtual {
		return err
	}
	if !running {
		archive, err := os.Create(filepath.Join(dir, "var-log.tar"))
		if err != nil {
			return err
		}
		cmd := h.lab.engine.command(ctx, "cp", h.container()+":/var/log", "-")
		cmd.Stdout = archive
		return errors.Join(tool.Run(cmd), archive.Close())
	}
	var errs []error
	for name, script := range evidenceScripts {
		result, err := h.Exec(ctx, Cmd{Args: []string{"bash", "-c", "exec 2>&1\n" + script}})
		errs = append(errs, err, os.WriteFile(filepath.Join(dir, name), []byte(result.Stdout), 0o644))
	}
	return errors.Join(errs...)
}
