package storage

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/troupe-mq/troupe/storage/producer"
	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/volume"
)

// AdvanceStart makes the records below an offset unreadable, at most up to the
// high watermark. [Log.DurableStartOffset] follows after the next checkpoint.
func (l *Log) AdvanceStart(offset int64) {
	offset = min(offset, l.highWatermark)
	if offset > l.start && l.cutting == nil {
		l.start = offset
		// The epoch of the offset before the start stays, so that an emptied log still knows its last epoch.
		l.epochs = slices.Delete(l.epochs, 0, max(len(l.epochs.before(offset))-1, 0))
		l.dirty.checkpointNow()
	}
}

// StartInDoubt reports whether the log may have lost its first segments along with its checkpoint. That
// holds across restarts, until the start moves or is confirmed.
func (l *Log) StartInDoubt() bool { return l.guessedStart > 0 && l.guessedStart == l.start }

// ConfirmStart says that the log need hold nothing before its start.
func (l *Log) ConfirmStart() {
	if l.guessedStart > 0 {
		l.dirty.obsolete = append(l.dirty.obsolete, segment.FileName(l.guessedStart, guessedSuffix))
		l.dirty.checkpointNow()
		l.guessedStart = 0
	}
}

// retentionDue returns the time at which the oldest segment may go.
func (l *Log) retentionDue() int64 {
	s, c := l.segments[0], &l.config
	compacting := l.swap != nil || l.maintenanceJob != nil && l.maintenanceJob.semaphore == l.folder.Volume.Cleaner
	switch {
	case s.Size == 0 || s.Next > l.highWatermark || compacting:
		return never
	case s.Next <= l.start:
		return l.now
	case !c.Delete:
		return never
	case c.RetentionBytes >= 0 && l.size-s.Size >= c.RetentionBytes:
		return l.now
	case c.RetentionMs < 0:
		return never
	default:
		return after(max(after(s.Newest(), c.RetentionMs), after(s.LastAppend, min(c.RetentionCheckMs, c.RetentionMs))), 1)
	}
}

// dropOldest takes a segment out of the log. A deleteTask or the next checkpoint deletes its files.
func (l *Log) dropOldest() {
	if len(l.segments) == 1 {
		l.roll(l.folder.Folder)
	}
	s := l.segments[0]
	l.segments = slices.Delete(l.segments, 0, 1)
	l.size -= s.Size
	l.aborted = l.aborted.From(s.Next)
	l.AdvanceStart(s.Next)
	s.Retire()
	l.expired = append(l.expired, s.LogName())
	l.dirty.obsolete = append(l.dirty.obsolete, s.FileNames()...)
	l.dirty.checkpointNow()
}

// deleteTask deletes expired segments without waiting for the log's other data to be synced.
// On a saturated disk that takes many seconds, in which writes would outrun retention.
//
// It first stores a checkpoint that does not list them and claims no new data. That is the stored checkpoint
// without those segments. If the stored one ends below the first segment that stays, it is the floor.
// Indexes, and any segment that it fails to delete, are left to the next syncTask.
type deleteTask struct {
	folder *volume.Folder
	file   *checkpointFile
	names  []string
	// floor is an empty checkpoint at the first segment that stays. If that is past
	// the recovery point, floor has the leader epochs and the producers as of there.
	floor             *checkpoint
	pastRecoveryPoint bool
	syncParent        bool
}

// planDelete returns a job for the segments that have expired, or nil if it leaves them to the next checkpoint.
func (l *Log) planDelete() *Job {
	if len(l.expired) == 0 || l.deleting {
		return nil
	}
	base := l.segments[0].Base
	t := &deleteTask{
		folder: l.folder.Folder, file: &l.checkpointFile, names: l.expired,
		floor: emptyCheckpoint(base), pastRecoveryPoint: base > l.recoveryPoint, syncParent: !l.folderSynced,
	}
	l.expired = nil
	if l.syncing == nil && len(l.dirty.segments) == 0 {
		return nil // With no data to sync, the next checkpoint is just as quick.
	}
	if t.pastRecoveryPoint {
		snapshots := l.dirty.snapshots
		if l.syncing != nil {
			snapshots = slices.Concat(l.syncing.dirty.snapshots, snapshots)
		}
		i := slices.IndexFunc(snapshots, func(s producer.Snapshot) bool { return s.Offset == base })
		if i < 0 || l.epochs.at(base-1) < 0 {
			return nil // The state as of that offset is no longer known.
		}
		t.floor.Producers, t.floor.Epochs = snapshots[i], slices.Clone(l.epochs.before(base))
	}
	l.deleting = true
	return l.newJob(t, l.folder.Volume.Deletions)
}

func (t *deleteTask) run() error {
	stored, err := t.storeCheckpoint()
	if stored {
		_ = t.folder.Remove(t.names...) // The next syncTask tries again, and reports a failure.
	}
	return err
}

func (t *deleteTask) storeCheckpoint() (stored bool, err error) {
	if t.syncParent {
		// Recovery takes a checkpoint as proof that the folder's own name is durable.
		if err := t.folder.SyncParent(); err != nil {
			return false, err
		}
	}
	t.file.Lock()
	defer t.file.Unlock()
	last := new(checkpoint)
	err = decode(t.folder, checkpointFormat, checkpointName, last)
	switch {
	case errors.Is(err, fs.ErrNotExist) && t.pastRecoveryPoint:
		last = t.floor
	case err != nil, last.end() < t.floor.Start && !t.pastRecoveryPoint:
		return false, nil // The file is not what the log stored, and the next syncTask replaces it.
	}
	if err := saveCheckpoint(t.folder, last.above(t.floor)); err != nil {
		return false, err
	}
	t.file.floor.Store(t.floor)
	return true, nil
}

func (t *deleteTask) finish(l *Log, err error) {
	l.deleting = false
	// On a full disk, the next syncTask deletes the segments without a checkpoint.
	if err != nil && !errors.Is(err, errDiskFull) {
		l.fail(err)
	}
}
