package vfs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
)

var errNoSpace error = windows.ERROR_DISK_FULL

var openFile, openDir = os.OpenFile, os.Open

// SyncDir only checks the folder: Windows cannot sync one, and NTFS journals names.
func (osFS) SyncDir(dir string) error {
	_, err := os.Stat(dir)
	return err
}

func (osFS) Space(dir string) (Space, error) {
	var usable, total, free uint64
	name, err := windows.UTF16PtrFromString(dir)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &usable, &total, &free)
	}
	if err != nil {
		return Space{}, &fs.PathError{Op: "GetDiskFreeSpaceEx", Path: dir, Err: err}
	}
	return Space{Total: int64(total), Usable: int64(usable)}, nil
}

func lock(f *os.File) error {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, new(windows.Overlapped))
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return err
}
