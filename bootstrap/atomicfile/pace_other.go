//go:build !linux

package atomicfile

import "os"

// Pace does its work only on Linux.
func Pace(*os.File) error { return nil }

// Evict does its work only on Linux.
func Evict(*os.File) {}
