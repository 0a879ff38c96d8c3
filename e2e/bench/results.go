package main

import (
	"fmt"
	"os"
	"slices"
)

// ours is the name of the side that every ratio is about.
const ours = "bootstrap"

// series is what one side measured in one row: either trials, or values that are not durations.
type series struct {
	row, by string
	unit    string
	values  []float64
	trials  []*trial
}

// results is all that was measured, in the order in which it came.
type results struct {
	series  []*series
	figures []string
}

func (r *results) find(row, by string) *series {
	if i := slices.IndexFunc(r.series, func(s *series) bool { return s.row == row && s.by == by }); i >= 0 {
		return r.series[i]
	}
	return nil
}

func (r *results) add(row, by, unit string, value float64) *series {
	s := r.find(row, by)
	if s == nil {
		s = &series{row: row, by: by, unit: unit}
		r.series = append(r.series, s)
	}
	s.values = append(s.values, value)
	return s
}

// record keeps a trial, unless err says that it failed.
func (b *bench) record(row, by string, t *trial, err error) error {
	if err != nil {
		return fmt.Errorf("%s, by %s: %w", row, by, err)
	}
	s := b.results.add(row, by, "s", t.seconds)
	s.trials = append(s.trials, t)
	fmt.Fprintf(os.Stderr, "%s, by %s: %.2f s, %.2f CPU s\n", row, by, t.seconds, t.cpu)
	return nil
}

// sample keeps values that are not from a trial, such as a throughput.
func (b *bench) sample(row, by, unit string, values ...float64) {
	for _, value := range values {
		b.results.add(row, by, unit, value)
	}
	fmt.Fprintf(os.Stderr, "%s, by %s: %.4g %s\n", row, by, median(values), unit)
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

// over is the median of one figure of the trials.
func (s *series) over(figure func(*trial) float64) float64 {
	var values []float64
	for _, t := range s.trials {
		values = append(values, figure(t))
	}
	return median(values)
}

func (s *series) cpu() float64 { return s.over(func(t *trial) float64 { return t.cpu }) }
