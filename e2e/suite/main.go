// Command suite is `make e2e-full`. It runs the scenarios and records the result of each as it ends,
// so that a whole pass can be made in parts, and resumed after an interruption.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"example.com/bootstrap/e2e/lab/parts"
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	pattern := pflag.String("run", ".", "run only the scenarios that match, as `go test -run` does")
	part := pflag.String("part", "1/1", "run only this part of the scenarios, such as 2/4")
	resume := pflag.String("resume", "", "leave out the scenarios that have passed on this commit or a later one")
	pflag.Parse()

	all, err := scenarios(os.DirFS("e2e"))
	if err != nil {
		return err
	}
	dir, err := parts.CacheDir()
	if err != nil {
		return err
	}
	record, err := openRecord(filepath.Join(dir, "scenarios.json"))
	if err != nil {
		return err
	}
	picked, err := pick(all, *pattern, *part)
	if err != nil {
		return err
	}
	if *resume != "" {
		// These are that commit and the ones after it.
		commits, err := git(ctx, "rev-list", "HEAD", "--not", *resume+"^@")
		if err != nil {
			return fmt.Errorf("RESUME must name a commit, such as HEAD: %w", err)
		}
		picked = record.notPassedOn(picked, strings.Fields(commits))
	}
	if len(picked) > 0 {
		_, steps, _ := strings.Cut(*pattern, "/")
		err = goTest(ctx, picked, steps, record, pflag.Args())
	}
	record.print(os.Stdout, all)
	return err
}

// goTest runs the scenarios. With a pattern for their steps it records nothing, since it runs only some.
func goTest(ctx context.Context, names []string, steps string, r *record, flags []string) error {
	commit, err := git(ctx, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")
	if err != nil {
		return err
	}
	args := []string{
		"test", "-tags", "e2e,full", "-p", "1", "-json", "-count", "1", "-timeout", "12h",
		"-run", "^(" + strings.Join(names, "|") + ")$/" + steps, "./e2e/...",
	}
	cmd := exec.CommandContext(ctx, "go", append(args, flags...)...)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	err = follow(events, os.Stdout, func(name string, res result) error {
		if res.Commit = commit; steps != "" {
			return nil
		}
		return r.set(name, res)
	})
	return errors.Join(err, events.Close(), cmd.Wait())
}

func git(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), err
}
