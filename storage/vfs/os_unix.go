//go:build unix

package vfs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

var errNoSpace error = unix.ENOSPC

// openFile is os.OpenFile without the five system calls in which that tries to add the file to Go's poller.
func openFile(path string, flags int, permissions uint32) (*os.File, error) {
	for optional := noAccessTime; ; {
		switch fd, err := unix.Open(path, flags|optional|unix.O_CLOEXEC, permissions); {
		case err == nil:
			return os.NewFile(uintptr(fd), path), nil
		case errors.Is(err, unix.EPERM) && optional != 0:
			optional = 0 // Only a file's owner may ask for it.
		case !errors.Is(err, unix.EINTR):
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

func openDir(dir string) (*os.File, error) { return openFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0) }

func (osFS) SyncDir(dir string) error {
	f, err := openDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (osFS) Space(dir string) (Space, error) {
	var s unix.Statfs_t
	if err := unix.Statfs(dir, &s); err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return spaceOf(&s), nil
}

func spaceOf(s *unix.Statfs_t) Space {
	block := blockSize(s)
	return Space{Total: int64(s.Blocks) * block, Usable: int64(s.Bavail) * block}
}

// lock uses flock, which unlike fcntl also keeps out a second broker in this process.
func lock(f *os.File) error {
	err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}
