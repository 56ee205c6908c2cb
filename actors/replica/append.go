package replica

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage"
)

// writeQueued puts the appends of this wake in the log with one write, and answers
// those that have nothing to wait for.
func (r *replica) writeQueued() {
	if len(r.queued) == 0 {
		return
	}
	for i, a := range r.queued {
		if code, message := r.appendRefusal(a); code != 0 {
			r.queued[i] = nil
			a.Fail(code, message)
			continue
		}
		r.entries = append(r.entries, storage.Entry{Batch: a.Batch, Origin: a.Origin})
	}
	if len(r.entries) > 0 {
		r.write()
	}
	clear(r.entries)
	r.queued, r.entries = r.queued[:0], r.entries[:0]
}

func (r *replica) appendRefusal(a *messages.Append) (messages.Code, string) {
	if code := r.refusal(a.LeaderEpoch); code != 0 {
		return code, ""
	}
	if code, message := r.roomRefusal(a); code != 0 {
		return code, message
	}
	if p := r.partition; a.WaitForCommit && r.leader.quorum.underMinISR() {
		return kerr.NotEnoughReplicas.Code, fmt.Sprintf("%s has %d in-sync replicas, and min.insync.replicas asks for %d", r.name, len(p.ISR), p.MinISR)
	}
	return 0, ""
}

func (r *replica) write() {
	l, now, before := r.leader, r.ctx.Now(), r.log.EndOffset()
	size := r.log.Size()
	l.fresh.appending(before, now)
	err := r.log.Append(r.entries, l.epoch, r.ctx.UnixMilli())
	r.memory.meter.appended(r.log.EndOffset()-before, r.log.Size()-size)
	r.remember()
	next := 0
	for i, a := range r.queued {
		if a != nil {
			r.queued[i] = nil
			if r.entries[next].Code == storage.TooManyProducers {
				loglimit.Reached(r.ctx.Logger(), "partition.max.producer.ids", "partition", r.name)
			}
			l.await(a, &r.entries[next], now)
			next++
		}
	}
	r.noteWrite(r.log.Size()-size, err)
	if err != nil && r.checkLog() {
		return
	}
	l.quorum.appended(r.log.EndOffset(), now)
	r.advance(now)
	if r.log.EndOffset() != before {
		l.atEnd.wake()
	}
}

// noteWrite tells the disk's watcher, and logs the start and the end of a run of failed writes.
func (r *replica) noteWrite(bytes int64, err error) {
	r.room.RecordWrite(bytes, err)
	switch {
	case err != nil && !r.writesFail:
		r.ctx.Logger().Error("cannot write to a log", "partition", r.name, "error", err)
	case err == nil && r.writesFail:
		r.ctx.Logger().Info("writes to a log work again", "partition", r.name)
	}
	r.writesFail = err != nil
}

// await fails an append that the log refused, and lines any other up for its
// answer. A duplicate waits as the original does.
func (l *leader) await(a *messages.Append, e *storage.Entry, now time.Time) {
	if e.Code != 0 {
		a.Fail(e.Code, e.Message)
		return
	}
	w := waiter{request: a, base: e.BaseOffset, end: e.LastOffset + 1, appendTime: e.LogAppendTime}
	if !a.WaitForCommit {
		l.flushing.add(w)
	} else {
		if a.Timeout > 0 {
			w.deadline = now.Add(a.Timeout)
			l.alarm.By(w.deadline)
		}
		l.committing.add(w)
	}
	a.ReleaseBuffer()
}
