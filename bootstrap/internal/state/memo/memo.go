// Package memo spares a daemon from decoding files that have not changed.
package memo

import (
	"os"
	"slices"
	"sync"
)

// Value is what was last read from some files. Its zero value is ready. All callers get the same value, and must not change it.
type Value[T any] struct {
	mu    sync.Mutex
	files []os.FileInfo
	value T
}

// Get calls read unless the files are as they were before its last success. If read fails, Get returns that error with
// the last value that could be read.
func (v *Value[T]) Get(read func() (T, error), paths ...string) (T, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	files := make([]os.FileInfo, len(paths))
	for i, path := range paths {
		files[i], _ = os.Stat(path) // read knows what a missing file means.
	}
	if slices.EqualFunc(files, v.files, same) {
		return v.value, nil
	}
	value, err := read()
	if err == nil {
		v.files, v.value = files, value
	}
	return v.value, err
}

func same(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size()
}
