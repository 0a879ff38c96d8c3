package parts

import (
	"context"
	"path/filepath"
)

// DockerCompose returns Docker's own Compose program, for Linux. It needs micromamba.
func (s *Store) DockerCompose(ctx context.Context) (string, error) {
	const name = "docker-compose"
	dir, err := s.conda(ctx, name, "5.5.1", []string{name}, []string{name})
	return filepath.Join(dir, name), err
}
