package storage

import (
	"errors"
	"sync"
	"time"
)

// task is the work in a Job. run must touch nothing that the owner may change.
type task interface {
	run() error
	finish(l *Log, err error)
}

// Job is work that may block. Call Run once, on any goroutine, and then give the
// job to [Log.Finish].
type Job struct {
	task       task
	folder     *folder
	generation uint64
	semaphore  chan struct{}
	lock       sync.Locker
	err        error
}

var errUnfinished = errors.New("a storage job did not run to its end")

func (l *Log) newJob(t task) *Job {
	f := l.folder
	return &Job{task: t, folder: f, generation: l.generation, semaphore: f.store.workers, lock: f.access.RLocker(), err: errUnfinished}
}

// Run does the work. It may first wait for other logs' jobs.
func (j *Job) Run() { j.err = j.folder.run(j.semaphore, j.lock, j.generation, j.task.run) }

// Finish applies the result of a job that has run, and returns [Log.Err]. It
// ignores a job that a later cut has made pointless.
func (l *Log) Finish(j *Job, now int64) error {
	if j.folder == l.folder && j.generation == l.generation && l.folder.generation.Load() == l.generation && j.task != nil {
		l.observe(now)
		j.task.finish(l, j.err)
		j.task = nil
	}
	if l.cutting != nil {
		return nil
	}
	return l.Err()
}

// schedule holds the times that decide when the log next needs attention.
type schedule struct {
	// unsyncedSince and changedSince are when the oldest debts arose.
	unsyncedSince, changedSince int64
	// retryAt holds checkpoints back while the disk is full.
	retryAt            int64
	scrubAt, compactAt int64
	// reconsider says that something has happened that may make compaction worthwhile.
	reconsider bool
}

func newSchedule() schedule {
	return schedule{unsyncedSince: never, changedSince: never, scrubAt: never, compactAt: never, reconsider: true}
}

// observe reads the clock. If it was set back, the waits under way keep their length.
func (l *Log) observe(now int64) {
	s := &l.schedule
	if back := l.now - now; back > 0 {
		for _, t := range [...]*int64{&s.unsyncedSince, &s.changedSince, &s.retryAt, &s.scrubAt, &s.compactAt} {
			if *t != never && *t != 0 {
				*t -= back
			}
		}
	}
	l.now = now
	if len(l.owed.segments) > 0 {
		s.unsyncedSince = min(s.unsyncedSince, now)
	}
	if l.owed.changed {
		s.changedSince = min(s.changedSince, now)
	}
	if s.reconsider && l.config.Compact && l.size > 0 {
		s.compactAt, s.reconsider = min(s.compactAt, after(now, l.config.CleanerBackoffMs)), false
	}
	l.scheduleScrub()
}

// NextJob applies retention and producer expiry, and gives the next job that is
// due, or nil. It is cheap. Call it until it gives nil: after anything that
// changes the log, after Finish, and when [Log.NextDue] says.
func (l *Log) NextJob(now int64) *Job {
	if l.usable() != nil {
		return nil
	}
	l.observe(now)
	for l.retentionDue() <= now {
		l.dropOldest()
	}
	if l.producers.expiryDue(l.config.ProducerExpiryMs) <= now {
		l.producers.expire(l.config.ProducerExpiryMs, now)
		l.owed.changed = true
	}
	if l.compactionDue() <= now {
		l.tending = l.planCompaction()
		if l.tending != nil {
			return l.tending
		}
	}
	if withCheckpoint := l.checkpointDue() <= now; withCheckpoint || l.flushDue() <= now {
		l.syncing, l.schedule.unsyncedSince = l.planSync(withCheckpoint), never
		if withCheckpoint {
			l.schedule.changedSince = never
		}
		return l.newJob(l.syncing)
	}
	if l.scrubDue() <= now {
		l.tending = l.planScrub()
		return l.tending
	}
	return nil
}

// longestWait keeps a wait within what a time.Duration can hold.
const longestWait = 365 * day

// NextDue says how soon NextJob should be called if nothing else happens. It
// reports false if the log needs no timer.
func (l *Log) NextDue(now int64) (time.Duration, bool) {
	if l.usable() != nil {
		return 0, false
	}
	l.observe(now)
	due := min(l.retentionDue(), l.producers.expiryDue(l.config.ProducerExpiryMs),
		l.compactionDue(), l.checkpointDue(), l.flushDue(), l.scrubDue())
	return time.Duration(min(max(due, now)-now, longestWait)) * time.Millisecond, due != never
}

func (l *Log) flushDue() int64 {
	switch {
	case l.syncing != nil:
		return never
	case l.synced < l.flushTo:
		return l.now
	default:
		return after(l.schedule.unsyncedSince, l.config.FlushMs)
	}
}

func (l *Log) checkpointDue() int64 {
	switch {
	case l.syncing != nil || !l.owed.changed:
		return never
	case l.owed.urgent:
		return max(l.schedule.retryAt, l.now)
	default:
		// Logs that were written together should not all sync together.
		wait := l.config.CheckpointMs
		if wait != never {
			wait -= l.folder.spread % (wait/4 + 1)
		}
		return after(l.schedule.changedSince, wait)
	}
}
