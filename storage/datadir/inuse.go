package datadir

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// Exists reports whether a folder is a broker's. It creates nothing.
func Exists(disk vfs.FS, path string) bool { return has(disk, path, identityName) }

func has(disk vfs.FS, path, name string) bool {
	entries, err := disk.List(path)
	return err == nil && slices.ContainsFunc(entries, func(e vfs.Entry) bool { return e.Name == name })
}

// InUse reports whether a broker is known to be running on a folder. It creates nothing.
func InUse(disk vfs.FS, path string) bool {
	if !has(disk, path, lockName) {
		return false
	}
	lock, err := disk.Lock(filepath.Join(path, lockName))
	if err == nil {
		err = lock.Close()
	}
	return errors.Is(err, vfs.ErrLocked)
}
