package parts

import (
	"context"

	"example.com/bootstrap/e2e/lab/internal/tool"
)

// UserEmulator returns the name of a program that runs Linux programs of another processor, such as aarch64.
func (s *Store) UserEmulator(ctx context.Context, processor string) (string, error) {
	program := "qemu-" + processor + "-static"
	return program, tool.Need(ctx, s.Logf, program, "qemu-user-static")
}
