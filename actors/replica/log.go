package replica

import (
	"fmt"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/backoff"
	"github.com/troupe-mq/troupe/storage"
)

// The wait before trying the disk or the leader again doubles between these.
const (
	firstRetry   = 10 * time.Millisecond
	longestRetry = 5 * time.Second
)

// open recovers the log in the background, and keeps trying until it can.
func (r *replica) open(retry time.Duration) {
	if r.settings == nil {
		return // The topic is gone, and the stop is on its way.
	}
	var (
		config = r.logConfig()
		log    *storage.Log
		err    error
	)
	if retry == firstRetry {
		r.ctx.OnExit(r.closeUnclaimed)
	}
	r.ctx.GoLimited(func() {
		log, err = r.host.OpenLog(r.topic, r.id, config)
		r.unclaimed = log
	}, func() {
		if err == nil {
			r.unclaimed = nil
			r.opened(log)
			return
		}
		r.ctx.Logger().Error("cannot open a log, and will try again", "partition", r.name, "error", err)
		r.unopenable = true
		r.room.RequestProbe()
		r.distrust()
		r.abortHeld()
		r.takeRole()
		r.ctx.After(retry, func() { r.open(backoff.Next(retry, firstRetry, longestRetry)) })
	})
}

func (r *replica) opened(log *storage.Log) {
	r.refresh()
	r.log, r.unopenable = log, false
	log.Configure(r.logConfig())
	r.checkExtent()
	if log.EndOffset() < r.memory.logEnd {
		r.ctx.Logger().Error("a log reopened shorter than it was", "partition", r.name, "end", log.EndOffset(), "was", r.memory.logEnd)
		r.distrust()
	} else if log.Err() == nil {
		log.SetHighWatermark(r.memory.highWatermark)
	}
	r.remember()
	if !r.checkLog() {
		r.takeRole()
	}
	r.release()
}

// remember notes how far the log goes, before anyone is told.
func (r *replica) remember() {
	r.memory.logEnd, r.memory.highWatermark = r.log.EndOffset(), r.log.HighWatermark()
}

// checkLog is called when an operation on the log may have failed. If the log is of
// no more use, it steps back from its role and reports true.
func (r *replica) checkLog() (broken bool) {
	err := r.log.Err()
	if err == nil {
		return false
	}
	if damage := r.log.Damage(); damage == nil {
		r.room.RequestProbe()
		r.distrust()
		r.ctx.Fail(fmt.Errorf("log of %s: %w", r.name, err))
	} else if !r.damageReported {
		r.damageReported = true
		r.distrust()
		r.ctx.Logger().Error("a log is damaged; it stays offline until another replica heals it or an operator salvages it", "partition", r.name, "damage", damage)
		if damage.Unreadable {
			// If no other replica has healed it by then, the disk may have come back.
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

// startJobs hands the log's due work to the background, and sets the alarm for the rest.
func (r *replica) startJobs() {
	if !r.logReady() {
		return
	}
	now, start := r.ctx.UnixMilli(), r.log.StartOffset()
	for job := r.log.NextJob(now); job != nil; job = r.log.NextJob(now) {
		r.run(job)
	}
	if wait, ok := r.log.NextDue(now); ok {
		r.jobAlarm.By(r.ctx.Now().Add(wait))
	}
	if r.log.StartOffset() != start && r.leader != nil {
		r.leader.wakeAll()
	}
}

func (r *replica) run(job *storage.Job) {
	r.ctx.Go(job.Run, func() {
		wasCut := r.log.Busy()
		if err := r.log.Finish(job, r.ctx.UnixMilli()); err != nil {
			r.checkLog()
			r.release()
			return
		}
		switch {
		case r.log.Busy():
		case wasCut:
			r.damageReported = false
			r.remember()
			r.takeRole()
			r.release()
		case r.leader != nil:
			r.advance(r.ctx.Now())
		case r.follower != nil:
			r.askIfOwed()
		}
	})
}

// cut runs a job that shortens the log. Until it is done the replica has no role.
func (r *replica) cut(job *storage.Job) {
	r.memory.logEnd, r.memory.highWatermark = 0, 0
	r.unfollow()
	if job == nil {
		r.remember()
		r.takeRole()
		return
	}
	r.hold()
	r.run(job)
}

func (r *replica) closeLog(ctx *stage.Context) {
	switch log := r.log; {
	case log == nil:
	case r.closing:
		ctx.GoLimited(func() { r.close(log) }, nil)
	default:
		log.Abandon()
	}
}

// closeUnclaimed closes a log whose opening outlasted this life.
func (r *replica) closeUnclaimed() {
	switch log := r.unclaimed; {
	case log == nil:
	case r.closing && log.EndOffset() >= r.memory.logEnd:
		r.close(log)
	default:
		log.Abandon()
	}
}

func (r *replica) close(log *storage.Log) {
	err := log.Close()
	r.memory.closed = err == nil
	if err != nil {
		r.ctx.Logger().Error("cannot close a log cleanly", "partition", r.name, "error", err)
		return
	}
	r.recordClosed(log)
}
