package storage

import (
	"errors"
	"time"

	"github.com/troupe-mq/troupe/storage/volume"
)

// task is the work in a Job. run must touch nothing that the owner may change.
type task interface {
	run() error
	finish(l *Log, err error)
}

// Job is work that may block. Call Run once, on any goroutine, and then give the
// job to [Log.Finish].
type Job struct {
	task      task
	folder    volume.Claim
	semaphore volume.Semaphore
	exclusive bool
	err       error
}

var errUnfinished = errors.New("a storage job did not run to its end")

func (l *Log) newJob(t task, semaphore volume.Semaphore) *Job {
	return &Job{task: t, folder: l.folder, semaphore: semaphore, err: errUnfinished}
}

// Run does the work. It may first wait for other logs' jobs.
func (j *Job) Run() { j.err = j.folder.Run(j.semaphore, j.exclusive, j.task.run) }

// UsesWorkers reports whether the job queues with the opening and closing of logs, for [volume.Volume.Workers].
func (j *Job) UsesWorkers() bool { return j.semaphore == j.folder.Volume.Workers }

// Finish applies the result of a job that has run, and returns [Log.Err]. It
// ignores a job that a later cut has made pointless.
func (l *Log) Finish(j *Job, now int64) error {
	if j.folder == l.folder && l.folder.Valid() && j.task != nil {
		l.updateSchedule(now)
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
	// unsyncedSince and changedSince are the times of the oldest write that is not synced, and of the oldest change that is in no checkpoint.
	unsyncedSince, changedSince int64
	// retryAt holds checkpoints back while the disk is full.
	retryAt            int64
	scrubAt, compactAt int64
	// recheckCompaction says that something has happened that may make compaction worthwhile.
	recheckCompaction bool
}

// updateSchedule takes a reading of the clock, and starts the waits that have yet to start.
// If the clock was set back, the waits under way keep their length.
func (l *Log) updateSchedule(now int64) {
	s := &l.schedule
	if back := l.now - now; back > 0 {
		for _, t := range [...]*int64{&s.unsyncedSince, &s.changedSince, &s.retryAt, &s.scrubAt, &s.compactAt} {
			if *t != never && *t != 0 {
				*t -= back
			}
		}
	}
	l.now = now
	if len(l.dirty.segments) > 0 {
		s.unsyncedSince = min(s.unsyncedSince, now)
	}
	if l.dirty.changed {
		s.changedSince = min(s.changedSince, now)
	}
	if s.recheckCompaction && l.config.Compact && l.size > 0 {
		s.compactAt, s.recheckCompaction = min(s.compactAt, after(now, l.config.CleanerBackoffMs)), false
	}
	if interval := l.config.ScrubIntervalMs; s.scrubAt == never && interval > 0 && l.size > 0 {
		wait := min(interval, firstScrubMs)
		s.scrubAt = now + wait - l.folder.Jitter%(wait/2+1)
	}
}

// NextJob applies retention and producer expiry, and returns the next job that is
// due, or nil. It is cheap. Call it until it returns nil: after anything that
// changes the log, after Finish, and when [Log.NextDue] says.
func (l *Log) NextJob(now int64) *Job {
	if l.usable() != nil {
		return nil
	}
	l.updateSchedule(now)
	for l.retentionDue() <= now {
		l.dropOldest()
	}
	if job := l.planDelete(); job != nil {
		return job
	}
	if l.producers.ExpiryDue(l.config.ProducerExpiryMs) <= now {
		l.producers.Expire(l.config.ProducerExpiryMs, now)
		l.dirty.changed = true
	}
	if l.compactionDue() <= now {
		l.maintenanceJob = l.planCompaction()
		if l.maintenanceJob != nil {
			return l.maintenanceJob
		}
	}
	if withCheckpoint := l.checkpointDue() <= now; withCheckpoint || l.flushDue() <= now {
		l.syncing, l.schedule.unsyncedSince = l.planSync(withCheckpoint), never
		if withCheckpoint {
			l.schedule.changedSince = never
		}
		return l.newJob(l.syncing, l.folder.Volume.Workers)
	}
	if l.scrubDue() <= now {
		l.maintenanceJob = l.planScrub()
		return l.maintenanceJob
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
	l.updateSchedule(now)
	due := min(l.retentionDue(), l.producers.ExpiryDue(l.config.ProducerExpiryMs),
		l.compactionDue(), l.checkpointDue(), l.flushDue(), l.scrubDue())
	return time.Duration(min(max(due, now)-now, longestWait)) * time.Millisecond, due != never
}

func (l *Log) flushDue() int64 {
	switch {
	case l.syncing != nil:
		return never
	case l.synced < l.flushTo || l.dirty.failedWrite != nil:
		return l.now
	default:
		return after(l.schedule.unsyncedSince, l.config.FlushMs)
	}
}

func (l *Log) checkpointDue() int64 {
	switch {
	case l.syncing != nil || !l.dirty.changed:
		return never
	case l.dirty.urgent:
		return max(l.schedule.retryAt, l.now)
	default:
		// Logs that were written together should not all sync together.
		wait := l.config.CheckpointMs
		if wait != never {
			wait -= l.folder.Jitter % (wait/4 + 1)
		}
		return after(l.schedule.changedSince, wait)
	}
}
