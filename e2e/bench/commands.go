package main

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"example.com/bootstrap/e2e/lab"
)

//go:embed commands.bash
var commandsScript string

const (
	commandsDir = "/var/tmp/commands"
	// inCommandsDir starts every script of the part.
	inCommandsDir = "cd " + commandsDir + "\n"
	commandRuns   = 3
)

// commands times each of timedCommands on master1 of our cluster, at the usual size and at ten times that.
// A command that fails does not stop the others.
func (b *bench) commands(ctx context.Context, c *built) (failures error) {
	p, isOurs := c.side.(*product)
	if !isOurs {
		return nil
	}
	master, all := c.lab.Host("master1"), timedCommands()
	if err := cmp.Or(awaitHealth(ctx, master), master.WriteFile(ctx, commandsDir+"/keys/first", p.files.RecoveryKey, 0o600)); err != nil {
		return err
	}
	// The role command may have given the image only to containerd, and `docker run` needs it too.
	if _, err := master.Run(ctx, "bootstrap", "bundle", "load", ownBundle); err != nil {
		return err
	}
	lines, had := make([]string, len(all)), "0"
	for _, size := range []string{"1", "10"} {
		for _, args := range [][]string{{"inputs", size}, {"grow", had, size}} {
			out, err := master.Sh(ctx, "exec 2>&1\n"+inCommandsDir+commandsScript, args...)
			if _, _ = fmt.Fprintln(b.log, out); err != nil {
				return errors.Join(failures, err)
			}
		}
		for i, command := range all {
			if command.input == "" && had != "0" {
				continue
			}
			input := "none"
			if command.input != "" {
				input = command.input + ", " + size + "x"
			}
			figures, err := command.measure(ctx, master)
			if err != nil {
				figures, failures = "failed", errors.Join(failures, fmt.Errorf("%s (%s): %w", command, input, err))
			}
			line := fmt.Sprintf("%s\t%s\t%s\n", command, input, figures)
			fmt.Fprint(os.Stderr, line)
			lines[i] += line
		}
		had = size
	}
	return errors.Join(failures, b.commandTable(lines))
}

// String is the command with the names of its flags.
func (c timedCommand) String() string {
	words := strings.Fields(c.args)
	shown := []string{c.name}
	for i, word := range words {
		if strings.HasPrefix(word, "--") && word != "--out" || i > 0 && slices.Contains([]string{"--role", "--format"}, words[i-1]) || word == "-f" {
			shown = append(shown, word)
		}
	}
	return strings.Join(shown, " ")
}

// measure returns three columns: the median seconds and CPU seconds of the binary, and the seconds of one `docker run`.
func (c timedCommand) measure(ctx context.Context, h *lab.Host) (string, error) {
	runs, docker := commandRuns, "in_docker"
	if c.slow {
		runs = 1
	}
	if c.onHost {
		docker = "in_docker_on_host"
	}
	var seconds, cpu []float64
	for _, program := range append(slices.Repeat([]string{"bootstrap"}, runs), docker) {
		took, err := numbers(ctx, h, inCommandsDir+commandsScript, "timed", program, c.before, c.name+" "+c.args)
		if err != nil {
			return "", err
		}
		if code := took[0]; code != 0 && (code != 1 || !c.reports) {
			said, err := h.Sh(ctx, inCommandsDir+"tail -n 15 stdout stderr")
			return "", errors.Join(fmt.Errorf("%s exited with %v:\n%s", program, code, said), err)
		}
		seconds, cpu = append(seconds, took[1]), append(cpu, took[2]+took[3])
	}
	return fmt.Sprintf("%.2f\t%.2f\t%.2f", median(seconds[:runs]), median(cpu[:runs]), seconds[runs]), nil
}

func (b *bench) commandTable(lines []string) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprint(table, "COMMAND\tINPUT\tSECONDS\tCPU\tDOCKER RUN\n", strings.Join(lines, "")) // Flush reports a failure.
	err := table.Flush()
	var others []string
	for _, name := range slices.Sorted(maps.Keys(timedElsewhere())) {
		others = append(others, fmt.Sprintf("%s (%s)", name, timedElsewhere()[name]))
	}
	b.results.figures = append(b.results.figures, fmt.Sprintf("\n%s%s\nOther parts and scenarios time %s.\n", &text, inputsKey, strings.Join(others, ", ")))
	return err
}
