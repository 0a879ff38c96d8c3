package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/pflag"

	"example.com/bootstrap/bootstrap"
	"example.com/bootstrap/bootstrap/fault"
)

// world is what a command gets from its process.
type world struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	lookupEnv      func(string) (string, bool)
}

// action is a command's work, run once its flags are parsed.
type action func(context.Context) error

// command describes one command. A name of two words is a subcommand.
type command struct {
	name, summary, example string
	// args names the arguments as help shows them: "FILE", "[FILE]" or "PATH...".
	args string
	// details follows the summary in the command's own help.
	details string
	// onHost commands enter the host before their action runs.
	onHost bool
	// hidden commands are the ones that users don't type.
	hidden bool
	// private commands connect only to servers that the cluster's own CAs vouch for.
	private bool
	// setup declares the flags and returns the action that reads them.
	setup func(*call) action
}

// exitStatus ends a command that has already said all there is to say.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// run carries out a command line and returns the exit code.
func run(ctx context.Context, args []string, w world) int {
	progress := newProgress(w.stderr)
	root := newRoot(w, progress, perform)
	// Without a slice, cobra would read the process's own arguments.
	root.SetArgs(append([]string{}, args...))
	// Cobra would answer a request for help on any word with the list of commands.
	if words := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "help" || arg == "--help" || arg == "-h" }); len(words) == 1 && len(args) == 2 {
		if found, _, _ := root.Find(words); found == root {
			root.SetArgs(words)
		}
	}
	err := root.ExecuteContext(bootstrap.WithProgress(ctx, progress.report))
	progress.finish()
	return exitCode(err, w.stderr)
}

// exitCode prints an error with its hint, and returns the code that stands for it.
func exitCode(err error, stderr io.Writer) int {
	var status exitStatus
	switch {
	case err == nil:
		return 0
	case errors.As(err, &status):
		return int(status)
	}
	_, _ = fmt.Fprintf(stderr, "error: %v\n", err)
	if hint := fault.Hint(err); hint != "" {
		_, _ = fmt.Fprintf(stderr, "hint: %s\n", hint)
	}
	if fault.IsUsage(err) {
		return 2
	}
	return 1
}

// perform runs a command whose flags are parsed.
func perform(ctx context.Context, c *call) error {
	// An empty name, as from a variable that is not set, must not run the command on this host.
	if c.flags.Changed("kubeconfig") {
		trustPublicCAs()
		return c.send(ctx)
	}
	c.progress.repeats = c.command.hidden
	if c.command.onHost {
		if err := c.enterHost(ctx); err != nil {
			return err
		}
	}
	if !c.command.private {
		trustPublicCAs()
	}
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.timeout, fmt.Errorf("timed out after %s", c.timeout))
		defer cancel()
	}
	return c.namedError(c.act(bootstrap.WithProgress(ctx, c.reportNamed)))
}

// newCall declares a command's flags in flags.
func newCall(cmd command, flags *pflag.FlagSet, w world, progress *progress) *call {
	c := &call{world: w, command: cmd, flags: flags, progress: progress, report: progress.report}
	flags.SortFlags = false
	if c.act = cmd.setup(c); bootstrap.IsClusterWide(cmd.name) {
		c.remoteFlags()
	}
	return c
}
