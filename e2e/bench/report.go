package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
)

// entry names the trials of one side in one row.
type entry struct{ row, side string }

// results is all that was measured.
type results struct {
	trials  map[entry][]*trial
	figures []string
}

// record keeps a trial, unless err says that it failed.
func (b *bench) record(row string, s side, t *trial, err error) error {
	if err != nil {
		return fmt.Errorf("%s, by %s: %w", row, s.name(), err)
	}
	if b.results.trials == nil {
		b.results.trials = map[entry][]*trial{}
	}
	e := entry{row, s.name()}
	b.results.trials[e] = append(b.results.trials[e], t)
	fmt.Fprintf(os.Stderr, "%s, by %s: %.1f s, %.1f CPU s\n", row, s.name(), t.seconds, t.cpu)
	return nil
}

// figure keeps a measurement that has no other side.
func (b *bench) figure(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	b.results.figures = append(b.results.figures, line)
	fmt.Fprintln(os.Stderr, line)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// report prints the table, and draws each row's middle trials. Its last line is the first row's ratio.
func (b *bench) report() error {
	table := tabwriter.NewWriter(b.out, 0, 0, 2, ' ', 0)
	if len(b.results.trials) > 0 {
		_, _ = fmt.Fprintln(table, "MEASURE\tBY\tMEDIAN\tSPREAD\tCPU\tLAST COMMAND\tRATIO")
	}
	var last string
	for _, row := range []string{clusterRow, etcdRow, workerRow} {
		var medians []float64
		var panels []panel
		for _, s := range b.sides {
			trials := b.results.trials[entry{row, s.name()}]
			if len(trials) == 0 {
				continue
			}
			var seconds, cpu, ended []float64
			for _, t := range trials {
				seconds, cpu, ended = append(seconds, t.seconds), append(cpu, t.cpu), append(ended, t.ended)
			}
			middle := slices.Sorted(slices.Values(seconds))[len(seconds)/2]
			medians, panels = append(medians, median(seconds)), append(panels, panel{row + ", by " + s.name(), trials[slices.Index(seconds, middle)]})
			ratio := ""
			if len(medians) == 2 {
				ratio = fmt.Sprintf("%.2f", medians[0]/medians[1])
			}
			if row == clusterRow && ratio != "" {
				last = "ratio " + ratio + "\n"
			}
			_, _ = fmt.Fprintf(table, "%s\t%s\t%.1f s\t%.1f to %.1f\t%.1f s\t%.1f s\t%s\n", row, s.name(), median(seconds), slices.Min(seconds), slices.Max(seconds), median(cpu), median(ended), ratio)
		}
		if len(panels) == 0 {
			continue
		}
		name := strings.ReplaceAll(strings.ToLower(row), " ", "-") + ".svg"
		if err := os.WriteFile(filepath.Join(b.dir, name), timeline(panels), 0o644); err != nil {
			return err
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := fmt.Fprintf(b.out, "%s\n%s", strings.Join(append(b.results.figures, "The timelines are in "+b.dir), "\n"), last)
	return err
}
