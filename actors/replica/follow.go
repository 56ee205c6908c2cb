package replica

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/backoff"
	"github.com/troupe-mq/troupe/storage"
)

// patientAfter is the backoff from which a partition no longer cuts short the fetch
// that its leader's other followers are waiting on.
const patientAfter = 200 * time.Millisecond

// follower is the state of a replica that follows one leader in one epoch.
type follower struct {
	leader  messages.NodeID
	epoch   int32
	fetcher messages.Mailbox
	// backlog is set while fetcher is the leader's copier.
	backlog *backlog
	// asked is the position that the fetcher has, or nil if it is owed one.
	asked *messages.Follow
	// committed becomes the high watermark once any fsync that is owed has finished.
	committed int64
	// retry is set during a backoff.
	retry   stage.Timer
	backoff time.Duration
}

func (r *replica) follow() {
	p := r.partition
	if f := r.follower; f != nil && f.leader == p.Leader && f.epoch == p.LeaderEpoch {
		if f.backlog != nil && !p.Throttles(r.view.Self) {
			r.unthrottle()
			r.ask(false)
		}
		return
	}
	r.unfollow()
	r.follower = &follower{leader: p.Leader, epoch: p.LeaderEpoch}
	r.choosePace()
	r.memory.withdrawn = false
	r.ask(false)
}

func (r *replica) unfollow() {
	f := r.follower
	if f == nil {
		return
	}
	r.follower = nil
	if f.retry != nil {
		f.retry.Stop()
	}
	f.fetcher.Send(messages.Unfollow{Partition: r.id, Replica: r.ctx.Self()})
}

// ask states this replica's position. The leader counts that as an acknowledgement,
// so it waits for any fsync that flush.messages demands.
func (r *replica) ask(patient bool) {
	f := r.follower
	if f.retry != nil || r.log.AckableOffset() < r.log.EndOffset() {
		f.asked = nil
		return
	}
	r.log.SetHighWatermark(f.committed)
	r.remember()
	f.asked = &messages.Follow{
		Partition: r.id, Replica: r.ctx.Self(), LeaderEpoch: f.epoch, CanWait: patient,
		Offset: r.log.EndOffset(), LastEpoch: r.log.LastEpoch(), LogStartOffset: r.log.DurableStartOffset(),
	}
	r.ctx.Send(f.fetcher, f.asked)
}

// askIfOwed states the position if background work has made that possible or changed it.
func (r *replica) askIfOwed() {
	if asked := r.follower.asked; asked == nil || asked.LogStartOffset != r.log.DurableStartOffset() {
		r.ask(false)
	}
}

func (r *replica) fetched(m *messages.Fetched) {
	defer m.Release()
	f := r.follower
	// The position may have been stated again meanwhile, with a new log start. The
	// answer still holds then, and the leader will not repeat its high watermark.
	if f == nil || f.asked == nil || m.For.LeaderEpoch != f.epoch || m.For.Offset != f.asked.Offset || m.For.LastEpoch != f.asked.LastEpoch {
		return
	}
	f.asked = nil
	switch {
	case m.Code == kerr.OffsetOutOfRange.Code:
		r.outOfRange(m.LogStartOffset)
	case m.Code != 0:
		r.backOff()
	case m.Diverging != nil && m.Diverging.Epoch == messages.AnyEpoch:
		r.startAgain(m.Diverging.EndOffset)
	case m.Diverging != nil:
		r.truncate(*m.Diverging)
	default:
		r.store(m)
	}
}

func (r *replica) store(m *messages.Fetched) {
	if len(m.Batches) > 0 && !r.mayCopy() {
		// The leader's log start may be what frees the disk.
		r.log.AdvanceStart(m.LogStartOffset)
		r.backOff()
		return
	}
	if len(m.Batches) > 0 {
		err := r.log.AppendReplicated(m.Batches, r.follower.epoch, m.HighWatermark, r.ctx.UnixMilli())
		if errors.Is(err, storage.ErrRefused) {
			r.ctx.Logger().Warn("refused batches from the leader", "partition", r.name, "leader", r.follower.leader, "error", err)
		} else {
			r.noteWrite(int64(len(m.Batches)), err)
		}
		if err != nil {
			if !r.checkLog() {
				r.backOff()
			}
			return
		}
		r.memory.meter.replicationIn.Add(int64(len(m.Batches)))
	}
	r.follower.committed = min(m.HighWatermark, r.log.EndOffset())
	r.log.SetHighWatermark(min(r.follower.committed, r.log.AckableOffset()))
	r.log.AdvanceStart(m.LogStartOffset)
	r.follower.backoff = 0
	r.pay(m)
	r.ask(false)
}

// truncate cuts the log where the leader's epochs and this replica's may part. The
// next fetch shows whether they part earlier still.
func (r *replica) truncate(leaders messages.EpochEnd) {
	offset := leaders.EndOffset
	if own := r.log.EpochEnd(leaders.Epoch); own.EndOffset >= 0 {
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

// outOfRange starts the log again at the leader's start, if this one ends before
// that, or is empty and stands beyond the leader's end.
func (r *replica) outOfRange(leaderStart int64) {
	start, end := r.log.StartOffset(), r.log.EndOffset()
	if leaderStart < 0 || leaderStart == end || leaderStart < end && start < end {
		r.backOff()
		return
	}
	r.startAgain(leaderStart)
}

func (r *replica) startAgain(leaderStart int64) {
	r.ctx.Logger().Info("starting a log again at the leader's log start", "partition", r.name, "end", r.log.EndOffset(), "start", leaderStart)
	r.cut(r.log.Reset(leaderStart, r.ctx.UnixMilli()))
}

// backOff leaves the fetcher for a while. The usual cause is a leader that has yet
// to hear of its election.
func (r *replica) backOff() {
	f := r.follower
	f.fetcher.Send(messages.Unfollow{Partition: r.id, Replica: r.ctx.Self()})
	f.backoff = backoff.Next(f.backoff, firstRetry, max(r.view.Settings.ReplicaFetchBackoff, firstRetry))
	f.retry = r.ctx.After(f.backoff, func() {
		f.retry = nil
		r.ask(f.backoff >= patientAfter)
	})
}
