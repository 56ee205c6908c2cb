// Package volume holds what the logs of one data folder share: the cache of open files,
// the limits on background disk work, and the right to use each partition's folder.
//
// This package is the broker's own and may change in any release.
package volume

import (
	"cmp"
	"errors"
	"hash/fnv"
	"io/fs"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// Options are the limits that a volume's logs share. Zero selects a default.
type Options struct {
	// MaxOpenFiles caps the cache of open files, 1,024 by default. When leases pin
	// that many, further reads are copied into memory.
	MaxOpenFiles int
	// ScrubBytesPerSecond paces the scrub of all logs together, 8 MiB by default.
	ScrubBytesPerSecond int64
	// CleanerBytes bounds the key table of compaction, 128 MiB by default. A key
	// takes 48 bytes; more keys than fit take more passes.
	CleanerBytes int64
	// Spend is asked before compaction, or the copying of records to set aside, writes
	// that many bytes, and may refuse. By default everything is allowed.
	Spend func(bytes int64) bool
	// ClosedCleanly is asked whether the log in a folder was closed without an error and has
	// not been opened since. Opening such a log saves an fsync. By default no log was.
	ClosedCleanly func(dir string) bool
	Logger        *slog.Logger
}

// Semaphore bounds how many goroutines, and so how many threads, do one kind of disk work.
type Semaphore chan struct{}

// Volume is safe for concurrent use.
type Volume struct {
	Options
	// Workers is for opening, syncing, cutting, scrubbing and closing logs.
	Workers Semaphore
	// Deletions is for expired segments, which must not queue behind slow fsyncs.
	Deletions Semaphore
	// Checks is for verifying batches before they are served.
	Checks Semaphore
	// Cleaner admits one compaction, so that CleanerBytes bounds the broker and not each log.
	Cleaner Semaphore
	// Loads is for bringing into the page cache the headers that locate a reader's batches.
	Loads Semaphore

	disk  vfs.FS
	files fileCache

	mu      sync.Mutex
	folders map[string]*Folder
	// nextScrub is when the next step of any scrub may start, and lastClock the last time seen.
	nextScrub, lastClock int64
}

// New returns a volume with no open log.
func New(disk vfs.FS, options Options) *Volume {
	options.ScrubBytesPerSecond = cmp.Or(options.ScrubBytesPerSecond, 8<<20)
	options.CleanerBytes = cmp.Or(options.CleanerBytes, 128<<20)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	if options.Spend == nil {
		options.Spend = func(int64) bool { return true }
	}
	v := &Volume{
		Options: options, disk: disk, folders: map[string]*Folder{},
		Workers: make(Semaphore, 32), Deletions: make(Semaphore, 8), Checks: make(Semaphore, 64), Cleaner: make(Semaphore, 1), Loads: make(Semaphore, 64),
		files: fileCache{disk: disk, logger: options.Logger, limit: cmp.Or(options.MaxOpenFiles, 1024)},
	}
	v.files.idle.prev, v.files.idle.next = &v.files.idle, &v.files.idle
	return v
}

// Claim takes a partition's folder over. Every earlier claim to it lapses.
func (v *Volume) Claim(dir string) Claim {
	v.mu.Lock()
	defer v.mu.Unlock()
	f := v.folders[dir]
	if f == nil {
		hash := fnv.New32a()
		hash.Write([]byte(dir))
		f = &Folder{Volume: v, Disk: v.disk, Dir: dir, Jitter: int64(hash.Sum32())}
		v.folders[dir] = f
	}
	return Claim{f, f.generation.Add(1)}
}

// Release blocks until no job touches the folder, and keeps any from starting.
// Call it before the folder is removed or renamed.
func (v *Volume) Release(dir string) {
	c := v.Claim(dir)
	c.access.Lock()
	defer c.access.Unlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	if c.Valid() && v.folders[dir] == c.Folder {
		delete(v.folders, dir)
	}
}

// Close stops every log without syncing it, waits for running jobs, and closes
// the files that no lease holds.
func (v *Volume) Close() error {
	v.mu.Lock()
	folders := slices.Collect(maps.Values(v.folders))
	v.mu.Unlock()
	for _, f := range folders {
		f.generation.Add(1)
	}
	for _, f := range folders {
		f.access.Lock()
		f.access.Unlock() //nolint:staticcheck // Taking the lock is the wait.
	}
	return v.files.close()
}

// ReserveScrub returns the time, in Unix milliseconds, at which a scrub may read that many bytes.
func (v *Volume) ReserveScrub(bytes, now int64) int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	// The logs' readings of the clock may be a little out of order. A larger step means that it was set back.
	setBack := v.lastClock - now
	if setBack > 1000 {
		v.nextScrub -= setBack
	}
	start := max(v.nextScrub, now)
	v.nextScrub, v.lastClock = start+bytes*1000/v.ScrubBytesPerSecond, now
	return start
}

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

func (f *Folder) Path(name string) string { return filepath.Join(f.Dir, name) }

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
