package resident

import (
	"fmt"
	"os"
	"reflect"
	"strings"

	"golang.org/x/sys/unix"
)

// releaseProgram unmaps the pages of this program's file, and marks them as the first that the kernel
// should reuse. Until it does, those still in use come back from the page cache at no cost in disk reads.
func releaseProgram() {
	smaps, _ := os.ReadFile("/proc/self/smaps") // Without it nothing is released.
	for _, m := range unchanged(string(smaps), reflect.ValueOf(releaseProgram).Pointer()) {
		// Both are only advice, and kernels before 5.4 don't know the first.
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_COLD)
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED)
	}
}

type mapping struct {
	start, end uintptr
	// file is a device and an inode.
	file string
}

// unchanged returns the mappings of the file that holds code, but for those that differ or could come
// to differ from it. Unmapping would undo a change, such as a relocation or a debugger's breakpoint.
func unchanged(smaps string, code uintptr) (found []mapping) {
	var (
		m                   mapping
		clean               []mapping
		mode, offset        string
		device, inode, ours string
	)
	for line := range strings.Lines(smaps) {
		var start, end uintptr
		if _, err := fmt.Sscanf(line, "%x-%x %s %s %s %s", &start, &end, &mode, &offset, &device, &inode); err == nil {
			if m = (mapping{start, end, device + " " + inode}); start <= code && code < end && inode != "0" {
				ours = m.file
			}
		} else if size, ok := strings.CutPrefix(line, "Anonymous:"); ok && strings.TrimSpace(size) == "0 kB" && !strings.Contains(mode, "w") {
			clean = append(clean, m)
		}
	}
	for _, m := range clean {
		if m.file == ours {
			found = append(found, m)
		}
	}
	return found
}
