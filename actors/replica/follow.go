package replica

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/backoff"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/storage"
)

// canWaitAfter is the backoff from which a follower's next try no longer interrupts the
// fetch that is under way, on which the other followers of the same leader are waiting.
const canWaitAfter = 200 * time.Millisecond

// follower is the state of a replica that follows one leader in one epoch.
type follower struct {
	leader  messages.NodeID
	epoch   int32
	fetcher messages.Mailbox
	// backlog is set while the replica is throttled. fetcher is then the leader's throttled fetcher.
	backlog *backlog
	// sent is the position that the fetcher is asking about, or nil if it needs a new one.
	sent *messages.Follow
	// committed becomes the high watermark once any fsync that flush.messages demands has finished.
	committed int64
	// retry is set during a backoff.
	retry   stage.Timer
	backoff time.Duration
}

// follow begins to follow, or takes in a change of metadata while following.
func (r *replica) follow() {
	p, throttled := r.partition, r.partition.Throttles(r.self.Node)
	r.memory.noteClaim()
	if f := r.follower; r.phase == following && f.leader == p.Leader && f.epoch == p.LeaderEpoch {
		if f.backlog != nil && !throttled {
			r.unthrottle()
			r.sendPosition(false)
		}
		return
	}
	r.stopFollowing()
	r.phase, r.follower = following, &follower{leader: p.Leader, epoch: p.LeaderEpoch}
	if throttled {
		r.follower.fetcher, r.follower.backlog = r.host.ThrottledFetcher(p.Leader), newBacklog()
	} else {
		r.follower.fetcher = r.host.Fetcher(p.Leader)
	}
	r.sendPosition(false)
}

func (r *replica) stopFollowing() {
	if r.phase != following {
		return
	}
	if retry := r.follower.retry; retry != nil {
		retry.Stop()
	}
	r.leaveFetcher()
	r.phase, r.follower = standby, nil
}

func (r *replica) leaveFetcher() {
	r.follower.fetcher.Send(messages.Unfollow{Partition: r.id, Replica: r.ctx.Self()})
}

// sendPosition tells the fetcher where the log ends. The leader counts that as an
// acknowledgement, so it is put off until any fsync that flush.messages demands has finished.
func (r *replica) sendPosition(canWait bool) {
	f := r.follower
	if f.retry != nil || r.log.AckableOffset() < r.log.EndOffset() {
		f.sent = nil
		return
	}
	r.log.SetHighWatermark(f.committed)
	r.rememberOffsets()
	f.sent = &messages.Follow{
		Partition: r.id, Replica: r.ctx.Self(), LeaderEpoch: f.epoch, CanWait: canWait,
		Offset: r.log.EndOffset(), LastEpoch: r.log.LastEpoch(), LogStartOffset: r.log.DurableStartOffset(),
	}
	r.ctx.Send(f.fetcher, f.sent)
}

// sendPositionIfChanged follows a job, which may have been the awaited fsync or have stored a new log start.
func (r *replica) sendPositionIfChanged() {
	if sent := r.follower.sent; sent == nil || sent.LogStartOffset != r.log.DurableStartOffset() {
		r.sendPosition(false)
	}
}

func (r *replica) fetched(m *messages.Fetched) {
	defer m.Release()
	if r.phase != following || !m.For.SameEnd(r.follower.sent) {
		return
	}
	r.follower.sent = nil
	start, end := r.log.StartOffset(), r.log.EndOffset()
	switch {
	case m.Code == kerr.OffsetOutOfRange.Code && (m.LogStartOffset > end || start == end && m.LogStartOffset >= 0 && m.LogStartOffset < end):
		// The log ends before the leader's starts, or is empty and stands beyond the leader's end.
		r.resetLog(m.LogStartOffset)
	case m.Code != 0:
		r.backOff()
	case m.Diverging != nil && m.Diverging.Epoch == messages.AnyEpoch:
		r.resetLog(m.Diverging.EndOffset)
	case m.Diverging != nil:
		r.truncate(*m.Diverging)
	case len(m.Batches) > 0 && !r.space.Allows(r.replicationPurpose()):
		// The leader's log start may be what frees the disk.
		r.log.AdvanceStart(m.LogStartOffset)
		r.backOff()
	default:
		r.store(m)
	}
}

// replicationPurpose says how much of the disk the leader's batches may take. Commits wait
// for a follower that is in the ISR, so that one may go on into the reserve.
func (r *replica) replicationPurpose() disk.Use {
	switch {
	case coordination.IsInternalTopic(r.topic):
		return disk.CoordinatorState
	case slices.Contains(r.partition.ISR, r.self.Node):
		return disk.InSyncCopies
	case slices.Contains(r.partition.Adding, r.self.Node):
		// A move that filled the disk would take every other replica here out of its ISR.
		return disk.Moves
	default:
		return disk.Records
	}
}

func (r *replica) store(m *messages.Fetched) {
	f := r.follower
	if len(m.Batches) > 0 {
		err := r.log.AppendReplicated(m.Batches, f.epoch, m.HighWatermark, r.ctx.UnixMilli())
		if errors.Is(err, storage.ErrRefused) {
			r.ctx.Logger().Warn("refused batches from the leader", "partition", r.name, "leader", f.leader, "error", err)
		} else {
			r.noteWrite(int64(len(m.Batches)), err)
		}
		if err != nil {
			if !r.handleLogFailure() {
				r.backOff()
			}
			return
		}
		r.memory.meter.replicationIn.Add(int64(len(m.Batches)))
	}
	f.committed, f.backoff = min(m.HighWatermark, r.log.EndOffset()), 0
	r.log.SetHighWatermark(min(f.committed, r.log.AckableOffset()))
	r.log.AdvanceStart(m.LogStartOffset)
	if f.backlog != nil {
		r.chargeThrottle(m)
	}
	r.sendPosition(false)
}

// truncate cuts the log at the last offset at which its epochs may agree with the
// leader's. The next fetch shows whether they diverge earlier still.
func (r *replica) truncate(leaderEnd messages.EpochEnd) {
	offset := leaderEnd.EndOffset
	if own := r.log.EpochEnd(leaderEnd.Epoch); own.EndOffset >= 0 {
		offset = min(offset, own.EndOffset)
	}
	if offset >= r.log.EndOffset() {
		r.backOff()
		return
	}
	if offset < r.log.HighWatermark() {
		r.ctx.Logger().Warn("the leader lacks committed records, so they are dropped here too", "partition", r.name,
			"from", offset, "high_watermark", r.log.HighWatermark())
	}
	r.ctx.Logger().Info("truncating a log to where it agrees with the leader's", "partition", r.name, "from", r.log.EndOffset(), "to", offset)
	r.cut(r.log.Truncate(offset, r.ctx.UnixMilli()))
}

func (r *replica) resetLog(leaderStart int64) {
	r.ctx.Logger().Info("starting a log again at the leader's log start", "partition", r.name, "end", r.log.EndOffset(), "start", leaderStart)
	r.cut(r.log.Reset(leaderStart, r.ctx.UnixMilli()))
}

// backOff leaves the fetcher for a while. The usual cause is a leader that has yet
// to hear of its election.
func (r *replica) backOff() {
	f := r.follower
	r.leaveFetcher()
	f.backoff = backoff.Next(f.backoff, firstRetry, max(r.brokerSettings.ReplicaFetchBackoff, firstRetry))
	f.retry = r.ctx.After(f.backoff, func() {
		f.retry = nil
		r.sendPosition(f.backoff >= canWaitAfter)
	})
}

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
