//go:build !linux

package resident

func releaseProgram() {}
