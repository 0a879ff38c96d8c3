package backup

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/internal/agent"
	"example.com/bootstrap/bootstrap/internal/etcd"
	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/snapshot"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/internal/atomicfile"
	"example.com/bootstrap/internal/fault"
)

// Opened is a snapshot on this host's disk. It has not been verified.
type Opened struct {
	// Name is for a person.
	Name, Path string
	// Manifest is nil for a snapshot alone.
	Manifest *Manifest
}

const fetchedName = "fetched" + snapshotSuffix

// Open brings a copy to this host, into the folder work if it must. A copy in a store needs no self.
func (c Copy) Open(ctx context.Context, self state.Self, key RecoveryKey, work string) (o Opened, err error) {
	o = Opened{Name: c.Name, Path: filepath.Join(work, fetchedName)}
	switch {
	case c.store != nil:
		o.Manifest, err = c.store.Open(ctx, c.Entry, key, o.Path)
	case c.host.Identity() == self.Host.Identity():
		o.Path = Path(self, c.Entry)
		o.Manifest, err = readManifest(o.Path)
	default:
		if err = etcd.CheckRoom(work, c.Size); err == nil {
			err = Fetch(ctx, self, c.host, FileRoute(), c.Name, o.Path)
		}
	}
	if err != nil {
		err = fmt.Errorf("%s in %s: %w", c.Name, c.Place, err)
	}
	return o, err
}

// Fetch writes what a host streams to a file.
func Fetch(ctx context.Context, self state.Self, from peers.Peer, route agent.Route[string, io.ReadCloser], name, to string) error {
	client, err := peers.Dial(self, time.Now())
	if err != nil {
		return err
	}
	defer client.Close()
	body, err := agent.Open(ctx, client, from.Agent(), route, name)
	if err != nil {
		return err
	}
	defer body.Close()
	return atomicfile.Copy(to, body, 0o600)
}

// OpenFile takes a snapshot, or an object of a store, which it unpacks into the folder work. With unhashed it
// takes the database of a data directory.
func OpenFile(ctx context.Context, path string, key RecoveryKey, unhashed bool, work string) (o Opened, err error) {
	f, err := os.Open(path)
	if err != nil {
		return o, fault.Usage(err)
	}
	defer f.Close()
	o = Opened{Name: path, Path: filepath.Join(work, fetchedName)}
	const ageHeader = "age-encryption.org/"
	content := bufio.NewReader(f)
	// A file that is shorter is refused when it is verified.
	switch head, _ := content.Peek(len(ageHeader)); {
	case string(head) == ageHeader:
		o.Manifest, err = unpack(content, key, o.Path)
	case unhashed:
		err = snapshot.Copy(ctx, path, o.Path)
	default:
		o.Path = path
		o.Manifest, err = readManifest(path)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return o, err
}

// Files returns the names under which a backup's snapshot and manifest lie side by side.
func Files(stem string) (snapshot, manifest string) {
	return stem + snapshotSuffix, stem + manifestSuffix
}

// IsFile reports whether the user means a file by word, and not a snapshot's name.
func IsFile(word string) bool {
	_, err := os.Stat(word)
	return word != Latest && (err == nil || strings.ContainsRune(word, filepath.Separator))
}
