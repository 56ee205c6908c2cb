package replica

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage"
)

var errOutOfRange = errors.New("offset out of range")

// maxLoads is how often a read may go to the background for the disk, before the actor
// waits to find its batches. It looks at the file where it starts and where it ends, and then checks all between.
const maxLoads = 3

// read serves a request that has been to the background that many times. checked is
// what it last went there for, if that was a check.
func (r *replica) read(m *messages.Read, loads int, checked *storage.Check) {
	if code := r.refusal(m.LeaderEpoch); code != 0 {
		m.Fail(code)
		return
	}
	l := r.leader
	if m.Follower != nil && (m.LeaderEpoch == messages.AnyEpoch || !l.quorum.admits(*m.Follower)) {
		m.Fail(kerr.UnknownLeaderEpoch.Code)
		return
	}
	var answer messages.Records
	diverging, err := r.locate(m)
	switch {
	case err != nil:
		if m.Follower == nil && m.Offset >= r.log.StartOffset() && r.awaitsConfirmation(m) {
			return
		}
		answer.Code = kerr.OffsetOutOfRange.Code
	case diverging != nil:
		answer.Diverging = diverging
	default:
		// A follower's read states its position, which is news only when it arrives.
		if m.Follower != nil && loads == 0 {
			r.takePosition(m)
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
		answer.Lease, answer.More, answer.Sent = slice.Lease, slice.More, r.memory.meter.sent(m)
		if slice.Lease != nil && m.Isolation == messages.ReadCommitted {
			answer.Aborted = r.log.Aborted(m.Offset, slice.NextOffset)
		}
		if m.Watch != nil && !slice.More {
			m.Watch.CaughtUp.Store(true)
		}
	}
	answer.LogStartOffset, answer.LogEndOffset = r.log.StartOffset(), r.log.EndOffset()
	answer.HighWatermark, answer.LastStableOffset = r.log.HighWatermark(), r.log.LastStableOffset()
	if m.Watch != nil && answer.Code == 0 {
		if m.Isolation == messages.ReadToLogEnd {
			l.atEnd.park(m.Watch)
		} else {
			l.atWatermark.park(m.Watch)
		}
	}
	m.Reply.Send(answer)
}

// takePosition notes how much of the log a follower has.
func (r *replica) takePosition(m *messages.Read) {
	l, now := r.leader, r.ctx.Now()
	if m.Offset < l.quorum.follower(m.Follower.Node).logEnd {
		// This may be a late request from a connection that the follower has given up.
		// Its live session would not state its position again before the next append.
		l.atEnd.wake()
	}
	l.quorum.fetched(*m.Follower, m.Offset, m.FollowerLogStart, now)
	r.advance(now)
}

// locate checks that the reader's log is a prefix of this one, and otherwise gives
// the last place at which the two may agree.
func (r *replica) locate(m *messages.Read) (diverging *messages.EpochEnd, err error) {
	if m.Offset < r.log.StartOffset() {
		return nil, errOutOfRange
	}
	if m.LastFetchedEpoch != messages.AnyEpoch {
		end := r.log.EpochEnd(m.LastFetchedEpoch)
		if end.EndOffset < 0 {
			return nil, errOutOfRange
		}
		if end.Epoch < m.LastFetchedEpoch || end.EndOffset < m.Offset {
			// A log that was copied after compaction does not know where in a gap an epoch
			// ended. So the follower's records there may be sound, and merely compacted away here.
			if m.Follower != nil && r.missedPurge(m, min(m.Offset, end.EndOffset)) {
				return r.copyAgain(m), nil
			}
			return &messages.EpochEnd{Epoch: end.Epoch, EndOffset: end.EndOffset}, nil
		}
	}
	if m.Offset > r.log.EndOffset() {
		return nil, errOutOfRange
	}
	if m.Follower != nil && r.missedPurge(m, m.Offset) {
		return r.copyAgain(m), nil
	}
	return nil, nil
}

// copyAgain tells a follower to drop its log.
func (r *replica) copyAgain(m *messages.Read) *messages.EpochEnd {
	r.ctx.Logger().Warn("a follower may lack tombstones or markers that compaction has removed, so it must copy the log again",
		"partition", r.name, "follower", m.Follower.Node, "offset", m.Offset, "removed_below", r.log.Purge().Below)
	return &messages.EpochEnd{Epoch: messages.AnyEpoch, EndOffset: r.log.StartOffset()}
}

// missedPurge reports whether a follower, whose log agrees with this one up to end, may hold
// records whose tombstone or marker it can no longer get. That is so if end is before the
// last one that this log has lost, unless the follower began empty and has copied all that it holds since.
func (r *replica) missedPurge(m *messages.Read, end int64) bool {
	p, purge := r.leader.quorum.follower(m.Follower.Node), r.log.Purge()
	switch {
	case end >= purge.Below:
		p.copying = storage.Purge{}
	case m.LastFetchedEpoch == messages.AnyEpoch && m.Offset <= max(r.log.StartOffset(), m.FollowerLogStart):
		p.copying = purge
	case p.copying != purge:
		// A candidate for leader has all that is committed, so its request is a late one,
		// unless its broker has restarted and this one has yet to hear of it.
		candidate := slices.Contains(r.partition.ISR, p.Node) || slices.Contains(r.partition.Eligible, p.Node)
		return !candidate || m.Follower.BrokerEpoch != r.view.Broker(p.Node).Epoch
	}
	return false
}

// readAfter serves a read again once the slice's load or check has run, so that a reader far
// behind holds up no writer.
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

// isFresh reports whether a read needs no check. A coordinator that loads, and a reader
// that has yet to catch up, are checked however new the batches are.
func (r *replica) isFresh(m *messages.Read) bool {
	coordinator := m.Isolation == messages.ReadToLogEnd && m.Follower == nil
	return !coordinator && (m.Watch == nil || m.Watch.CaughtUp.Load()) && r.leader.fresh.covers(m.Offset, r.ctx.Now())
}

// visibleEnd gives the first offset that a reader may not see.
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
	if !r.checkLog() {
		r.ctx.Logger().Error("cannot read a log", "partition", r.name, "error", err)
	}
	return kerr.KafkaStorageError.Code
}

// watchlist holds parked readers.
type watchlist struct {
	watches []*messages.Watch
}

func (l *watchlist) park(w *messages.Watch) {
	if !w.Park() {
		return
	}
	if len(l.watches) == cap(l.watches) {
		// On an idle partition nothing else would ever drop the readers that have left.
		l.watches = slices.DeleteFunc(l.watches, (*messages.Watch).Cancelled)
	}
	l.watches = append(l.watches, w)
}

func (l *watchlist) wake() {
	for _, w := range l.watches {
		w.Fire()
	}
	clear(l.watches)
	l.watches = l.watches[:0]
}
