package storage

import "path/filepath"

// Truncate removes the batches that end at or after an offset, and rolls back the
// high watermark, the epochs and the state of producers to match. Below the start
// of the log it is [Log.Reset]. It gives nil if there is nothing to remove.
//
// Like the other cuts, it only begins the work: the log is [Log.Busy] until the
// job has run and is finished. Later appends go to a new file, because a socket
// may still be sending from the pages of the old one. A cut that takes records which
// may be committed first sets aside all that it takes: see package setaside.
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

// Reset empties the log, and makes it start at an offset. The records below that
// offset count as deleted, so none is set aside for their sake.
// The others are to be copied again, so their set is redundant.
func (l *Log) Reset(start, now int64) *Job {
	job := l.beginCut(start, true, now)
	l.cutting.recovery.redundant = true
	return job
}

// CutDamage removes the damage and all after it. It gives nil if there is none.
func (l *Log) CutDamage(now int64) *Job {
	if l.damage == nil {
		return nil
	}
	job := l.Truncate(never, now)
	l.cutting.recovery.redundant = true
	return job
}

func (l *Log) beginCut(offset int64, reset bool, now int64) *Job {
	l.fence()
	l.retire()
	l.cutting = &cutTask{reset: reset, heal: l.damage != nil, recovery: recovery{
		folder: l.folder, config: l.config, now: now, limit: max(offset, 0), verify: l.damage != nil,
		start: l.start, highWatermark: l.highWatermark, keepBelow: l.mayBeCommitted(),
	}}
	j := l.newJob(l.cutting)
	j.lock = &l.folder.access
	return j
}

// cutTask changes the files and reads the log anew from them, so a cut log is
// exactly what recovery would find. Running it twice is the same as once.
type cutTask struct {
	// heal allows cutting further, at any damage met on the way.
	reset, heal bool
	recovery    recovery
	result      *contents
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
		t.result.producers.settle(t.result.highWatermark)
		t.result.owed.changed = true
	}
	l.install(t.result)
}

// reset commits an empty checkpoint first, which makes every segment a stray.
func (r recovery) reset(start int64) (*contents, error) {
	f := r.folder
	if err := r.survey(); err != nil {
		return nil, err
	}
	if from := max(start, r.start); from < r.keepBelow {
		if err := r.setAside(r.piecesFrom(from)); err != nil {
			return nil, err
		}
	}
	var stale []string
	for _, entry := range r.entries {
		if _, _, ours := parseFileName(entry.Name); ours {
			stale = append(stale, entry.Name)
		}
	}
	// Recovery takes a checkpoint as proof that the folder's own name is durable.
	err := f.disk.SyncDir(filepath.Dir(f.dir))
	if err == nil {
		err = f.saveCheckpoint(emptyCheckpoint(start))
	}
	if err == nil {
		err = f.remove(stale...)
	}
	if err == nil {
		err = f.disk.SyncDir(f.dir)
	}
	if err != nil {
		return nil, err
	}
	return (&recovery{folder: f, config: r.config, now: r.now, limit: never, verify: true}).run()
}
