package plan

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhenALoopRunsAndWhatItLogs(t *testing.T) {
	const s = time.Second
	woken := func() <-chan struct{} {
		wake := make(chan struct{}, 1)
		time.AfterFunc(7*s, func() { wake <- struct{}{} })
		return wake
	}
	// Each letter of results is a round: . succeeds, q fails quietly, and any other is an error of its own.
	for name, c := range map[string]struct {
		loop           Loop
		wakes          bool
		results, times string
		logged         int
	}{
		"steady":             {loop: Loop{Every: 10 * s}, results: ".a.", times: "[10s 20s 30s]", logged: 1},
		"at once":            {loop: Loop{Every: 10 * s, AtOnce: true}, results: "..", times: "[0s 10s]"},
		"backing off":        {loop: Loop{Every: 10 * s, Retry: s, MaxRetry: 3 * s}, results: "aaaa.a.", times: "[10s 11s 13s 16s 19s 29s 30s]", logged: 1},
		"a steady retry":     {loop: Loop{Every: s, Retry: 5 * s}, results: "qab.", times: "[1s 6s 11s 16s]", logged: 2},
		"due before a retry": {loop: Loop{Due: func() time.Duration { return 3 * s }, Retry: 2 * s, MaxRetry: time.Minute}, results: ".qq.", times: "[3s 6s 8s 11s]"},
		"woken":              {loop: Loop{Every: OnWake}, wakes: true, results: ".", times: "[7s]"},
		"a lasting error":    {loop: Loop{Every: 6 * time.Minute}, results: "aaa.", times: "[6m0s 12m0s 18m0s 24m0s]", logged: 2},
		"ended in a failure": {loop: Loop{Every: s}, results: "a", times: "[1s]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var (
				log   strings.Builder
				times []time.Duration
				begun = time.Now()
			)
			if c.wakes {
				c.loop.Wake = woken()
			}
			c.loop.Round = func(context.Context) error {
				result := c.results[len(times)]
				if times = append(times, time.Since(begun)); len(times) == len(c.results) {
					cancel()
				}
				switch result {
				case '.':
					return nil
				case 'q':
					return Quiet(errors.New("not yet"))
				}
				return errors.New(string(result))
			}
			Repeat(ctx, slog.New(slog.NewTextHandler(&log, nil)), c.loop)
			if fmt.Sprint(times) != c.times || strings.Count(log.String(), "\n") != c.logged {
				t.Errorf("%s: ran at %v, and logged:\n%s", name, times, &log)
			}
		})
	}
}

func TestFrequentLoopsWakeTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2200*time.Millisecond)
		defer cancel()
		var (
			begun = time.Now()
			times [3][]time.Duration
			loops []Loop
		)
		for i, every := range []time.Duration{beat, 2 * beat, 700 * time.Millisecond} {
			loops = append(loops, Loop{Every: every, Round: func(context.Context) error {
				times[i] = append(times[i], time.Since(begun))
				time.Sleep(10 * time.Millisecond)
				return nil
			}})
		}
		time.Sleep(30 * time.Millisecond)
		Repeat(ctx, slog.New(slog.DiscardHandler), loops...)
		if got := fmt.Sprint(times); got != "[[500ms 1s 1.5s 2s] [1s 2s] [730ms 1.44s 2.15s]]" {
			t.Errorf("ran at %s", got)
		}
	})
}
