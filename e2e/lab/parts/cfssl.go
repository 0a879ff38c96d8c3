package parts

import (
	"context"
	"os/exec"
	"path/filepath"

	"example.com/bootstrap/e2e/lab/internal/tool"
)

// Cfssl returns a directory with Debian's cfssl and cfssljson, which run on this machine and in the
// hosts. It installs the package here if need be.
func (s *Store) Cfssl(ctx context.Context) (string, error) {
	return s.cached(ctx, "cfssl", []string{s.Arch}, func(dir string) error {
		for _, name := range []string{"cfssl", "cfssljson"} {
			if err := tool.Need(ctx, s.Logf, name, "golang-cfssl"); err != nil {
				return err
			}
			program, err := exec.LookPath(name)
			if err == nil {
				program, err = filepath.EvalSymlinks(program)
			}
			if err == nil {
				err = Link(program, filepath.Join(dir, name))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
