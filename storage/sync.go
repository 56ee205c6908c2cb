package storage

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// fullDiskRetryMs is the pause after a checkpoint that found no room.
const fullDiskRetryMs = 1000

// syncTask makes the log durable up to where it ended when the task was planned.
// With a checkpoint it also moves the recovery point there and takes out the trash.
type syncTask struct {
	folder *folder
	debts  debts
	end    int64
	anchor bool

	checkpoint *checkpoint
	indexes    []indexWrite
	// swap is the compaction that the checkpoint commits, if any.
	swap *swap
}

// indexWrite is the unsynced end of an index. The owner may spill the same bytes
// to the same place meanwhile, which does no harm.
type indexWrite struct {
	index    *index
	name     string
	position int64
	data     []byte
	mayBeNew bool
}

func (l *Log) planSync(withCheckpoint bool) *syncTask {
	t := l.contents.planSync(l.folder, withCheckpoint)
	if withCheckpoint && l.swap != nil {
		t.swap = l.swap
		t.swap.list(t.checkpoint)
	}
	return t
}

func (c *contents) planSync(f *folder, withCheckpoint bool) *syncTask {
	t := &syncTask{folder: f, end: c.end(), anchor: !c.anchored}
	if !withCheckpoint {
		t.debts = debts{segments: c.owed.segments, names: c.owed.names}
		c.owed.segments, c.owed.names = nil, false
		return t
	}
	t.debts, c.owed = c.owed, debts{}
	t.checkpoint = c.checkpoint()
	for _, s := range c.segments {
		for i := range s.indexes {
			if x := &s.indexes[i]; x.synced < x.size() {
				t.indexes = append(t.indexes, indexWrite{x, s.name(indexSuffixes[i]), x.written, x.pending, x.synced == 0})
			}
		}
	}
	return t
}

func (t *syncTask) run() error {
	f := t.folder
	var names []string
	for _, base := range t.debts.segments {
		name := fileName(base, logSuffix)
		// A segment in the trash is synced too, since the checkpoint that drops it may
		// fail. It may also be gone, if a job did this work that was never finished.
		if !slices.Contains(t.debts.trash, name) || f.exists(name) {
			names = append(names, name)
		}
	}
	if err := f.syncData(names...); err != nil {
		return err
	}
	if err := t.syncNames(); err != nil || t.checkpoint == nil {
		return err
	}
	err := t.commit()
	if errors.Is(err, errDiskFull) {
		if err = t.makeRoom(); err == nil {
			err = t.commit()
		}
	}
	if err != nil {
		return err
	}
	// The next Open removes what is left.
	if err := f.remove(t.debts.trash...); err != nil {
		f.warn("cannot remove a file that the log no longer needs", err)
	}
	return nil
}

func (t *syncTask) syncNames() error {
	f := t.folder
	if t.debts.names {
		if err := f.disk.SyncDir(f.dir); err != nil {
			return err
		}
	}
	if t.anchor {
		return f.disk.SyncDir(filepath.Dir(f.dir))
	}
	return nil
}

// commit stores the indexes and snapshots, and then the checkpoint that relies on them.
func (t *syncTask) commit() error {
	f, created := t.folder, false
	for _, w := range t.indexes {
		if err := f.writeAndSync(w.name, vfs.Create, w.data, w.position); err != nil {
			return err
		}
		created = created || w.mayBeNew
	}
	for i := range t.debts.snapshots {
		if s := &t.debts.snapshots[i]; s.Offset >= t.checkpoint.Segments[0].Base {
			if err := f.saveSnapshot(s); err != nil {
				return err
			}
			created = true
		}
	}
	if created {
		if err := f.disk.SyncDir(f.dir); err != nil {
			return err
		}
	}
	return f.saveCheckpoint(t.checkpoint)
}

// makeRoom lets retention free a full disk. The segments in the trash must wait
// for the checkpoint, but their indexes can be rebuilt, and so can go first.
func (t *syncTask) makeRoom() error {
	return t.folder.remove(slices.DeleteFunc(slices.Clone(t.debts.trash), func(name string) bool {
		return strings.HasSuffix(name, logSuffix) || strings.HasSuffix(name, epochSuffix)
	})...)
}

// settle records a run that succeeded.
func (t *syncTask) settle(c *contents) {
	c.synced, c.anchored = t.end, true
	if t.checkpoint == nil {
		return
	}
	c.recoveryPoint, c.durableStart, c.swapListed = t.end, t.checkpoint.Start, t.swap != nil
	for _, w := range t.indexes {
		w.index.markSynced(w.position + int64(len(w.data)))
	}
}

func (t *syncTask) finish(l *Log, err error) {
	l.syncing = nil
	switch {
	case errors.Is(err, errDiskFull):
		if l.schedule.retryAt == 0 {
			l.folder.warn("cannot write a checkpoint; trying again until there is room", err)
		}
		l.synced, l.anchored, t.debts.segments = t.end, true, nil
		l.owed.add(t.debts)
		l.owed.checkpointNow()
		l.schedule.retryAt = l.now + fullDiskRetryMs
		if t.swap != nil {
			l.dropSwap()
		}
	case err != nil:
		l.fail(err)
	default:
		t.settle(l.contents)
		if t.checkpoint != nil {
			l.schedule.retryAt, l.schedule.reconsider = 0, true
		}
		if t.swap != nil && l.err == nil {
			l.completeSwap()
		}
	}
}
