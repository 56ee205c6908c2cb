package storage

import (
	"errors"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

// fullDiskRetryMs is the pause after a checkpoint that found no room.
const fullDiskRetryMs = 1000

// syncTask makes the log durable up to where it ended when the task was planned.
// With a checkpoint it also moves the recovery point there and deletes the obsolete files.
type syncTask struct {
	folder *volume.Folder
	file   *checkpointFile
	// dirty does not change during the run, since the owner may read it.
	dirty      dirtyState
	end        int64
	syncParent bool
	// first is set if the disk may hold no checkpoint yet.
	first bool

	checkpoint *checkpoint
	indexes    []indexWrite
	// swap is the compaction that the checkpoint commits, if any.
	swap *swap
	// deletableBelow is the offset below which expired segments may be deleted even if the new
	// checkpoint does not fit on the disk, because the old one has the state that they led to.
	deletableBelow int64

	// The run lists here the start flags that it has created, and the segments that it could not delete.
	startFlags, failedDeletes []string
}

// indexWrite is the unsynced end of an index. The owner may spill the same bytes
// to the same place meanwhile, which does no harm.
type indexWrite struct {
	index    *segment.Index
	name     string
	position int64
	data     []byte
	mayBeNew bool
}

func (l *Log) planSync(withCheckpoint bool) *syncTask {
	t := l.logState.planSync(l.folder.Folder, withCheckpoint)
	if withCheckpoint && l.swap != nil {
		cp := t.checkpoint
		t.swap = l.swap
		cp.Segments = slices.Concat(l.swap.segments, cp.Segments[l.swap.replaced:])
		cp.Cleaned, cp.Purged = l.swap.cleaned, max(cp.Purged, l.swap.purged)
	} else if withCheckpoint && !l.swapListed {
		t.deletableBelow = min(l.recoveryPoint, l.segments[0].Base)
	}
	return t
}

func (c *logState) planSync(f *volume.Folder, withCheckpoint bool) *syncTask {
	t := &syncTask{folder: f, file: &c.checkpointFile, end: c.end(), syncParent: !c.folderSynced, first: c.recoveryPoint == 0}
	if !withCheckpoint {
		t.dirty = dirtyState{segments: c.dirty.segments, names: c.dirty.names, failedWrite: c.dirty.failedWrite}
		c.dirty.segments, c.dirty.names, c.dirty.failedWrite = nil, false, nil
		return t
	}
	t.dirty, c.dirty = c.dirty, dirtyState{}
	t.checkpoint = c.checkpoint()
	for _, s := range c.segments {
		for i := range s.Indexes {
			if x := &s.Indexes[i]; x.Synced < x.Size() {
				t.indexes = append(t.indexes, indexWrite{x, s.IndexName(i), x.Written, x.Pending, x.Synced == 0})
			}
		}
	}
	return t
}

func (t *syncTask) run() error {
	var needed, expired []string
	for _, base := range t.dirty.segments {
		// Syncing what has expired would waste a slow disk's time. But before the first checkpoint,
		// recovery takes a producer snapshot as proof that all segments before it were synced.
		if name := segment.FileName(base, segment.LogSuffix); t.first || !slices.Contains(t.dirty.obsolete, name) {
			needed = append(needed, name)
		} else {
			expired = append(expired, name)
		}
	}
	if err := t.folder.SyncData(needed, t.mayBeDeleted); err != nil {
		return err
	}
	if t.dirty.names {
		if err := t.folder.SyncNames(); err != nil {
			return err
		}
	}
	if t.syncParent {
		if err := t.folder.SyncParent(); err != nil {
			return err
		}
	}
	if t.checkpoint == nil {
		return nil
	}
	err := t.commit()
	if errors.Is(err, errDiskFull) {
		// The expired segments may now outlive this job, after which the whole log counts as synced.
		if err := t.folder.SyncData(expired, t.mayBeDeleted); err != nil {
			return err
		}
		if err = t.freeSpace(); err == nil {
			err = t.commit()
		}
	}
	if err == nil {
		t.deleteObsolete()
	}
	return err
}

// mayBeDeleted reports whether a segment may have been deleted by a deleteTask, or by an earlier
// syncTask whose result was never applied. The names of segments sort by offset.
func (t *syncTask) mayBeDeleted(name string) bool {
	floor := t.file.floor.Load()
	return floor != nil && name < floor.Segments[0].LogName() || slices.Contains(t.dirty.obsolete, name)
}

// deleteObsolete notes the segments that it cannot delete, for another try. Any other file
// is left until the next Open, since its name may come into use again.
func (t *syncTask) deleteObsolete() {
	var failure error
	for _, name := range slices.Concat(t.dirty.failedDeletes, t.dirty.obsolete, t.startFlags) {
		if err := t.folder.Remove(name); err != nil {
			failure = err
			if strings.HasSuffix(strings.TrimSuffix(name, deletedSuffix), segment.LogSuffix) {
				t.failedDeletes = append(t.failedDeletes, name)
			}
		}
	}
	if failure != nil {
		t.folder.Warn("cannot remove a file that the log no longer needs", failure)
	}
}

// commit stores the indexes and snapshots, and then the checkpoint that relies on them.
func (t *syncTask) commit() error {
	f, created := t.folder, false
	for _, w := range t.indexes {
		if err := writeAndSync(f, w.name, vfs.Create, w.data, w.position); err != nil {
			return err
		}
		created = created || w.mayBeNew
	}
	for i := range t.dirty.snapshots {
		if s := &t.dirty.snapshots[i]; s.Offset >= t.checkpoint.Segments[0].Base {
			// If a crash tears the file, recovery writes it again.
			if err := store(f, producersFormat, segment.FileName(s.Offset, segment.ProducersSuffix), s); err != nil {
				return err
			}
			created = true
		}
	}
	if created {
		if err := f.SyncNames(); err != nil {
			return err
		}
	}
	t.file.Lock()
	defer t.file.Unlock()
	return saveCheckpoint(f, t.checkpoint.above(t.file.floor.Load()))
}

// freeSpace deletes obsolete files when the disk is too full for a checkpoint. Indexes can be
// rebuilt, so they need no checkpoint. But they are small, and other logs may take their room at
// once, so it also deletes expired segments, after it has created a start flag for them.
func (t *syncTask) freeSpace() error {
	f := t.folder
	var small []string
	bases := []int64{t.checkpoint.Segments[0].Base}
	for _, name := range t.dirty.obsolete {
		switch base, suffix, _ := segment.ParseFileName(name); suffix {
		case segment.LogSuffix:
			bases = append(bases, base)
		case epochSuffix, startSuffix:
		default:
			small = append(small, name)
		}
	}
	if err := f.Remove(small...); err != nil {
		return err
	}
	bases = slices.DeleteFunc(bases, func(base int64) bool { return base > t.deletableBelow })
	slices.Sort(bases)
	if len(bases) < 2 {
		return nil
	}
	flag := segment.FileName(bases[len(bases)-1], startSuffix)
	if err := f.Touch(flag); errors.Is(err, vfs.ErrNoSpace) {
		return nil
	} else if err != nil {
		return err
	}
	if !slices.Contains(t.dirty.obsolete, flag) {
		t.startFlags = append(t.startFlags, flag)
	}
	err := f.SyncNames()
	for _, base := range bases[:len(bases)-1] {
		if err == nil {
			err = f.Remove(segment.FileName(base, segment.LogSuffix))
		}
	}
	return err
}

func (t *syncTask) recordSuccess(c *logState) {
	c.synced, c.folderSynced = t.end, true
	if t.checkpoint == nil {
		return
	}
	c.recoveryPoint, c.durableStart, c.swapListed = t.end, t.checkpoint.Start, t.swap != nil
	if len(t.failedDeletes) > 0 {
		c.dirty.failedDeletes, c.dirty.changed = t.failedDeletes, true
	}
	for _, w := range t.indexes {
		w.index.MarkSynced(w.position + int64(len(w.data)))
	}
}

func (t *syncTask) finish(l *Log, err error) {
	l.syncing = nil
	switch {
	case errors.Is(err, errDiskFull):
		if l.schedule.retryAt == 0 {
			l.folder.Warn("cannot write a checkpoint; trying again until there is room", err)
		}
		l.synced, l.folderSynced, t.dirty.segments = t.end, true, nil
		l.dirty.merge(t.dirty)
		l.dirty.obsolete = append(l.dirty.obsolete, t.startFlags...)
		l.dirty.checkpointNow()
		l.schedule.retryAt = l.now + fullDiskRetryMs
		if t.swap != nil {
			// There is no room for the checkpoint that would commit the compaction, so it is given up.
			l.dirty.obsolete, l.swap = append(l.dirty.obsolete, t.swap.fileNames()...), nil
		}
	case err != nil:
		l.fail(err)
	default:
		t.recordSuccess(l.logState)
		if t.checkpoint != nil {
			l.schedule.retryAt, l.schedule.recheckCompaction = 0, true
		}
		if t.checkpoint != nil && !l.dirty.changed {
			// The log may stay idle for long, so it gives up the memory that only speeds up a busy one.
			l.active().Recent, l.staging = nil, staging{}
		}
		if t.swap != nil && l.err == nil {
			l.completeSwap()
		}
	}
}
