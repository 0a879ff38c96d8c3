package main

import (
	"context"
	"strings"

	"github.com/spf13/pflag"

	"example.com/bootstrap/bootstrap"
)

// enterHost returns nil once this process is on the host. Where another process had to do the work,
// it returns that one's exitStatus.
func (c *call) enterHost(ctx context.Context) error {
	opts := bootstrap.EnterOptions{Args: strings.Fields(c.command.name), Stdout: c.stdout, Stderr: c.stderr}
	c.flags.Visit(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			if value == "-" {
				opts.Stdin = c.stdin
			}
			switch {
			case f.Name == "token":
				opts.Env = append(opts.Env, envName(f.Name)+"="+value)
			case f.NoOptDefVal == value && value != "":
				opts.Args = append(opts.Args, "--"+f.Name)
			case f.NoOptDefVal != "":
				opts.Args = append(opts.Args, "--"+f.Name+"="+value)
			default:
				opts.Args = append(opts.Args, "--"+f.Name, value)
			}
		}
	})
	opts.Args = append(opts.Args, c.flags.Args()...)
	code, done, err := bootstrap.Enter(ctx, opts)
	if err == nil && done {
		return exitStatus(code)
	}
	return err
}
