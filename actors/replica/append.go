package replica

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage"
)

// writeQueued puts the queued appends in the log with one write, and answers those that have nothing to wait for.
func (r *replica) writeQueued() {
	for i, a := range r.queued {
		if code, message := r.checkAppend(a); code != 0 {
			r.queued[i] = nil
			a.Fail(code, message)
			continue
		}
		r.entries = append(r.entries, storage.Entry{Batch: a.Batch, Origin: a.Origin})
	}
	if len(r.entries) > 0 {
		r.write()
		clear(r.entries)
	}
	r.queued, r.entries = r.queued[:0], r.entries[:0]
}

// checkAppend returns the reason to refuse an append, or 0.
func (r *replica) checkAppend(a *messages.Append) (messages.Code, string) {
	const noSpace = "The broker's disk has less than disk.reserve.bytes free. Writes resume when there is room."
	switch code := r.checkLeader(a.LeaderEpoch); {
	case code != 0:
		return code, ""
	case a.Origin == messages.FromClient && !r.space.Allows(disk.Records):
		return kerr.KafkaStorageError.Code, noSpace
	case a.Origin != messages.FromClient && !r.space.Allows(disk.CoordinatorState):
		// This code tells a coordinator that nothing was written. After a storage error
		// it would have to load its log again, and could serve no reader meanwhile.
		return kerr.NotEnoughReplicas.Code, noSpace
	case a.WaitForCommit && r.leader.isr.underMinISR():
		return kerr.NotEnoughReplicas.Code, fmt.Sprintf("%s has %d in-sync replicas, and min.insync.replicas asks for %d", r.name, len(r.partition.ISR), r.partition.MinISR)
	}
	return 0, ""
}

// write appends entries, which has one entry for each of queued that is not nil.
func (r *replica) write() {
	l, now, end, size := r.leader, r.ctx.Now(), r.log.EndOffset(), r.log.Size()
	l.recent.add(end, now)
	err := r.log.Append(r.entries, l.isr.epoch, r.ctx.UnixMilli())
	r.memory.meter.recordsIn.Add(r.log.EndOffset() - end)
	r.memory.meter.bytesIn.Add(r.log.Size() - size)
	r.rememberOffsets()
	next := 0
	for i, a := range r.queued {
		if a != nil {
			r.queued[i] = nil
			r.awaitAck(a, &r.entries[next], now)
			next++
		}
	}
	r.noteWrite(r.log.Size()-size, err)
	if err != nil && r.handleLogFailure() {
		return
	}
	l.isr.appended(r.log.EndOffset(), now)
	r.advance(now)
	if r.log.EndOffset() != end {
		l.atLogEnd.wake()
	}
}

// noteWrite counts a write against the disk's space, and logs the start and the end of a run of failed writes.
func (r *replica) noteWrite(bytes int64, err error) {
	r.space.RecordWrite(bytes, err)
	switch {
	case err != nil && !r.writesFail:
		r.ctx.Logger().Error("cannot write to a log", "partition", r.name, "error", err)
	case err == nil && r.writesFail:
		r.ctx.Logger().Info("writes to a log work again", "partition", r.name)
	}
	r.writesFail = err != nil
}

// awaitAck fails an append that the log refused, and makes any other wait until it may be
// acknowledged. A duplicate waits as the original does.
func (r *replica) awaitAck(a *messages.Append, e *storage.Entry, now time.Time) {
	if e.Code == storage.TooManyProducers {
		loglimit.Reached(r.ctx.Logger(), "partition.max.producer.ids", "partition", r.name)
	}
	w := waiter{request: a, base: e.BaseOffset, end: e.LastOffset + 1, appendTime: e.LogAppendTime}
	switch {
	case e.Code != 0:
		a.Fail(e.Code, e.Message)
	case !a.WaitForCommit:
		r.leader.awaitingFlush.add(w)
	default:
		if a.Timeout > 0 {
			w.deadline = now.Add(a.Timeout)
			r.alarm.By(w.deadline)
		}
		r.leader.awaitingCommit.add(w)
	}
	a.ReleaseBuffer()
}

// waiter is an append that is in the log and not yet answered.
type waiter struct {
	request    *messages.Append
	base, end  int64
	appendTime int64
	// deadline is zero for an append that waits as long as the replica leads.
	deadline time.Time
}

// waitlist holds waiters in log order.
type waitlist struct {
	// waiters[:head] have been answered. Their places are reused, so that waiting allocates nothing.
	waiters []waiter
	head    int
}

func (l *waitlist) add(w waiter) {
	if l.head > 0 && l.head >= len(l.waiters)/2 {
		l.waiters, l.head = slices.Delete(l.waiters, 0, l.head), 0
	}
	i := len(l.waiters)
	for i > l.head && l.waiters[i-1].end > w.end {
		i-- // Only a duplicate belongs anywhere but last.
	}
	l.waiters = slices.Insert(l.waiters, i, w)
}

// complete answers the waiters whose batches end at or before offset.
func (l *waitlist) complete(offset, logStart int64) {
	for l.head < len(l.waiters) && l.waiters[l.head].end <= offset {
		w := l.waiters[l.head]
		l.waiters[l.head] = waiter{}
		l.head++
		w.request.Reply.Send(messages.Appended{BaseOffset: w.base, LogAppendTime: w.appendTime, LogStartOffset: logStart})
	}
}

// expire fails the waiters whose time is up, and returns the next deadline, or zero.
func (l *waitlist) expire(now time.Time) (next time.Time) {
	l.fail(kerr.RequestTimedOut.Code, func(w waiter) bool { return !w.deadline.IsZero() && !now.Before(w.deadline) })
	for _, w := range l.waiters {
		next = earlier(next, w.deadline)
	}
	return next
}

// fail fails the waiters that match. They leave the list only afterwards, in case a reply panics.
func (l *waitlist) fail(code messages.Code, match func(waiter) bool) {
	for _, w := range l.waiters[l.head:] {
		if match(w) {
			w.request.Fail(code, "")
		}
	}
	l.waiters, l.head = slices.DeleteFunc(l.waiters, func(w waiter) bool { return w.request == nil || match(w) }), 0
}
