package replica

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage"
)

const (
	// maxLoads is how often a read may go to the background for the disk, before the actor itself waits for
	// the disk. A read may have to load the place where it starts and the one where it ends, and then check all between.
	maxLoads = 3
	// freshFor is how long after its append a batch may be served without a check. It was checked
	// on its way in, and is still in the page cache. It is also the longest that a reader can be
	// sent a damaged batch again and again before the leader checks it.
	freshFor = 2 * time.Second
)

// read serves a request that has been to the background loads times. checked is
// what it last went there for, if that was a check.
func (r *replica) read(m *messages.Read, loads int, checked *storage.Check) {
	code := r.checkLeader(m.LeaderEpoch)
	if code == 0 && m.Follower != nil && (m.LeaderEpoch == messages.AnyEpoch || !r.leader.isr.accepts(*m.Follower)) {
		code = kerr.UnknownLeaderEpoch.Code
	}
	if code != 0 {
		m.Fail(code)
		return
	}
	diverging, inRange := r.compareLogs(m)
	if inRange && m.Follower != nil {
		diverging = r.checkPurges(m, diverging)
	}
	answer := messages.Records{Diverging: diverging}
	switch {
	case !inRange:
		if m.Follower == nil && m.Offset >= r.log.StartOffset() && r.deferUntilConfirmed(m) {
			return
		}
		answer.Code = kerr.OffsetOutOfRange.Code
	case diverging == nil:
		// A read that is back from the background has already stated its follower's position.
		if m.Follower != nil && loads == 0 {
			r.updateFollower(m)
		}
		slice, err := r.slice(m, loads >= maxLoads, checked)
		if err != nil {
			m.Fail(r.readFailed(err))
			return
		}
		if slice.Load != nil || slice.Check != nil {
			r.readAfter(slice, m, loads+1)
			return
		}
		answer.Lease, answer.More, answer.Sent = slice.Lease, slice.More, &r.memory.meter.bytesOut
		if m.Follower != nil {
			answer.Sent = &r.memory.meter.replicationOut
		}
		if slice.Lease != nil && m.Isolation == messages.ReadCommitted {
			answer.Aborted = r.log.Aborted(m.Offset, slice.NextOffset)
		}
		if m.Watch != nil && !slice.More {
			m.Watch.CaughtUp.Store(true)
		}
	}
	answer.LogStartOffset, answer.LogEndOffset = r.log.StartOffset(), r.log.EndOffset()
	answer.HighWatermark, answer.LastStableOffset = r.log.HighWatermark(), r.log.LastStableOffset()
	switch {
	case m.Watch == nil || !inRange:
	case m.Isolation == messages.ReadToLogEnd:
		r.leader.atLogEnd.park(m.Watch)
	default:
		r.leader.atWatermark.park(m.Watch)
	}
	m.Reply.Send(answer)
}

// updateFollower notes how much of the log a follower has.
func (r *replica) updateFollower(m *messages.Read) {
	l, now := r.leader, r.ctx.Now()
	if m.Offset < l.isr.follower(m.Follower.Node).logEnd {
		// This may be a late request from a connection that the follower has given up.
		// Its live session would not state its position again before the next append.
		l.atLogEnd.wake()
	}
	l.isr.fetched(*m.Follower, m.Offset, m.FollowerLogStart, now)
	r.advance(now)
}

// compareLogs checks that the reader's log is a prefix of this one. If it is not, diverging
// is the last place at which the two may agree.
func (r *replica) compareLogs(m *messages.Read) (diverging *messages.EpochEnd, inRange bool) {
	if m.Offset < r.log.StartOffset() {
		return nil, false
	}
	if m.LastFetchedEpoch != messages.AnyEpoch {
		switch end := r.log.EpochEnd(m.LastFetchedEpoch); {
		case end.EndOffset < 0:
			return nil, false
		case end.Epoch < m.LastFetchedEpoch || end.EndOffset < m.Offset:
			return new(end), true
		}
	}
	return nil, m.Offset <= r.log.EndOffset()
}

// checkPurges returns diverging, or an order to copy the whole log again if the follower may
// hold records whose tombstones or markers compaction has removed from this log.
func (r *replica) checkPurges(m *messages.Read, diverging *messages.EpochEnd) *messages.EpochEnd {
	p, purge, agreed := r.leader.isr.follower(m.Follower.Node), r.log.Purge(), m.Offset
	if diverging != nil {
		// Truncating is not enough. A log that was copied after compaction does not know where in a gap
		// an epoch ended, so the follower's records there may be sound, and merely compacted away here.
		agreed = min(agreed, diverging.EndOffset)
	}
	switch {
	case agreed >= purge.Below:
		p.copyingSince = storage.Purge{}
	case m.LastFetchedEpoch == messages.AnyEpoch && m.Offset <= max(r.log.StartOffset(), m.FollowerLogStart):
		p.copyingSince = purge // The follower's log is empty.
	case r.missedPurge(p, m):
		r.ctx.Logger().Warn("a follower may lack tombstones or markers that compaction has removed, so it must copy the log again",
			"partition", r.name, "follower", p.Node, "offset", m.Offset, "removed_below", purge.Below)
		return &messages.EpochEnd{Epoch: messages.AnyEpoch, EndOffset: r.log.StartOffset()}
	}
	return diverging
}

// missedPurge judges a follower whose read ends before the last purge. It has missed nothing if it has copied
// all that it holds since that purge. Nor has a replica that could be elected, whose read must be a late one,
// unless its broker has restarted and this one has yet to hear of it.
func (r *replica) missedPurge(p *progress, m *messages.Read) bool {
	late := r.electable(p.Node) && m.Follower.BrokerEpoch == p.broker.Epoch
	return p.copyingSince != r.log.Purge() && !late
}

// readAfter serves a read again once the slice's load or check has run in the background,
// so that a reader far behind holds up no writer.
func (r *replica) readAfter(slice storage.Slice, m *messages.Read, loads int) {
	work, check := slice.Load, slice.Check
	if check != nil {
		work = check.Run
	}
	r.loading = append(r.loading, m)
	r.ctx.Go(work, func() {
		r.refresh()
		if r.logReady() {
			r.read(m, loads, check)
		} else {
			m.Abort()
		}
		i := slices.Index(r.loading, m)
		r.loading = slices.Delete(r.loading, i, i+1)
	})
}

func (r *replica) slice(m *messages.Read, noLoad bool, checked *storage.Check) (storage.Slice, error) {
	switch limit := r.visibleEnd(m.Isolation); {
	case m.Offset >= limit:
		return storage.Slice{}, nil
	case checked != nil && r.log.Holds(checked):
		return r.log.ServeChecked(checked, limit)
	default:
		return r.log.Serve(storage.Query{
			Offset: m.Offset, Limit: limit, MaxBytes: int(m.MaxBytes), AtLeastOne: m.AtLeastOne,
			Fresh: r.isFresh(m), NoWait: true, NoLoad: noLoad, Now: r.ctx.UnixMilli(),
		})
	}
}

// visibleEnd returns the first offset that a reader may not see.
func (r *replica) visibleEnd(isolation messages.Isolation) int64 {
	switch isolation {
	case messages.ReadToLogEnd:
		return r.log.EndOffset()
	case messages.ReadCommitted:
		return r.log.LastStableOffset()
	default:
		return r.log.HighWatermark()
	}
}

func (r *replica) readFailed(err error) messages.Code {
	if !r.handleLogFailure() {
		r.ctx.Logger().Error("cannot read a log", "partition", r.name, "error", err)
	}
	return kerr.KafkaStorageError.Code
}

// isFresh reports whether a read needs no check. The batches of a coordinator that loads, and
// of a reader that has yet to catch up, are checked however new they are.
func (r *replica) isFresh(m *messages.Read) bool {
	coordinator := m.Isolation == messages.ReadToLogEnd && m.Follower == nil
	return !coordinator && (m.Watch == nil || m.Watch.CaughtUp.Load()) && r.leader.recent.covers(m.Offset, r.ctx.Now())
}

// recentAppends knows which of a leader's batches were appended a moment ago. Each element
// says that the batches from an offset on came at or after a time. The newer one is first.
type recentAppends [2]struct {
	from  int64
	since time.Time
}

// add notes that batches are about to be appended at an offset.
func (a *recentAppends) add(offset int64, now time.Time) {
	if now.Sub(a[0].since) >= freshFor/2 {
		a[1] = a[0]
		a[0].from, a[0].since = offset, now
	}
}

// covers reports whether the batches from an offset on are younger than freshFor.
func (a *recentAppends) covers(offset int64, now time.Time) bool {
	return offset >= a[0].from && now.Sub(a[0].since) < freshFor || offset >= a[1].from && now.Sub(a[1].since) < freshFor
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
