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

// watchlist holds parked readers.
type watchlist []*messages.Watch

func (l *watchlist) park(w *messages.Watch) {
	if !w.Park() {
		return
	}
	if len(*l) == cap(*l) {
		// On an idle partition nothing else would ever drop the readers that have left.
		*l = slices.DeleteFunc(*l, (*messages.Watch).Cancelled)
	}
	*l = append(*l, w)
}

func (l *watchlist) wake() {
	for _, w := range *l {
		w.Fire()
	}
	*l = slices.Delete(*l, 0, len(*l))
}
