package datadir

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// InUse reports whether a broker is known to be running on a folder. It creates nothing.
func InUse(disk vfs.FS, path string) bool {
	entries, err := disk.List(path)
	if err != nil || !slices.ContainsFunc(entries, func(e vfs.Entry) bool { return e.Name == lockName }) {
		return false
	}
	lock, err := disk.Lock(filepath.Join(path, lockName))
	if err == nil {
		err = lock.Close()
	}
	return errors.Is(err, vfs.ErrLocked)
}
