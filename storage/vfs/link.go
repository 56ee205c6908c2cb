package vfs

import (
	"errors"
	"os"
)

// Link gives a file a second name, which may be in another folder. The name survives a
// power loss once that folder is synced. Not every file system can do it, and none can
// across volumes, so a caller must be ready to copy the file instead.
func Link(disk FS, from, to string) error {
	if disk != OS {
		return errors.ErrUnsupported
	}
	return os.Link(from, to)
}
