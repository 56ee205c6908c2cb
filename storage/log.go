package storage

import (
	"errors"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/volume"
)

var (
	// ErrOutOfRange means that an offset is before the log's start or past its end.
	ErrOutOfRange = errors.New("the offset is out of range")
	// ErrRefused means that replicated batches failed a check, and none was stored.
	ErrRefused = errors.New("the batches are refused")
	// ErrBusy means that a cut has begun and its job is not finished.
	ErrBusy = errors.New("the log is being cut")
)

// Log is one replica of a partition. Only its owner may call it; leases and jobs
// are the parts that other goroutines may hold.
type Log struct {
	*logState
	folder volume.Claim
	config Config
	// err is why the log has stopped working.
	err error

	staging staging
	// readers is nil until the log is first read.
	readers *readers
	// endAtOpen is where the log ended when it was opened, lowered by any cut since.
	endAtOpen int64
	// flushTo is the offset up to which flush.messages demands an fsync. Appends below
	// ackable came before that demand, and need not wait for it.
	flushTo, ackable int64

	// now is the last reading of the clock.
	now      int64
	schedule schedule
	scrub    scrubProgress
	// These are the jobs in flight. maintenanceJob is a compaction or a step of the scrub.
	syncing        *syncTask
	deleting       bool
	maintenanceJob *Job
	cutting        *cutTask
	// swap is a finished compaction that waits for a checkpoint to commit it.
	swap *swap
	// purges counts the compactions that have removed a tombstone or a marker.
	purges int
}

// Open recovers the log in a folder, which must exist. It blocks. An earlier Log
// of that folder stops working, and Open waits for its running jobs. A damaged log opens
// without an error: see [Log.Damage]. For an empty folder Open writes nothing.
func Open(v *volume.Volume, dir string, config Config, now int64) (*Log, error) {
	l := &Log{folder: v.Claim(dir), config: config.bounded(), now: now, endAtOpen: never}
	r := recovery{folder: l.folder.Folder, config: l.config, now: now, limit: never}
	r.closedCleanly = v.ClosedCleanly != nil && v.ClosedCleanly(dir)
	var state *logState
	err := l.folder.Run(v.Workers, true, func() (err error) {
		state, err = r.run()
		return err
	})
	if err != nil {
		return nil, err
	}
	l.install(state)
	return l, nil
}

// install makes the log hold what a recovery has found.
func (l *Log) install(c *logState) {
	l.logState, l.err = c, nil
	if c.damage != nil {
		l.err = c.damage
	}
	l.readers, l.scrub, l.endAtOpen = nil, scrubProgress{}, min(l.endAtOpen, c.end())
	l.syncing, l.deleting, l.maintenanceJob, l.cutting, l.swap = nil, false, nil, nil, nil
	l.flushTo, l.ackable = c.synced, c.synced
	l.schedule = schedule{unsyncedSince: never, changedSince: never, scrubAt: never, compactAt: never, recheckCompaction: true}
	l.demandFlush()
}

// Configure changes the settings. They apply from the next call on.
func (l *Log) Configure(config Config) {
	config = config.bounded()
	if config.ScrubIntervalMs != l.config.ScrubIntervalMs {
		l.schedule.scrubAt, l.scrub.paced = never, false
	}
	l.config, l.schedule.recheckCompaction = config, true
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
		l.producers.SetHighWatermark(offset)
		l.dirty.changed, l.schedule.recheckCompaction = true, true
	}
}

// LastStableOffset is the offset below which every transaction has a marker that
// is below the high watermark.
func (l *Log) LastStableOffset() int64 {
	return max(min(l.highWatermark, l.producers.FirstUnstable()), l.start)
}

// Aborted lists the aborted transactions that overlap the offsets [from, to), by first offset.
func (l *Log) Aborted(from, to int64) []messages.AbortedTransaction {
	return l.aborted.Overlapping(from, to)
}

// Producers lists the producers that the log remembers, by ID.
func (l *Log) Producers() (states []messages.ProducerState) {
	for _, p := range l.producers.Snapshot(0).Producers {
		states = append(states, p.Describe())
	}
	return states
}

// Producer describes one producer, and reports whether the log remembers it.
func (l *Log) Producer(id int64) (state messages.ProducerState, known bool) {
	p, known := l.producers.Get(id)
	return p.Describe(), known
}

// HasOpenTransaction reports whether the producer, in that epoch, has written in
// a transaction that no marker has ended.
func (l *Log) HasOpenTransaction(producerID int64, epoch int16) bool {
	p, _ := l.producers.Get(producerID)
	return p.Epoch == epoch && p.TransactionStart >= 0
}

// SyncedOffset is the offset below which a power cut loses nothing.
func (l *Log) SyncedOffset() int64 { return l.synced }

// AckableOffset is the offset below which appends may be acknowledged. It is
// EndOffset, unless flush.messages demands an fsync that has not finished.
func (l *Log) AckableOffset() int64 {
	if l.synced >= l.flushTo {
		return l.end()
	}
	return max(l.synced, l.ackable)
}

func (l *Log) demandFlush() {
	if l.end()-max(l.synced, l.flushTo) >= l.config.FlushMessages {
		l.flushTo = l.end()
	} else if l.synced >= l.flushTo {
		l.ackable = l.end()
	}
}

// Err is nil while the log works. After a failed fsync, or any fault that leaves
// the files in doubt, the owner must abandon the log and open it again. For
// [segment.Damage], that helps only if the file has been restored.
func (l *Log) Err() error {
	if l.err == nil && !l.folder.Valid() {
		return volume.ErrClosed
	}
	return l.err
}

// Damage returns the fault that has stopped the log, or nil. The offsets of a
// damaged log say what it should hold. [Log.CutDamage] makes it work again.
func (l *Log) Damage() *segment.Damage { return l.damage }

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

// stopIfDamaged stops the log if err is damage, and returns err.
func (l *Log) stopIfDamaged(err error) error {
	if damage := segment.AsDamage(err); damage != nil && l.err == nil {
		l.damage = damage
		l.stopToRebuild(damage.Segment, damage)
	}
	return err
}

// stopToRebuild stops the log, and makes the next Open check a segment in full and rebuild its indexes.
func (l *Log) stopToRebuild(base int64, cause error) {
	l.fail(cause)
	if err := l.folder.Touch(segment.FileName(base, suspectSuffix)); err != nil {
		l.folder.Warn("cannot mark a segment as suspect", err)
	}
}

// Abandon ends the log without a sync and without blocking. Jobs in flight
// need no Finish. Leases stay valid.
func (l *Log) Abandon() {
	l.folder.Renew()
	l.retire()
	l.err, l.syncing, l.maintenanceJob, l.cutting = volume.ErrClosed, nil, nil, nil
}

// Close makes all of the log durable and ends it. It blocks, so the owner may
// hand the log to another goroutine for it. Jobs in flight need no Finish.
// Only if it returns nil may the stop count as clean.
func (l *Log) Close() error {
	defer l.Abandon()
	if !l.folder.Renew() {
		return volume.ErrClosed
	}
	return l.folder.Run(l.folder.Volume.Workers, true, func() error {
		if cut := l.cutting; cut != nil {
			cut.finish(l, cut.run())
		}
		if l.err == nil && l.folder.SyncFailed.Load() {
			l.err = errors.New("an fsync of " + l.folder.Dir + " has failed")
		}
		if l.err != nil {
			return errors.Join(l.err, l.folder.SyncNames())
		}
		if l.syncing != nil {
			l.dirty.merge(l.syncing.dirty)
		}
		if !l.dirty.changed {
			return nil
		}
		return l.planSync(true).run()
	})
}
