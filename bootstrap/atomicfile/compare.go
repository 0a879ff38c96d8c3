package atomicfile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
)

// SameContent compares two large files. The second may be absent.
func SameContent(a, b string) (bool, error) {
	var (
		files [2]*os.File
		infos [2]fs.FileInfo
	)
	for i, path := range []string{a, b} {
		f, err := os.Open(path)
		if i == 1 && errors.Is(err, fs.ErrNotExist) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		defer f.Close()
		if infos[i], err = f.Stat(); err != nil {
			return false, err
		}
		files[i] = f
	}
	if same := os.SameFile(infos[0], infos[1]); same || infos[0].Size() != infos[1].Size() {
		return same, nil
	}
	x, y := make([]byte, 1<<17), make([]byte, 1<<17)
	for {
		n, err := files[0].Read(x)
		if err == io.EOF {
			return true, nil
		} else if err != nil {
			return false, err
		}
		if _, err := io.ReadFull(files[1], y[:n]); err != nil || !bytes.Equal(x[:n], y[:n]) {
			return false, err
		}
	}
}
