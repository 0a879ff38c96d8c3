//go:build !linux

package supply

import "os"

func evict(*os.File) {}
