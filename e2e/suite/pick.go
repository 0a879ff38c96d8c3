package main

import (
	"bytes"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
)

var testFunction = regexp.MustCompile(`(?m)^func (Test\w+)\(\w+ \*testing\.T\)`)

// scenarios returns the sorted names of the tests that need the tag e2e. It reads the source, since
// `go test -list` would wait for the lab and then take it down.
func scenarios(tree fs.FS) (names []string, err error) {
	err = fs.WalkDir(tree, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(tree, path)
		if bytes.HasPrefix(source, []byte("//go:build e2e")) {
			for _, match := range testFunction.FindAllSubmatch(source, -1) {
				names = append(names, string(match[1]))
			}
		}
		return err
	})
	slices.Sort(names)
	return names, err
}

// pick returns the scenarios of one part that match a pattern of `go test -run`. The parts take the
// scenarios in turn, so that the long ones with like names are spread over them.
func pick(all []string, pattern, part string) (picked []string, err error) {
	var index, count int
	if _, err := fmt.Sscanf(part+"\n", "%d/%d\n", &index, &count); err != nil || index < 1 || index > count {
		return nil, fmt.Errorf("PART is %q: write it like 2/4, for the second of four parts", part)
	}
	top, _, _ := strings.Cut(pattern, "/")
	matcher, err := regexp.Compile(top)
	if err != nil {
		return nil, fmt.Errorf("read RUN: %w", err)
	}
	for i, name := range all {
		if i%count == index-1 && matcher.MatchString(name) {
			picked = append(picked, name)
		}
	}
	if len(picked) == 0 {
		return nil, fmt.Errorf("no scenario of part %s matches %q; they are %s", part, pattern, strings.Join(all, ", "))
	}
	return picked, nil
}
