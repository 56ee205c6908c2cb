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
	// first is set if the disk may hold no checkpoint yet.
	first bool

	checkpoint *checkpoint
	indexes    []indexWrite
	// swap is the compaction that the checkpoint commits, if any.
	swap *swap
	// marks names the start marks that the run has left. They are kept apart from the
	// debts, which the owner may read meanwhile.
	marks []string
	// litter names the segments that the run could not remove.
	litter []string
	// expiredBelow is the offset below which the checkpoint on the disk has all that
	// the segments in the trash say, or 0 if that is in doubt.
	expiredBelow int64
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
	} else if withCheckpoint && !l.swapListed {
		t.expiredBelow = min(l.recoveryPoint, l.segments[0].Base)
	}
	return t
}

func (c *contents) planSync(f *folder, withCheckpoint bool) *syncTask {
	t := &syncTask{folder: f, end: c.end(), anchor: !c.anchored, first: c.recoveryPoint == 0}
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
	var kept, expired []string
	for _, base := range t.debts.segments {
		// A segment in the trash may be gone, if a job did this work that was never finished.
		if name := fileName(base, logSuffix); !slices.Contains(t.debts.trash, name) {
			kept = append(kept, name)
		} else if f.exists(name) {
			expired = append(expired, name)
		}
	}
	// Syncing what has expired would let writes outrun retention on a slow disk. But with no
	// checkpoint to go by, recovery takes a snapshot as proof that all before it was synced.
	if t.first {
		kept, expired = append(expired, kept...), nil
	}
	if err := f.syncData(kept...); err != nil {
		return err
	}
	if err := t.syncNames(); err != nil || t.checkpoint == nil {
		return err
	}
	err := t.commit()
	if errors.Is(err, errDiskFull) {
		// The checkpoint that drops them may not come about, and the log goes on as if synced.
		if err := f.syncData(expired...); err != nil {
			return err
		}
		if err = t.makeRoom(); err == nil {
			err = t.commit()
		}
	}
	if err != nil {
		return err
	}
	t.takeOutTrash()
	return nil
}

// takeOutTrash keeps the segments that it cannot remove for another try. Any other file
// waits for the next Open, since its name may come into use again.
func (t *syncTask) takeOutTrash() {
	var failure error
	for _, name := range slices.Concat(t.debts.litter, t.debts.trash, t.marks) {
		if err := t.folder.remove(name); err != nil {
			failure = err
			if strings.HasSuffix(strings.TrimSuffix(name, deletedSuffix), logSuffix) {
				t.litter = append(t.litter, name)
			}
		}
	}
	if failure != nil {
		t.folder.warn("cannot remove a file that the log no longer needs", failure)
	}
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

// makeRoom lets retention free a full disk. Indexes in the trash can be rebuilt, so
// they need not wait for the checkpoint. They are small, though, and other logs may
// take their room at once, so the expired segments go too, behind a mark.
func (t *syncTask) makeRoom() error {
	f := t.folder
	var small []string
	bases := []int64{t.checkpoint.Segments[0].Base}
	for _, name := range t.debts.trash {
		switch base, suffix, _ := parseFileName(name); suffix {
		case logSuffix:
			bases = append(bases, base)
		case epochSuffix, startSuffix:
		default:
			small = append(small, name)
		}
	}
	if err := f.remove(small...); err != nil {
		return err
	}
	bases = slices.DeleteFunc(bases, func(base int64) bool { return base > t.expiredBelow })
	slices.Sort(bases)
	if len(bases) < 2 {
		return nil
	}
	mark := fileName(bases[len(bases)-1], startSuffix)
	if err := f.touch(mark); errors.Is(err, vfs.ErrNoSpace) {
		return nil
	} else if err != nil {
		return err
	}
	if !slices.Contains(t.debts.trash, mark) {
		t.marks = append(t.marks, mark)
	}
	err := f.disk.SyncDir(f.dir)
	for _, base := range bases[:len(bases)-1] {
		if err == nil {
			err = f.remove(fileName(base, logSuffix))
		}
	}
	return err
}

// settle records a run that succeeded.
func (t *syncTask) settle(c *contents) {
	c.synced, c.anchored = t.end, true
	if t.checkpoint == nil {
		return
	}
	c.recoveryPoint, c.durableStart, c.swapListed = t.end, t.checkpoint.Start, t.swap != nil
	if len(t.litter) > 0 {
		c.owed.litter, c.owed.changed = t.litter, true
	}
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
		l.owed.trash = append(l.owed.trash, t.marks...)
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
