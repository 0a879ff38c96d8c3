package atomicfile

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Pace waits for the part of f that is on its way to the disk, and sends off what has been written since.
// Called after each PaceBytes, it keeps the disk's queue short: a large file that is flushed in one
// piece holds up every other sync on that disk, etcd's too. It is no substitute for a Sync.
func Pace(f *os.File) error {
	err := unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
	// A write error is reported only once, so the Sync that follows would miss it.
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EPERM) {
		return nil
	}
	return os.NewSyscallError("sync_file_range", err)
}

// Evict starts writing f out, and drops what is written from the page cache, where gigabytes that
// nobody reads would push out what the host needs. It is only advice: a later Sync reports any failure.
func Evict(f *os.File) {
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
}
