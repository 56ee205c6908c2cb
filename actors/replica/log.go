package replica

import (
	"fmt"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/backoff"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/datadir"
)

// The wait before trying the disk or the leader again doubles between these.
const (
	firstRetry   = 10 * time.Millisecond
	longestRetry = 5 * time.Second
)

// open recovers the log in the background, and keeps trying until it can.
func (r *replica) open(retry time.Duration) {
	var err error
	config := r.logConfig()
	r.ctx.GoLimited(func() { r.justOpened, err = r.host.OpenLog(r.topic, r.id, config) }, func() {
		if err == nil {
			r.opened()
			return
		}
		r.ctx.Logger().Error("cannot open a log, and will try again", "partition", r.name, "error", err)
		r.phase = openFailed
		r.space.RequestProbe()
		r.memory.notePossibleLoss()
		abortAll(&r.held)
		r.takeRole()
		r.ctx.After(retry, func() { r.open(backoff.Next(retry, firstRetry, longestRetry)) })
	})
}

func (r *replica) opened() {
	r.refresh()
	r.phase, r.log, r.justOpened = standby, r.justOpened, nil
	r.log.Configure(r.logConfig())
	// A loss that an earlier life found stands until the controller has heard of it.
	if r.memory.trust != lost {
		r.checkExtent()
	}
	r.rememberOffsets()
	r.resume()
}

// resume takes up a role, and the requests that were held, after the log was opened or cut.
func (r *replica) resume() {
	r.phase = standby
	if !r.handleLogFailure() {
		r.rememberOffsets()
		r.takeRole()
	}
	r.serveHeld()
}

// handleLogFailure is called when an operation on the log may have failed. If the log is of
// no more use, the replica gives up its role and the result is true.
func (r *replica) handleLogFailure() (failed bool) {
	err, damage := r.log.Err(), r.log.Damage()
	switch {
	case err == nil:
		return false
	case damage == nil:
		r.space.RequestProbe()
		r.memory.notePossibleLoss()
		r.ctx.Fail(fmt.Errorf("log of %s: %w", r.name, err))
	case r.phase != damaged:
		r.memory.notePossibleLoss()
		r.stopLeading()
		r.stopFollowing()
		r.phase = damaged
		r.ctx.Logger().Error("a log is damaged; it stays offline until another replica heals it or an operator salvages it", "partition", r.name, "damage", damage)
		if damage.Unreadable {
			// If no other replica has healed it by then, restart, since the disk may have come back.
			r.ctx.After(longestRetry, func() {
				if r.logReady() && r.log.Damage() == damage {
					r.ctx.Fail(damage)
				}
			})
		}
	}
	r.takeRole()
	return true
}

// startJobs runs the log's jobs that are due, and sets the alarm for the next one.
func (r *replica) startJobs() {
	if !r.logReady() {
		return
	}
	now, start := r.ctx.UnixMilli(), r.log.StartOffset()
	for job := r.log.NextJob(now); job != nil; job = r.log.NextJob(now) {
		r.runJob(job)
	}
	if wait, ok := r.log.NextDue(now); ok {
		r.alarm.By(r.ctx.Now().Add(wait))
	}
	if r.log.StartOffset() != start && r.phase == leading {
		r.leader.wakeReaders()
	}
}

func (r *replica) runJob(job *storage.Job) {
	run := r.ctx.Go
	if job.UsesWorkers() {
		// Every log may want a checkpoint at once, and each would wait on a goroutine of its own.
		run = r.ctx.GoLimited
	}
	run(job.Run, func() {
		err := r.log.Finish(job, r.ctx.UnixMilli())
		switch {
		case r.log.Busy(): // The job began before the cut that is under way.
		case r.phase == cutting:
			r.resume()
		case err != nil:
			r.handleLogFailure()
		case r.phase == leading:
			r.advance(r.ctx.Now())
		case r.phase == following:
			r.sendPositionIfChanged()
		}
	})
}

// cut runs a job that shortens the log. Until it is done the replica has no role.
func (r *replica) cut(job *storage.Job) {
	r.stopFollowing()
	r.phase, r.holdUntil = cutting, r.ctx.Now().Add(holdLimit)
	r.memory.logEnd, r.memory.highWatermark = 0, 0
	r.runJob(job)
}

func (r *replica) closeLog() {
	switch {
	case r.phase < cutting:
	case r.syncOnStop:
		r.ctx.GoLimited(func() { r.closeCleanly(r.log) }, nil)
	default:
		r.log.Abandon()
	}
}

// closeJustOpened closes a log whose opening outlasted this life.
func (r *replica) closeJustOpened() {
	switch log := r.justOpened; {
	case log == nil:
	case r.syncOnStop && log.EndOffset() >= r.memory.logEnd:
		r.closeCleanly(log)
	default:
		log.Abandon()
	}
}

// closeCleanly syncs and closes the log, and records its extent unless the last one has yet to be checked.
func (r *replica) closeCleanly(log *storage.Log) {
	err := log.Close()
	r.memory.closedCleanly = err == nil
	if err != nil {
		r.ctx.Logger().Error("cannot close a log cleanly", "partition", r.name, "error", err)
		return
	}
	extent := &datadir.Extent{}
	if end := log.EndOffset(); end > 0 {
		extent.Committed, extent.Start, extent.End = log.HighWatermark(), provenStart(log), messages.EpochEnd{Epoch: log.EpochAt(end - 1), EndOffset: end}
	}
	r.memory.expected.CompareAndSwap(nil, extent)
}
