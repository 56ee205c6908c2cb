package storage

import "errors"

// Log is one replica of a partition. Only its owner may call it; leases and jobs
// are the parts that other goroutines may hold.
type Log struct {
	*contents
	folder     *folder
	generation uint64
	config     Config
	// err is why the log has stopped working.
	err error

	staging      staging
	cursors      cursors
	cachedFile   cachedFile
	readFailures readFailures
	// inherited is the end of what Open found, less what has been cut since.
	inherited int64
	// flushTo is the offset up to which flush.messages demands an fsync. Appends
	// below settled were free to be answered before it did.
	flushTo, settled int64

	// now is the last reading of the clock.
	now      int64
	schedule schedule
	scrub    scrubProgress
	// syncing, tending and cutting are the jobs that are out.
	syncing *syncTask
	tending *Job
	cutting *cutTask
	// swap is a finished compaction that waits for a checkpoint to commit it.
	swap *swap
	// purges counts the compactions that have removed a tombstone or a marker.
	purges int
}

// install makes the log hold what a recovery has found.
func (l *Log) install(c *contents) {
	l.contents, l.err = c, nil
	if c.damage != nil {
		l.err = c.damage
	}
	l.cursors, l.scrub, l.inherited = cursors{}, scrubProgress{}, min(l.inherited, c.end())
	l.syncing, l.tending, l.cutting, l.swap = nil, nil, nil, nil
	l.flushTo, l.settled = c.synced, c.synced
	l.schedule = newSchedule()
	l.demandFlush()
}

// Configure changes the settings. They apply from the next call on.
func (l *Log) Configure(config Config) {
	config = config.bounded()
	if config.ScrubIntervalMs != l.config.ScrubIntervalMs {
		l.schedule.scrubAt, l.scrub.paced = never, false
	}
	l.config, l.schedule.reconsider = config, true
	l.demandFlush()
}

// StartOffset is the first offset that may be read.
func (l *Log) StartOffset() int64 { return l.start }

// DurableStartOffset is the least that StartOffset can be after a crash.
func (l *Log) DurableStartOffset() int64 { return l.durableStart }

// EndOffset is the offset of the next record.
func (l *Log) EndOffset() int64 { return l.end() }

// Size is the bytes of all segments, without their indexes.
func (l *Log) Size() int64 { return l.size }

// HighWatermark is the offset below which records are committed. After a crash
// it is that of the last checkpoint.
func (l *Log) HighWatermark() int64 { return l.highWatermark }

// SetHighWatermark raises the high watermark, at most to the end of the log.
func (l *Log) SetHighWatermark(offset int64) {
	offset = min(offset, l.end())
	if offset > l.highWatermark {
		l.highWatermark = offset
		l.producers.settle(offset)
		l.owed.changed, l.schedule.reconsider = true, true
	}
}

// SyncedOffset is the offset below which a power cut takes nothing.
func (l *Log) SyncedOffset() int64 { return l.synced }

// AckableOffset is the offset below which appends may be acknowledged. It is
// EndOffset, unless flush.messages demands an fsync that has not finished.
func (l *Log) AckableOffset() int64 {
	if l.synced >= l.flushTo {
		return l.end()
	}
	return max(l.synced, l.settled)
}

func (l *Log) demandFlush() {
	if l.end()-max(l.synced, l.flushTo) >= l.config.FlushMessages {
		l.flushTo = l.end()
	} else if l.synced >= l.flushTo {
		l.settled = l.end()
	}
}

// Err is nil while the log works. After a failed fsync, or any fault that leaves
// the files in doubt, the owner must abandon the log and open it again. For
// [Damage], that helps only if the file has been restored.
func (l *Log) Err() error {
	if l.err == nil && l.folder.generation.Load() != l.generation {
		return ErrClosed
	}
	return l.err
}

// Damage gives the fault that has stopped the log, or nil. The offsets of a
// damaged log say what it should hold. [Log.CutDamage] makes it work again.
func (l *Log) Damage() *Damage { return l.damage }

// CutAtOpen is the size of the torn tail that Open removed.
func (l *Log) CutAtOpen() int64 { return l.cutBytes }

// Busy reports whether a cut has begun and is not finished.
func (l *Log) Busy() bool { return l.cutting != nil }

func (l *Log) usable() error {
	if l.cutting != nil {
		return ErrBusy
	}
	return l.Err()
}

// fail stops the log for good.
func (l *Log) fail(err error) {
	if l.err == nil {
		l.err = err
	}
}

// noticed stops the log if err is damage, and gives err back.
func (l *Log) noticed(err error) error {
	if damage := asDamage(err); damage != nil && l.err == nil {
		l.damage, l.err = damage, damage
		l.suspect(damage.segment)
	}
	return err
}

// suspect makes the next Open check a segment in full and rebuild its indexes.
func (l *Log) suspect(base int64) {
	if err := l.folder.touch(fileName(base, suspectSuffix)); err != nil {
		l.folder.warn("cannot mark a segment as suspect", err)
	}
}

// fence makes the jobs that are out do nothing more. It fails if another Log has the folder.
func (l *Log) fence() bool {
	if !l.folder.generation.CompareAndSwap(l.generation, l.generation+1) {
		return false
	}
	l.generation++
	return true
}

// Abandon ends the log without a sync and without blocking. Jobs that are out
// need no Finish. Leases stay valid.
func (l *Log) Abandon() {
	l.fence()
	l.retire()
	l.err, l.syncing, l.tending, l.cutting = ErrClosed, nil, nil, nil
}

// Close makes all of the log durable and ends it. It blocks, so the owner may
// hand the log to another goroutine for it. Jobs that are out need no Finish.
// Only if it returns nil may the stop count as clean.
func (l *Log) Close() error {
	defer l.Abandon()
	if !l.fence() {
		return ErrClosed
	}
	return l.folder.exclusively(l.generation, func() error {
		if cut := l.cutting; cut != nil {
			cut.finish(l, cut.run())
		}
		if l.err == nil && l.folder.syncFailed.Load() {
			l.err = errors.New("an fsync of " + l.folder.dir + " has failed")
		}
		if l.err != nil {
			return errors.Join(l.err, l.folder.disk.SyncDir(l.folder.dir))
		}
		if l.syncing != nil {
			l.owed.add(l.syncing.debts)
		}
		if !l.owed.changed {
			return nil
		}
		return l.planSync(true).run()
	})
}
