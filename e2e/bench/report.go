package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
)

// rows groups the series, with ours first in each row.
func (r *results) rows() (rows [][]*series) {
	for _, s := range r.series {
		switch i := slices.IndexFunc(rows, func(row []*series) bool { return row[0].row == s.row }); {
		case i < 0:
			rows = append(rows, []*series{s})
		case s.by == ours:
			rows[i] = slices.Insert(rows[i], 0, s)
		default:
			rows[i] = append(rows[i], s)
		}
	}
	return rows
}

// report prints the table, and draws the trials. A baseline's line has our median divided by its own.
// The last line is the first row's ratio.
func (b *bench) report() error {
	table := tabwriter.NewWriter(b.out, 0, 0, 2, ' ', 0)
	if len(b.results.series) > 0 {
		_, _ = fmt.Fprintln(table, "MEASURE\tBY\tRUNS\tMEDIAN\tSPREAD\tCPU\tLAST COMMAND\tRATIO\tCPU RATIO")
	}
	var last string
	for _, row := range b.results.rows() {
		for _, s := range row {
			var cpu, ended, ratio, cpuRatio string
			if len(s.trials) > 0 {
				cpu, ended = fmt.Sprintf("%.3g s", s.cpu()), fmt.Sprintf("%.3g s", s.over(func(t *trial) float64 { return t.ended }))
			}
			if first := row[0]; first.by == ours && s != first {
				if ratio = fmt.Sprintf("%.2f", median(first.values)/median(s.values)); cpu != "" {
					cpuRatio = fmt.Sprintf("%.2f", first.cpu()/s.cpu())
				}
				if s.row == clusterRow {
					last = "ratio " + ratio + "\n"
				}
			}
			_, _ = fmt.Fprintf(table, "%s\t%s\t%d\t%.4g %s\t%.4g to %.4g\t%s\t%s\t%s\t%s\n", s.row, s.by, len(s.values), median(s.values), s.unit,
				slices.Min(s.values), slices.Max(s.values), cpu, ended, ratio, cpuRatio)
		}
		if err := b.draw(row); err != nil {
			return err
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := fmt.Fprintf(b.out, "%s\n%s", strings.Join(append(b.results.figures, "The timelines are in "+b.dir), "\n"), last)
	return err
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// draw shows each side's middle trial, and our slowest.
func (b *bench) draw(row []*series) error {
	var panels []panel
	for _, s := range row {
		trials := slices.SortedFunc(slices.Values(s.trials), func(a, b *trial) int { return cmp.Compare(a.seconds, b.seconds) })
		if len(trials) == 0 {
			return nil
		}
		middle, slowest := (len(trials)-1)/2, len(trials)-1
		panels = append(panels, panel{s.row + ", by " + s.by, trials[middle]})
		if s.by == ours && slowest != middle {
			panels = append(panels, panel{"The slowest run by " + s.by, trials[slowest]})
		}
	}
	name := strings.Trim(notInName.ReplaceAllString(strings.ToLower(row[0].row), "-"), "-") + ".svg"
	return os.WriteFile(filepath.Join(b.dir, name), timeline(panels), 0o644)
}
