package replica

import (
	"math"
	"time"

	"github.com/troupe-mq/troupe/messages"
)

// backlog measures how far a replica that a move has added is behind, while it catches up
// at the throttle's rate.
//
// Only bytes that narrow the gap to the leader are throttled. Those that merely keep
// up with new writes are free, so the move ends however busy the partition is.
type backlog struct {
	// gap is the fewest records by which the replica has yet trailed the high watermark.
	gap int64
	// target is a past high watermark that the replica is working towards, seen at targetAt.
	target   int64
	targetAt time.Time
}

func newBacklog() *backlog { return &backlog{gap: math.MaxInt64} }

// advance notes that a fetch of that many bytes took the log from one end offset to another. It
// returns how many of them count against the throttle, and whether the throttle must now be lifted,
// because the leader's high watermark waits for a follower that is within joinWindow of it.
func (b *backlog) advance(from, to, highWatermark int64, bytes int, now time.Time) (charge int64, near bool) {
	before := min(b.gap, max(highWatermark-from, 0))
	b.gap = min(before, max(highWatermark-to, 0))
	if to > from {
		charge = int64(float64(bytes) * float64(before-b.gap) / float64(to-from))
	}
	if to >= b.target {
		near = !b.targetAt.IsZero() && now.Sub(b.targetAt) < 2*joinWindow
		b.target, b.targetAt = highWatermark, now
	}
	return charge, near || b.gap == 0
}

// chargeThrottle counts a fetch that has been stored against the throttle.
func (r *replica) chargeThrottle(m *messages.Fetched) {
	charge, near := r.follower.backlog.advance(m.For.Offset, r.log.EndOffset(), m.HighWatermark, len(m.Batches), r.ctx.Now())
	if charge > 0 {
		r.follower.fetcher.Send(messages.ChargeThrottle{Bytes: charge})
	}
	if near {
		r.unthrottle()
	}
}

// unthrottle switches to the leader's ordinary fetcher, which then needs a position.
func (r *replica) unthrottle() {
	f := r.follower
	r.leaveFetcher()
	f.fetcher, f.backlog, f.sent = r.host.Fetcher(f.leader), nil, nil
}
