//go:build !linux

package proxy

import (
	"io"
	"net"
)

// relay copies src to dst until src ends.
func relay(dst, src net.Conn) error {
	_, err := io.Copy(dst, src)
	return err
}

func unpace(net.Conn) {}
