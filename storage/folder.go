package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// The files of a partition. Most are a number of 20 digits and a suffix.
const (
	logSuffix       = ".log"
	offsetsSuffix   = ".index"
	timesSuffix     = ".timeindex"
	abortsSuffix    = ".txnindex"
	producersSuffix = ".producers"
	checkpointName  = "troupe.checkpoint"

	// swapSuffix follows the name of a file that compaction has written, and
	// deletedSuffix that of the file that it replaced.
	swapSuffix    = ".swap"
	deletedSuffix = ".deleted"
)

// Marks are empty files. The owner can leave one without an fsync and on a full
// disk, and it cannot tear. Each tells the next recovery something.
const (
	// suspectSuffix: check this segment in full.
	suspectSuffix = ".suspect"
	// epochSuffix: batches past the recovery point may have this leader epoch. No
	// CRC covers an epoch, so a greater one is a flipped bit.
	epochSuffix = ".epoch"
	// startSuffix: the segments below this offset are expired and may be gone, though
	// the checkpoint still lists them.
	startSuffix = ".start"
	// gapsMark: batches past the recovery point may skip offsets.
	gapsMark = "troupe.gaps"
	// unsyncedMark: an fsync did not succeed, so the page cache may hold what the disk lacks.
	unsyncedMark = "troupe.unsynced"
)

const numberDigits = 20

func fileName(number int64, suffix string) string { return fmt.Sprintf("%020d%s", number, suffix) }

// parseFileName must not take the folder's stamp, whose hex may begin with 20 digits,
// for a file of the log.
func parseFileName(name string) (number int64, suffix string, ok bool) {
	if len(name) <= numberDigits || name[0] != '0' || name[numberDigits] != '.' {
		return 0, "", false
	}
	number, err := strconv.ParseInt(name[:numberDigits], 10, 64)
	return number, name[numberDigits:], err == nil
}

// folder is a partition's folder, which outlives each Log opened on it.
type folder struct {
	store *Store
	disk  vfs.FS
	dir   string
	// spread is a number of this folder's own, to keep logs from acting in step.
	spread int64

	// generation rises whenever the folder changes hands. Work of an earlier
	// generation does not start, and long work stops early.
	generation atomic.Uint64
	// access is shared by jobs, and exclusive for opening, cutting and closing.
	access sync.RWMutex
	// syncFailed is set from a failed fsync until a recovery has made up for it.
	syncFailed atomic.Bool
}

func (f *folder) exclusively(generation uint64, work func() error) error {
	return f.run(f.store.workers, &f.access, generation, work)
}

func (f *folder) run(semaphore chan struct{}, lock sync.Locker, generation uint64, work func() error) error {
	semaphore <- struct{}{}
	defer func() { <-semaphore }()
	lock.Lock()
	defer lock.Unlock()
	if f.generation.Load() != generation {
		return ErrClosed
	}
	return work()
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) warn(message string, err error) {
	f.store.options.Logger.Warn(message, "folder", f.dir, "error", err)
}

// with opens a file outside the cache for the length of one call.
func (f *folder) with(name string, mode vfs.Mode, use func(vfs.File) error) error {
	file, err := f.disk.Open(f.path(name), mode)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

// touch creates an empty file, unless there is one of that name.
func (f *folder) touch(name string) error {
	return f.with(name, vfs.Create, func(vfs.File) error { return nil })
}

// exists is true unless the file is known to be missing.
func (f *folder) exists(name string) bool {
	return !errors.Is(f.with(name, vfs.ReadOnly, func(vfs.File) error { return nil }), fs.ErrNotExist)
}

// remove removes files. One that is already gone is no error.
func (f *folder) remove(names ...string) error {
	for _, name := range names {
		if err := f.disk.Remove(f.path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// syncData syncs segments. The mark comes first, because a disk on which an fsync
// has failed may take nothing more.
func (f *folder) syncData(names ...string) error {
	if len(names) == 0 {
		return nil
	}
	// A full disk must not stop a sync, or retention could never make room.
	if err := f.touch(unsyncedMark); err != nil && !errors.Is(err, vfs.ErrNoSpace) {
		return err
	}
	for _, name := range names {
		if err := f.with(name, vfs.ReadWrite, vfs.File.Sync); err != nil {
			f.syncFailed.Store(true)
			return err
		}
	}
	if f.syncFailed.Load() {
		return nil
	}
	return f.clearSyncFailure()
}

func (f *folder) clearSyncFailure() error {
	f.syncFailed.Store(false)
	return f.remove(unsyncedMark)
}
