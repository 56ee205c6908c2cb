package replica

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
)

// waiter is an append that is in the log and not yet answered.
type waiter struct {
	request    *messages.Append
	base, end  int64
	appendTime int64
	// deadline is zero for an append that waits as long as the leader lasts.
	deadline time.Time
}

// waitlist holds waiters in log order.
type waitlist struct {
	// waiters[head:] are waiting.
	waiters []waiter
	head    int
}

func (l *waitlist) add(w waiter) {
	if l.head > 0 && l.head >= len(l.waiters)/2 {
		l.compact()
	}
	i := len(l.waiters)
	for i > l.head && l.waiters[i-1].end > w.end {
		i-- // Only a duplicate belongs anywhere but last.
	}
	l.waiters = slices.Insert(l.waiters, i, w)
}

func (l *waitlist) compact() {
	l.waiters, l.head = slices.Delete(l.waiters, 0, l.head), 0
}

func (l *waitlist) pop() waiter {
	w := l.waiters[l.head]
	l.waiters[l.head] = waiter{}
	l.head++
	return w
}

// release answers the waiters whose batches end at or before offset.
func (l *waitlist) release(offset, logStart int64) {
	for l.head < len(l.waiters) && l.waiters[l.head].end <= offset {
		w := l.pop()
		w.request.Reply.Send(messages.Appended{BaseOffset: w.base, LogAppendTime: w.appendTime, LogStartOffset: logStart})
	}
}

func (l *waitlist) abort() {
	for l.head < len(l.waiters) {
		l.pop().request.Abort()
	}
}

// expire fails the waiters whose time is up, and gives the next deadline, or zero.
func (l *waitlist) expire(now time.Time) (next time.Time) {
	l.fail(kerr.RequestTimedOut.Code, func(w waiter) bool { return !w.deadline.IsZero() && !now.Before(w.deadline) })
	for _, w := range l.waiters {
		next = earlier(next, w.deadline)
	}
	return next
}

// failTimed fails every waiter that has a deadline.
func (l *waitlist) failTimed(code messages.Code) {
	l.fail(code, func(w waiter) bool { return !w.deadline.IsZero() })
}

func (l *waitlist) fail(code messages.Code, which func(waiter) bool) {
	l.compact()
	var failed []*messages.Append
	l.waiters = slices.DeleteFunc(l.waiters, func(w waiter) bool {
		if !which(w) {
			return false
		}
		failed = append(failed, w.request)
		return true
	})
	for _, a := range failed {
		a.Fail(code, "")
	}
}
