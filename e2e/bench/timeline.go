package main

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/fnv"
	"html"
	"slices"
)

// panel is one trial in a picture.
type panel struct {
	title string
	*trial
}

// The picture's measures, in pixels.
const (
	margin, width, lane = 70, 1100, 15
	letter              = 5.6
)

// timeline draws trials on one scale, as SVG. A host's steps that overlap get lanes of their own, and
// those too short to see are left out.
func timeline(panels []panel) []byte {
	var length float64
	for _, p := range panels {
		length = max(length, p.seconds)
		for _, s := range p.spans {
			length = max(length, s.end)
		}
	}
	x := func(seconds float64) float64 { return margin + seconds/length*width }
	var body bytes.Buffer
	y := 0
	for _, p := range panels {
		y += 2 * lane
		top := y
		fmt.Fprintf(&body, `<text x="4" y="%d" font-size="13" font-weight="bold">%s: %.1f s, %.1f CPU s</text>`+"\n", y-6, html.EscapeString(p.title), p.seconds, p.cpu)
		spans := slices.SortedFunc(slices.Values(p.spans), func(a, b span) int { return cmp.Or(cmp.Compare(a.host, b.host), cmp.Compare(a.start, b.start)) })
		var host string
		// ends holds where each of the host's lanes is free from.
		var ends []float64
		for _, s := range spans {
			left, right := x(s.start), x(s.end)
			if right-left < 3 {
				continue
			}
			if s.host != host {
				y += len(ends)*lane + 4
				host, ends = s.host, nil
				fmt.Fprintf(&body, `<text x="4" y="%d">%s</text>`+"\n", y+11, host)
			}
			i := slices.IndexFunc(ends, func(end float64) bool { return end <= left+1 })
			if i < 0 {
				i, ends = len(ends), append(ends, 0)
			}
			ends[i] = right
			bar(&body, s, left, right, y+i*lane)
		}
		y += len(ends) * lane
		fmt.Fprintf(&body, `<path d="M%.1f %dV%d" stroke="crimson"/>`+"\n", x(p.seconds), top, y)
	}
	for second, step := 0, max(1, int(length/50)*5); float64(second) <= length; second += step {
		fmt.Fprintf(&body, `<text x="%.1f" y="%d">|%d</text>`+"\n", x(float64(second)), y+lane, second)
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="10">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, 2*margin+width, y+2*lane, &body)
}

func bar(w *bytes.Buffer, s span, left, right float64, y int) {
	hue := fnv.New32()
	_, _ = hue.Write([]byte(s.step)) // A hash takes all.
	fmt.Fprintf(w, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="hsl(%d,60%%,80%%)"><title>%s %s: %.1f to %.1f s</title></rect>`,
		left, y, right-left, lane-1, hue.Sum32()%360, s.host, html.EscapeString(s.step), s.start, s.end)
	label := s.step[:min(len(s.step), int((right-left-2)/letter))]
	fmt.Fprintf(w, `<text x="%.1f" y="%d">%s</text>`+"\n", left+2, y+11, html.EscapeString(label))
}
