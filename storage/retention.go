package storage

import "slices"

// AdvanceStart makes the records below an offset unreadable, at most up to the
// high watermark. [Log.DurableStartOffset] follows after the next checkpoint.
func (l *Log) AdvanceStart(offset int64) {
	offset = min(offset, l.highWatermark)
	if offset > l.start && l.cutting == nil {
		l.start = offset
		l.epochs.trim(offset)
		l.owed.checkpointNow()
	}
}

// retentionDue gives the time at which the oldest segment may go.
func (l *Log) retentionDue() int64 {
	s, c := l.segments[0], &l.config
	switch {
	case s.Size == 0 || s.Next > l.highWatermark || l.compacting():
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
		return after(max(after(s.newest(), c.RetentionMs), after(s.LastAppend, min(c.RetentionCheckMs, c.RetentionMs))), 1)
	}
}

// dropOldest takes a segment out of the log. Its files go after the next checkpoint.
func (l *Log) dropOldest() {
	if len(l.segments) == 1 {
		l.roll(l.folder)
	}
	s := l.segments[0]
	l.segments = slices.Delete(l.segments, 0, 1)
	l.size -= s.Size
	l.aborted = l.aborted.from(s.Next)
	l.AdvanceStart(s.Next)
	s.retire()
	l.owed.trash = append(l.owed.trash, s.fileNames()...)
	l.owed.checkpointNow()
}
