package storage

import (
	"errors"
	"slices"

	"github.com/troupe-mq/troupe/storage/producer"
	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// A compaction goes through these steps. A crash before the second leaves the old
// segments, and one after it the new, whose renames recovery finishes.
//
//  1. A job writes the new segments under names with swapSuffix, and syncs them.
//  2. A checkpoint lists them in place of the old ones, as a swap.
//  3. The owner renames them, and reads from them from then on.
//  4. The next checkpoint lists them as ordinary segments, and the old files are removed.

// swap is the result of a compaction: segments that replace the log's first few.
type swap struct {
	replaced int
	segments []segment.Info
	// aborted replaces the aborted transactions of those segments.
	aborted producer.Aborts
	cleaned int64
	// purged is the offset after the last tombstone or marker that was removed, or 0.
	purged int64
}

// Purge says how far a log may have lost tombstones and markers to compaction. A copy
// that ends before that, and is older than the compaction, may hold records that they deleted or aborted.
type Purge struct {
	// Below is an offset. The log has lost none from there on.
	Below int64
	// count tells apart two purges that leave Below as it was.
	count int
}

// Purge returns a value that changes whenever compaction removes a tombstone or a marker.
func (l *Log) Purge() Purge { return Purge{Below: l.purged, count: l.purges} }

func (l *Log) compactionDue() int64 {
	// While the checkpoint on the disk lists a swap, recovery would take new swap files for that one's.
	if !l.config.Compact || l.maintenanceJob != nil || l.swap != nil || l.swapListed || l.schedule.retryAt != 0 {
		return never
	}
	return l.schedule.compactAt
}

// planCompaction returns a job if one is worthwhile. If not, it notes when time alone could change that.
func (l *Log) planCompaction() *Job {
	c, again := &l.config, int64(never)
	reached := func(time int64) bool {
		if time > l.now {
			again = min(again, time)
		}
		return time <= l.now
	}
	if s := l.active(); s.Size > 0 && reached(after(s.Oldest(), c.MaxCompactionLagMs)) {
		l.roll(l.folder.Folder)
	}
	var count int
	var total, dirty int64
	overdue := false
	limit := min(l.LastStableOffset(), l.recoveryPoint)
	for _, s := range l.segments[:len(l.segments)-1] {
		if s.Next > limit || s.Next > l.cleaned && c.MinCompactionLagMs > 0 && !reached(after(s.Newest(), c.MinCompactionLagMs)) {
			break
		}
		count, total = count+1, total+s.Size
		overdue = !c.ReplicaBehind && reached(s.DeleteHorizon) || overdue
		if s.Next > l.cleaned {
			dirty += s.Size
			overdue = reached(after(s.Oldest(), c.MaxCompactionLagMs)) || s.Base < l.cleaned || overdue
		}
	}
	l.schedule.compactAt = max(again, after(l.now, c.CleanerBackoffMs))
	if !overdue && (dirty == 0 || float64(dirty) < c.MinCleanableRatio*float64(total)) {
		return nil
	}
	t := &cleaner{
		folder: l.folder, yielder: vfs.Yielder{Disk: l.folder.Disk}, config: *c, now: l.now, from: l.cleaned,
		aborted: slices.Clone(l.aborted), pinned: map[int64]bool{}, pinnedFrom: map[int64]int64{},
	}
	for _, s := range l.segments[:count] {
		t.sources = append(t.sources, s.Info)
	}
	for _, p := range l.producers.Snapshot(0).Producers {
		t.pinned[p.LastOffset] = true
		for _, sent := range p.Sent[:p.SentCount] {
			t.pinned[sent.LastOffset] = true
		}
		if p.SentCount > 0 && p.Sent[p.SentCount-1].LastOffset >= l.highWatermark {
			t.pinnedFrom[p.ID] = 0
		}
	}
	return l.newJob(t, l.folder.Volume.Cleaner)
}

func (t *cleaner) finish(l *Log, err error) {
	l.maintenanceJob, l.schedule.recheckCompaction = nil, true
	switch {
	case err == nil:
		l.swap, l.dirty.names = &t.result, true
		l.dirty.checkpointNow()
	case segment.AsDamage(err) != nil:
		l.fail(l.stopIfDamaged(err))
	default:
		l.folder.Warn("compaction failed, and will be tried again", err)
	}
}

func (w *swap) fileNames() (names []string) {
	for _, info := range w.segments {
		for _, name := range swappedNames(info) {
			names = append(names, name+swapSuffix)
		}
	}
	return names
}

// swappedNames lists the files that compaction writes for a segment.
func swappedNames(s segment.Info) []string {
	names := []string{s.LogName(), s.IndexName(segment.OffsetIndex), s.IndexName(segment.TimeIndex)}
	if s.IndexSums[segment.TxnIndex].Size > 0 {
		names = append(names, s.IndexName(segment.TxnIndex))
	}
	return names
}

// completeSwap is step 3. Leases keep the old files open, and so keep their bytes.
func (l *Log) completeSwap() {
	w, f := l.swap, l.folder.Folder
	old := l.segments[:w.replaced]
	taken := map[string]bool{}
	var fresh []*segment.Segment
	for _, s := range old {
		s.Retire()
		l.size -= s.Size
	}
	for _, info := range w.segments {
		// Freeing a large file's blocks takes time, so a job removes the old one.
		name := info.LogName()
		err := f.Rename(name, name+deletedSuffix)
		l.dirty.obsolete = append(l.dirty.obsolete, name+deletedSuffix)
		for _, name := range swappedNames(info) {
			err = errors.Join(err, f.Rename(name+swapSuffix, name))
			taken[name] = true
		}
		if err != nil {
			l.fail(err)
		}
		fresh, l.size = append(fresh, segment.New(f, info)), l.size+info.Size
	}
	for _, s := range old {
		l.dirty.obsolete = append(l.dirty.obsolete, slices.DeleteFunc(s.FileNames(), func(name string) bool { return taken[name] })...)
	}
	l.aborted = slices.Concat(w.aborted, l.aborted.From(old[len(old)-1].Next))
	l.segments = slices.Concat(fresh, l.segments[w.replaced:])
	if w.purged > 0 {
		l.purged, l.purges = max(l.purged, w.purged), l.purges+1
	}
	l.cleaned, l.swap, l.dirty.names = w.cleaned, nil, true
	l.dirty.checkpointNow()
}
