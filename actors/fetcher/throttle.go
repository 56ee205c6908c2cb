package fetcher

import (
	"sync"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

const (
	// burst is how much unused time a throttle saves up. It covers the time that a
	// fetch takes, which would otherwise come off the rate.
	burst = 100 * time.Millisecond
	// recheckAfter bounds a wait, so that a raised rate takes effect.
	recheckAfter = time.Second
)

// Throttle shares a rate among fetchers. Bytes are paid for after they have come, in
// the order in which they came. The zero value is ready, and safe for concurrent use.
type Throttle struct {
	mu sync.Mutex
	// taken and allowed count bytes from the start. allowed is as of at.
	taken, allowed float64
	at             time.Time
}

func (t *Throttle) accrue(rate int64, now time.Time) {
	if rate == settings.Unthrottled || t.at.IsZero() {
		t.allowed, t.at = t.taken, now
	} else if now.After(t.at) {
		t.allowed, t.at = min(t.allowed+float64(rate)*now.Sub(t.at).Seconds(), t.taken+float64(rate)*burst.Seconds()), now
	}
}

// take counts bytes, and returns the ticket to wait with.
func (t *Throttle) take(bytes, rate int64, now time.Time) (ticket float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.accrue(rate, now)
	t.taken += float64(bytes)
	return t.taken
}

// wait returns how long to wait before asking again, or 0 if the ticket's turn has come.
func (t *Throttle) wait(ticket float64, rate int64, now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.accrue(rate, now)
	if ticket <= t.allowed {
		return 0
	}
	return time.Duration(min((ticket-t.allowed)/float64(rate), recheckAfter.Seconds())*float64(time.Second)) + time.Microsecond
}

// limiter holds a throttled fetcher to the broker's rate for receiving,
// and to this broker's part of the leader's rate for sending.
type limiter struct {
	leader                    messages.NodeID
	receiving                 *Throttle
	sending                   Throttle
	receiveTicket, sendTicket float64

	// The rates are as of this position in the metadata, and 0 before the first refresh.
	position              metadata.Position
	receiveRate, sendRate int64
}

func (l *limiter) refresh(view *metadata.View) {
	if view.Position == l.position && l.receiveRate != 0 {
		return
	}
	l.position, l.receiveRate = view.Position, view.Settings.Balancer.ReceiveRate()
	l.sendRate = view.Settings.WithDynamic(view.Configs[messages.NoNode], view.Configs[l.leader]).Balancer.SendRate()
	if l.sendRate == settings.Unthrottled {
		return
	}
	// The leader's rate is shared among the brokers that it is copying to.
	receivers := map[messages.NodeID]bool{view.Self: true}
	for t := range view.Topics.All() {
		for _, partition := range t.Partitions {
			for _, node := range partition.Adding {
				if partition.Leader == l.leader && partition.Throttles(node) {
					receivers[node] = true
				}
			}
		}
	}
	l.sendRate = max(l.sendRate/int64(len(receivers)), 1)
}

// charge counts bytes. With none, it only takes a place in the queue.
func (l *limiter) charge(bytes int64, view *metadata.View, now time.Time) {
	l.refresh(view)
	l.receiveTicket, l.sendTicket = l.receiving.take(bytes, l.receiveRate, now), l.sending.take(bytes, l.sendRate, now)
}

// readyAt returns a time before which no fetch may begin.
func (l *limiter) readyAt(view *metadata.View, now time.Time) time.Time {
	l.refresh(view)
	return now.Add(max(l.receiving.wait(l.receiveTicket, l.receiveRate, now), l.sending.wait(l.sendTicket, l.sendRate, now)))
}

// limit lowers a fetch's size to a burst's worth, so that a low rate is a steady one.
func (l *limiter) limit(bytes int32) int32 {
	for _, rate := range []int64{l.receiveRate, l.sendRate} {
		if rate != settings.Unthrottled {
			bytes = int32(min(int64(bytes), rate/int64(time.Second/burst)+1))
		}
	}
	return bytes
}
