package volume

import (
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// UnsyncedFlag names an empty file that exists from the start of an fsync of segments until it has
// succeeded. It tells the next recovery that the page cache may hold data that the disk lacks.
const UnsyncedFlag = "troupe.unsynced"

// ErrClosed means that the log was closed, or that its folder was opened again.
var ErrClosed = errors.New("the log is closed")

// Folder is a partition's folder. It outlives each log that is opened on it.
type Folder struct {
	Volume *Volume
	Disk   vfs.FS
	Dir    string
	// Jitter is a fixed number that differs between folders, to keep logs from acting in step.
	Jitter int64
	// SyncFailed is set from a failed fsync until a recovery has written the data again.
	SyncFailed atomic.Bool

	// generation is that of the one valid claim.
	generation atomic.Uint64
	// access is shared by ordinary jobs, and exclusive for opening, cutting and closing.
	access sync.RWMutex
}

// Claim is the right to use a folder. Once it has lapsed, its jobs no longer start, and long ones stop early.
type Claim struct {
	*Folder
	generation uint64
}

// Valid reports whether the claim has not lapsed.
func (c Claim) Valid() bool { return c.Folder.generation.Load() == c.generation }

// Renew makes all copies of a valid claim lapse, while c stays valid. It reports whether c was valid.
func (c *Claim) Renew() bool {
	valid := c.Folder.generation.CompareAndSwap(c.generation, c.generation+1)
	if valid {
		c.generation++
	}
	return valid
}

// Run waits for the semaphore and for access to the folder, and then does the work, unless the claim has lapsed.
func (c Claim) Run(semaphore Semaphore, exclusive bool, work func() error) error {
	semaphore <- struct{}{}
	defer func() { <-semaphore }()
	lock := c.access.RLocker()
	if exclusive {
		lock = &c.access
	}
	lock.Lock()
	defer lock.Unlock()
	if !c.Valid() {
		return ErrClosed
	}
	return work()
}

// Path returns the path of a file in the folder.
func (f *Folder) Path(name string) string { return filepath.Join(f.Dir, name) }

// Warn logs a problem with the folder.
func (f *Folder) Warn(message string, err error) {
	f.Volume.Logger.Warn(message, "folder", f.Dir, "error", err)
}

// With opens a file, outside the cache, for the length of one call.
func (f *Folder) With(name string, mode vfs.Mode, use func(vfs.File) error) error {
	return vfs.With(f.Disk, f.Path(name), mode, use)
}

// Touch creates an empty file, unless there is one of that name.
func (f *Folder) Touch(name string) error {
	return f.With(name, vfs.Create, func(vfs.File) error { return nil })
}

// Rename renames a file within the folder.
func (f *Folder) Rename(from, to string) error { return f.Disk.Rename(f.Path(from), f.Path(to)) }

// Remove removes files. One that is already gone is no error.
func (f *Folder) Remove(names ...string) error {
	for _, name := range names {
		if err := vfs.RemoveIfExists(f.Disk, f.Path(name)); err != nil {
			return err
		}
	}
	return nil
}

// SyncNames makes the creation, renaming and removal of the folder's files durable.
func (f *Folder) SyncNames() error { return f.Disk.SyncDir(f.Dir) }

// SyncParent makes the folder's own name durable.
func (f *Folder) SyncParent() error { return f.Disk.SyncDir(filepath.Dir(f.Dir)) }

// SyncData syncs segments, and remembers a failure. A missing file is a failure too,
// unless mayBeDeleted, which may be nil, says otherwise.
func (f *Folder) SyncData(names []string, mayBeDeleted func(name string) bool) error {
	if len(names) == 0 {
		return nil
	}
	// The flag is created first, because a disk on which an fsync has failed may take nothing
	// more. But a full disk must not stop a sync, or retention could never make room.
	if err := f.Touch(UnsyncedFlag); err != nil && !errors.Is(err, vfs.ErrNoSpace) {
		return err
	}
	for _, name := range names {
		err := f.With(name, vfs.ReadWrite, vfs.File.Sync)
		deleted := errors.Is(err, fs.ErrNotExist) && mayBeDeleted != nil && mayBeDeleted(name)
		if err != nil && !deleted {
			f.SyncFailed.Store(true)
			return err
		}
	}
	if f.SyncFailed.Load() {
		return nil
	}
	return f.Remove(UnsyncedFlag)
}
