package etcd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sys/unix"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
)

// ErrDamagedSnapshot is the error of a snapshot whose content does not match the hash at its end.
var ErrDamagedSnapshot = errors.New("the snapshot is cut off or damaged: it does not match its hash")

// SaveSnapshot streams the database of the client's one endpoint to path, as etcdctl saves it. It works from
// etcd 3.2, and only ctx bounds it. The hash that etcd sends ends the file, and is checked by whoever reads that.
func (c *Client) SaveSnapshot(ctx context.Context, path string) error {
	status, err := c.Describe(ctx)
	if err != nil {
		return err
	}
	if err := CheckRoom(filepath.Dir(path), status.Size); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := etcdserverpb.NewMaintenanceClient(c.ActiveConnection()).Snapshot(ctx, &etcdserverpb.SnapshotRequest{}, new(Buffer).use())
	if err != nil {
		return fmt.Errorf("ask for a snapshot: %w", err)
	}
	return atomicfile.Fill(path, 0o600, func(file io.Writer) error {
		// etcd sends 32 KiB at a time, and the kernel takes larger writes with less work.
		w := bufio.NewWriterSize(file, 256<<10)
		for {
			resp, err := stream.Recv()
			if errors.Is(err, io.EOF) {
				return w.Flush()
			} else if err != nil {
				return err
			}
			if _, err := w.Write(resp.Blob); err != nil {
				return err
			}
		}
	})
}

// CheckRoom keeps a snapshot from filling a disk that etcd may be on too.
func CheckRoom(dir string, size int64) error {
	// spare is what etcd sets aside for its next two log files.
	const spare = 128 << 20
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return fmt.Errorf("measure the disk of %s: %w", dir, err)
	}
	if free := int64(disk.Bavail) * int64(disk.Bsize); free < size+spare {
		return fault.New(fmt.Sprintf("%s has %d MiB free, and a snapshot needs %d", dir, free>>20, (size+spare)>>20), "free some disk space there")
	}
	return nil
}
