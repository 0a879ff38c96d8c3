//go:build e2e

package parts

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"example.com/bootstrap/e2e/lab/internal/tool"
	"example.com/bootstrap/images"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// serve starts a server on loopback that counts its requests.
func serve(t *testing.T, handler http.Handler) (*httptest.Server, *atomic.Int32) {
	requests := new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server, requests
}

func TestUpstreamBundleComesFromMirrors(t *testing.T) {
	ctx := t.Context()
	users := must(Open(t.Logf))(t)
	product := must(users.Product(ctx))(t)

	// The images' own registry is on loopback too, so that nothing can fall back on the real one.
	origin, originRequests := serve(t, http.NotFoundHandler())
	mirror, mirrorRequests := serve(t, registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	site, _ := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		file, isSum := strings.CutSuffix(r.URL.Path, ".sha256")
		content := "a stand-in for " + path.Base(file)
		switch {
		case !strings.HasSuffix(path.Dir(file), "/v"+images.DefaultKubernetes()+"/bin/linux/"+users.Arch):
			http.NotFound(w, r)
		case isSum:
			_, _ = fmt.Fprintf(w, "%x", sha256.Sum256([]byte(content)))
		default:
			_, _ = io.WriteString(w, content)
		}
	}))

	r := images.Release{Repository: origin.Listener.Addr().String(), Kubernetes: images.DefaultKubernetes(), Etcd: images.DefaultEtcd}
	want := map[string]string{}
	for _, ref := range []string{r.APIServer(), r.ControllerManager(), r.Scheduler(), r.Proxy(), r.CoreDNS(), r.Pause(), r.EtcdImage()} {
		image := must(random.Image(1024, 1))(t)
		config := must(image.ConfigFile())(t)
		image = must(mutate.ConfigFile(image, &v1.ConfigFile{OS: "linux", Architecture: users.Arch, RootFS: config.RootFS}))(t)
		mirrored := strings.Replace(ref, r.Repository, mirror.Listener.Addr().String(), 1)
		if err := remote.Write(must(name.ParseReference(mirrored))(t), image); err != nil {
			t.Fatal(err)
		}
		want[ref] = must(image.Digest())(t).String()
	}

	s := &Store{Dir: t.TempDir(), Source: Upstream, Arch: users.Arch, RegistryMirror: mirror.URL, BinaryMirror: site.URL, Logf: t.Logf}
	clusterFile := fmt.Sprintf("masters: [{id: 1, address: 10.213.0.11}]\nkubernetes: {imageRepository: %q}\n", r.Repository)
	bundle := must(s.Bundle(ctx, product, []byte(clusterFile)))(t)
	report := must(tool.Output(exec.CommandContext(ctx, product.Native, "bundle", "verify", bundle, "-o", "json")))(t)
	for ref, digest := range want {
		if !strings.Contains(report, ref) || !strings.Contains(report, digest) {
			t.Errorf("the bundle lacks %s@%s:\n%s", ref, digest, report)
		}
	}
	if sum := fmt.Sprintf("%x", sha256.Sum256([]byte("a stand-in for kubelet"))); !strings.Contains(report, sum) {
		t.Errorf("the bundle lacks the site's kubelet:\n%s", report)
	}

	mirrorRequests.Store(0)
	if again := must(s.Bundle(ctx, product, []byte(clusterFile+"name: other\n")))(t); again != bundle {
		t.Error("a cluster that needs the same parts got another bundle")
	}
	if changed := must(s.Bundle(ctx, product, []byte(clusterFile+"etcd: {run: systemd}\n")))(t); changed == bundle {
		t.Error("a changed cluster got the same bundle")
	}
	if mirrorRequests.Load() > 0 || originRequests.Load() > 0 {
		t.Errorf("%d requests for images that are cached, and %d past the mirror", mirrorRequests.Load(), originRequests.Load())
	}
}
