package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// OS is the operating system's file system.
var OS FS = osFS{}

type osFS struct{}

var openFlags = [...]int{
	ReadOnly:  os.O_RDONLY,
	ReadWrite: os.O_RDWR,
	Create:    os.O_RDWR | os.O_CREATE,
	Overwrite: os.O_RDWR | os.O_CREATE | os.O_TRUNC,
}

func (osFS) Open(path string, mode Mode) (File, error) {
	f, err := openFile(path, openFlags[mode], 0o640)
	if err != nil {
		return nil, err
	}
	return &osFile{File: f, fd: f.Fd()}, nil
}

func (osFS) List(dir string) ([]Entry, error) {
	f, err := openDir(dir)
	if err != nil {
		return nil, err
	}
	found, err := f.ReadDir(0)
	if err := errors.Join(err, f.Close()); err != nil {
		return nil, err
	}
	slices.SortFunc(found, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	entries := make([]Entry, 0, len(found))
	for _, e := range found {
		entry := Entry{Name: e.Name(), IsDir: e.IsDir()}
		if !entry.IsDir {
			// Stat follows links, so a partition may be moved to another volume.
			info, err := os.Stat(dir + string(os.PathSeparator) + entry.Name)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err != nil {
				return nil, err
			}
			entry.IsDir = info.IsDir()
			if !entry.IsDir {
				entry.Size = info.Size()
			}
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func (osFS) Mkdir(path string) error      { return os.Mkdir(path, 0o750) }
func (osFS) Rename(from, to string) error { return os.Rename(from, to) }
func (osFS) Remove(path string) error     { return os.Remove(path) }
func (osFS) RemoveAll(path string) error  { return os.RemoveAll(path) }

func (osFS) Lock(path string) (io.Closer, error) {
	f, err := os.OpenFile(path, openFlags[Create], 0o640)
	if err != nil {
		return nil, err
	}
	if err := lock(f); err != nil {
		return nil, errors.Join(&fs.PathError{Op: "lock", Path: path, Err: err}, f.Close())
	}
	return f, nil
}

type osFile struct {
	*os.File
	fd uintptr
}

func (f *osFile) Descriptor() (uintptr, bool) { return f.fd, true }

func (f *osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// Link gives a file a second name, which may be in another folder. The name survives a
// power loss once that folder is synced. Not every file system can do it, and none can
// across volumes, so a caller must be ready to copy the file instead.
func Link(disk FS, from, to string) error {
	if disk != OS {
		return errors.ErrUnsupported
	}
	return os.Link(from, to)
}
