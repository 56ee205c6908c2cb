package replica

import (
	"math"
	"time"

	"github.com/troupe-mq/troupe/messages"
)

// backlog is the account of a replica that a move has added, while it catches up
// through the leader's copier.
//
// Only bytes that narrow the gap to the leader are throttled. Those that merely keep
// up with new writes are free, so the move ends however busy the partition is.
type backlog struct {
	// gap is the fewest records by which the replica has yet trailed the high watermark.
	gap int64
	// mark is a past high watermark that the replica is working towards, seen at markedAt.
	mark     int64
	markedAt time.Time
}

func newBacklog() *backlog { return &backlog{gap: math.MaxInt64} }

// advance notes that bytes took the log from one end offset to another. It gives how
// many of them to pay for, and whether the replica is now too close to be held back:
// the leader's high watermark waits for a follower that is within joinWindow of it.
func (b *backlog) advance(from, to, highWatermark int64, bytes int, now time.Time) (charge int64, near bool) {
	before := min(b.gap, max(highWatermark-from, 0))
	b.gap = min(before, max(highWatermark-to, 0))
	if to > from {
		charge = int64(float64(bytes) * float64(before-b.gap) / float64(to-from))
	}
	if to >= b.mark {
		near = !b.markedAt.IsZero() && now.Sub(b.markedAt) < 2*joinWindow
		b.mark, b.markedAt = highWatermark, now
	}
	return charge, near || b.gap == 0
}

// choosePace gives a new follower its fetcher.
func (r *replica) choosePace() {
	if f := r.follower; r.partition.Throttles(r.view.Self) {
		f.fetcher, f.backlog = r.host.Copier(f.leader), newBacklog()
	} else {
		f.fetcher = r.host.Fetcher(f.leader)
	}
}

// pay settles for a fetch that began at an offset.
func (r *replica) pay(m *messages.Fetched) {
	f := r.follower
	if f.backlog == nil {
		return
	}
	charge, near := f.backlog.advance(m.For.Offset, r.log.EndOffset(), m.HighWatermark, len(m.Batches), r.ctx.Now())
	if charge > 0 {
		f.fetcher.Send(messages.Copied{Bytes: charge})
	}
	if near {
		r.unthrottle()
	}
}

// unthrottle goes over to the leader's ordinary fetcher, which is then owed a position.
func (r *replica) unthrottle() {
	f := r.follower
	f.fetcher.Send(messages.Unfollow{Partition: r.id, Replica: r.ctx.Self()})
	f.fetcher, f.backlog, f.asked = r.host.Fetcher(f.leader), nil, nil
}
