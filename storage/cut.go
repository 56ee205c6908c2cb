package storage

import "github.com/troupe-mq/troupe/storage/segment"

// Truncate removes the batches that end at or after an offset, and rolls back the
// high watermark, the epochs and the state of producers to match. Below the start
// of the log it is [Log.Reset]. It returns nil if there is nothing to remove.
//
// Like the other cuts, it only begins the work: the log is [Log.Busy] until the
// job has run and is finished. Later appends go to a new file, because a socket
// may still be sending from the pages of the old one. If any of the removed records
// may be committed, all of them are first set aside: see package setaside.
func (l *Log) Truncate(offset, now int64) *Job {
	switch {
	case l.cutting != nil && l.cutting.reset:
		return l.beginCut(min(offset, l.cutting.recovery.limit), true, now)
	case l.cutting != nil:
		offset = min(offset, l.cutting.recovery.limit)
	case l.damage != nil:
		offset = min(offset, max(l.damage.Offset, l.start))
	case offset >= l.end():
		return nil
	}
	return l.beginCut(offset, offset < l.start || offset == l.start && l.damage != nil, now)
}

// Reset empties the log, and makes it start at an offset. The records below that offset count as
// deleted, and are not set aside. The others will be copied from the leader again, so they are set aside as redundant.
func (l *Log) Reset(start, now int64) *Job {
	job := l.beginCut(start, true, now)
	l.cutting.recovery.redundant = true
	return job
}

// CutDamage removes the damage and all after it. It returns nil if there is none.
func (l *Log) CutDamage(now int64) *Job {
	if l.damage == nil {
		return nil
	}
	job := l.Truncate(never, now)
	l.cutting.recovery.redundant = true
	return job
}

func (l *Log) beginCut(offset int64, reset bool, now int64) *Job {
	l.folder.Renew()
	l.retire()
	// The high watermark on the disk lags, so all that the log held when it was opened may be committed.
	keepBelow := max(l.highWatermark, l.endAtOpen)
	if l.damage != nil {
		keepBelow = never
	}
	l.cutting = &cutTask{reset: reset, heal: l.damage != nil, recovery: recovery{
		folder: l.folder.Folder, config: l.config, now: now, limit: max(offset, 0),
		start: l.start, highWatermark: l.highWatermark, keepBelow: keepBelow,
	}}
	j := l.newJob(l.cutting, l.folder.Volume.Workers)
	j.exclusive = true
	return j
}

// cutTask changes the files and reads the log anew from them, so a cut log is
// exactly what recovery would find. Running it twice is the same as once.
type cutTask struct {
	// heal allows cutting further, at any damage met on the way.
	reset, heal bool
	recovery    recovery
	result      *logState
}

func (t *cutTask) run() (err error) {
	r := t.recovery
	if t.reset {
		t.result, err = r.reset(r.limit)
		return err
	}
	for {
		attempt := r
		t.result, err = attempt.run()
		if err != nil || t.result.damage == nil || !t.heal {
			return err
		}
		r.limit = min(t.result.damage.Offset, r.limit-1)
		if r.limit <= r.start {
			t.result, err = r.reset(r.start)
			return err
		}
	}
}

func (t *cutTask) finish(l *Log, err error) {
	if err != nil {
		l.cutting, l.damage, l.err = nil, nil, err
		return
	}
	if !t.reset && t.result.damage == nil {
		t.result.highWatermark = max(t.result.highWatermark, min(l.highWatermark, t.result.end()))
		t.result.producers.SetHighWatermark(t.result.highWatermark)
		t.result.dirty.changed = true
	}
	l.install(t.result)
}

// reset commits an empty checkpoint first, after which recovery ignores and removes every segment.
func (r recovery) reset(start int64) (*logState, error) {
	f := r.folder
	if err := r.openFolder(); err != nil {
		return nil, err
	}
	if from := max(start, r.start); from < r.keepBelow {
		if err := r.setAside(r.rangesFrom(from)); err != nil {
			return nil, err
		}
	}
	var stale []string
	for _, entry := range r.entries {
		if _, _, ours := segment.ParseFileName(entry.Name); ours {
			stale = append(stale, entry.Name)
		}
	}
	// Recovery takes a checkpoint as proof that the folder's own name is durable.
	err := f.SyncParent()
	if err == nil {
		err = saveCheckpoint(f, emptyCheckpoint(start))
	}
	if err == nil {
		err = f.Remove(stale...)
	}
	if err == nil {
		err = f.SyncNames()
	}
	if err != nil {
		return nil, err
	}
	return (&recovery{folder: f, config: r.config, now: r.now, limit: never}).run()
}
