// Package vfs is the seam between the broker and its disk. [OS] is the real
// disk; the testkit has one that can lose power.
//
// Code above this package may rely on three promises only. A file's contents
// survive a power loss once [File.Sync] has returned. The creation, renaming or
// removal of a name survives once [FS.SyncDir] on its folder has returned. And if
// the creation of a name survives, so does that of the folder's earlier names.
//
// This package is the broker's own and may change in any release.
package vfs

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
)

var (
	// ErrLocked means that another process, or another broker in this one, holds a lock.
	ErrLocked = errors.New("locked by another process")
	// ErrNoSpace matches the error of a write to a full disk.
	ErrNoSpace = errNoSpace
	// ErrNotCached means that a read may have to wait for the disk.
	ErrNotCached = errors.New("not in the page cache")
)

// Mode says how a file is opened.
type Mode uint8

const (
	// ReadOnly opens a file that exists.
	ReadOnly Mode = iota
	// ReadWrite opens a file that exists.
	ReadWrite
	// Create is ReadWrite, but makes the file if it is missing.
	Create
	// Overwrite is Create, but empties the file first.
	Overwrite
)

// Entry is a name in a folder.
type Entry struct {
	Name  string
	IsDir bool
	// Size is 0 for a folder.
	Size int64
}

// Space describes the volume that holds a folder, in bytes.
type Space struct {
	Total, Usable int64
}

// FS is a file system. It is safe for concurrent use. Its errors match
// [fs.ErrNotExist] and [fs.ErrExist] where the os package's would.
type FS interface {
	Open(path string, mode Mode) (File, error)
	// Mkdir makes one folder, whose parent must exist.
	Mkdir(path string) error
	// List returns a folder's entries, sorted by name.
	List(dir string) ([]Entry, error)
	// Rename moves a file or a folder within its folder. It replaces a file atomically.
	Rename(from, to string) error
	// Remove removes a file or an empty folder. Open files stay readable.
	Remove(path string) error
	// RemoveAll removes a folder with all in it. A missing one is no error.
	RemoveAll(path string) error
	SyncDir(dir string) error
	// Lock takes an exclusive lock on a file, which it creates, or fails with
	// [ErrLocked]. The lock ends with Close or with the process.
	Lock(path string) (io.Closer, error)
	Space(dir string) (Space, error)
}

// File is an open file. It has no position, and is safe for concurrent use.
type File interface {
	io.ReaderAt
	// ReadCachedAt is ReadAt, but may fail with [ErrNotCached] rather than wait for
	// the disk. A system that cannot tell waits.
	ReadCachedAt(p []byte, position int64) (int, error)
	io.WriterAt
	// WriteVectorAt writes the buffers one after another, with as few system calls
	// as it can. After an error, any prefix of them may have been written.
	WriteVectorAt(buffers [][]byte, position int64) error
	Truncate(size int64) error
	Size() (int64, error)
	// Sync makes the contents durable. After a failure, the kernel may have
	// dropped the unwritten pages, and a second Sync may then report success.
	Sync() error
	// Descriptor returns the operating system's handle, valid until Close.
	Descriptor() (fd uintptr, ok bool)
	Close() error
}

// MkdirAll makes a folder and its missing parents, durably.
func MkdirAll(disk FS, dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	if parent == dir {
		return nil
	}
	err := disk.Mkdir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		if err = MkdirAll(disk, parent); err == nil {
			err = disk.Mkdir(dir)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return disk.SyncDir(parent)
}

// With opens a file for the length of one call.
func With(disk FS, path string, mode Mode, use func(File) error) error {
	file, err := disk.Open(path, mode)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

// RemoveIfExists removes a file. One that is already gone is no error.
func RemoveIfExists(disk FS, path string) error {
	if err := disk.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func ReadFile(disk FS, path string) (data []byte, err error) {
	err = With(disk, path, ReadOnly, func(f File) error {
		size, err := f.Size()
		if err != nil || size == 0 {
			return err
		}
		data = make([]byte, size)
		if n, err := f.ReadAt(data, 0); n < len(data) {
			return &fs.PathError{Op: "read", Path: path, Err: err}
		}
		return nil
	})
	return data, err
}

// WriteFile sets a file's contents, neither atomically nor durably.
func WriteFile(disk FS, path string, data []byte) error {
	return writeFile(disk, path, data, false)
}

// TempSuffix ends the name of the file that an interrupted [ReplaceFile] leaves.
const TempSuffix = ".tmp"

// ReplaceFile sets a file's contents durably. After a crash the file has either
// the old contents or the new. Calls for one path must not overlap.
func ReplaceFile(disk FS, path string, data []byte) error {
	if err := writeFile(disk, path+TempSuffix, data, true); err != nil {
		return err
	}
	if err := disk.Rename(path+TempSuffix, path); err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(path))
}

func writeFile(disk FS, path string, data []byte, sync bool) error {
	return With(disk, path, Overwrite, func(f File) (err error) {
		if len(data) > 0 {
			_, err = f.WriteAt(data, 0)
		}
		if err == nil && sync {
			err = f.Sync()
		}
		return err
	})
}
