package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"example.com/bootstrap/e2e/lab"
)

// simulation is the command in ./simulate, running on a host.
type simulation struct {
	cmd     *exec.Cmd
	orders  io.WriteCloser
	answers *bufio.Scanner
	// log is the file with its standard error.
	log string
}

func (b *bench) simulate(ctx context.Context, l *lab.Lab, h *lab.Host, name string, flags ...string) (*simulation, error) {
	program := filepath.Join(b.dir, "simulate")
	build := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-tags", "grpcnotrace", "-ldflags", "-s -w", "-o", program, "example.com/bootstrap/e2e/bench/simulate")
	build.Env = append(os.Environ(), "GOOS=linux", "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the simulation: %w\n%s", err, out)
	}
	shared, err := l.Share(program, "simulate")
	if err != nil {
		return nil, err
	}
	s := &simulation{cmd: h.Command(ctx, false, append([]string{shared}, flags...)...), log: filepath.Join(b.dir, name+".log")}
	log, err := os.Create(s.log)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	s.cmd.Stderr = log
	if s.orders, err = s.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	answers, err := s.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	s.answers = bufio.NewScanner(answers)
	return s, s.cmd.Start()
}

// order returns once the order has been carried out.
func (s *simulation) order(what string, n int) error {
	if _, err := fmt.Fprintln(s.orders, what, n); err != nil || !s.answers.Scan() {
		return fmt.Errorf("the simulation has ended at %q; see %s", what, s.log)
	}
	return nil
}

// Close ends the simulation, and reports whether it had run until then.
func (s *simulation) Close() error { return errors.Join(s.orders.Close(), s.cmd.Wait()) }
