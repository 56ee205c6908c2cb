package replica

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
)

// leader is the state of a replica that leads. Between messages,
// log start <= high watermark <= settled offset <= log end.
type leader struct {
	epoch  int32
	quorum *quorum
	alarm  *stage.Alarm

	// committing waits for the high watermark, and flushing for an fsync alone.
	committing, flushing waitlist
	deleting             []deletion
	// atEnd holds the parked readers that see up to the log end, atWatermark the rest.
	atEnd, atWatermark watchlist
	confirmation       confirmation
	fresh              freshness

	// These are by producer ID.
	gates          map[int64]*gate
	firstSequences map[int64]firstSequence
}

// lead begins to lead, or takes in a change while leading.
func (r *replica) lead() {
	now, p := r.ctx.Now(), r.partition
	if r.leader == nil {
		r.leader = &leader{epoch: -1, alarm: r.ctx.NewAlarm(r.ring), gates: map[int64]*gate{}, firstSequences: map[int64]firstSequence{}}
		r.memory.withdrawn = false
	}
	l := r.leader
	elected := l.quorum == nil || l.epoch != p.LeaderEpoch
	var unbroken *quorum
	if elected {
		if l.epoch+1 == p.LeaderEpoch {
			unbroken = l.quorum
		}
		// Waiting appends carry over: this log is the partition's in the new epoch too.
		l.epoch, l.quorum = p.LeaderEpoch, newQuorum(r.view.Self, r.topic, r.log.EndOffset())
		r.log.StartEpoch(l.epoch)
	}
	changed := l.quorum.partition != p
	l.quorum.update(r.view.Image, p, r.view.Settings.ReplicaLagTimeMax, now)
	if unbroken != nil {
		l.quorum.continueCopies(unbroken)
	}
	if elected && r.memory.ledEpoch == l.epoch && len(p.Replicas) > 1 {
		r.propose(l.quorum.reaffirm())
	}
	if r.memory.ledEpoch != l.epoch {
		clear(r.memory.admissions)
	}
	r.memory.ledEpoch = l.epoch
	if l.quorum.underMinISR() {
		l.committing.failTimed(kerr.NotEnoughReplicasAfterAppend.Code)
	}
	r.advance(now)
	if changed {
		l.wakeAll()
	}
}

// resign stops leading, and fails whatever waits on this replica as the leader.
func (r *replica) resign() {
	l := r.leader
	if l == nil {
		return
	}
	r.leader = nil
	l.alarm.Stop()
	l.committing.abort()
	l.flushing.abort()
	l.abortGates()
	l.confirmation.abort()
	for _, d := range l.deleting {
		d.request.Abort()
	}
	l.wakeAll()
}

func (l *leader) wakeAll() {
	l.atEnd.wake()
	l.atWatermark.wake()
}

// refusal gives the error for a request that needs the leader and names an epoch, or 0.
func (r *replica) refusal(epoch int32) messages.Code {
	switch p := r.partition; {
	case p == nil:
		return kerr.NotLeaderForPartition.Code
	case epoch != messages.AnyEpoch && epoch < p.LeaderEpoch:
		return kerr.FencedLeaderEpoch.Code
	case epoch != messages.AnyEpoch && epoch > p.LeaderEpoch:
		return kerr.UnknownLeaderEpoch.Code
	case r.leader == nil:
		return kerr.NotLeaderForPartition.Code
	}
	return 0
}

// advance follows up any change in the log, a follower or the ISR: it proposes the
// ISR that is due, moves the high watermark, and answers whoever waited for that.
func (r *replica) advance(now time.Time) {
	l := r.leader
	// The review comes first, so that a follower which has reached the high
	// watermark holds it from this moment on.
	proposal, next := l.quorum.review(r.log.HighWatermark(), now)
	if proposal != nil {
		r.propose(proposal)
	}
	if !next.IsZero() {
		l.alarm.By(next)
	}
	settled := r.log.AckableOffset()
	moved := false
	if committable := l.quorum.committable(settled); committable > r.log.HighWatermark() {
		r.log.SetHighWatermark(committable)
		moved = true
	}
	r.remember()
	l.flushing.release(settled, r.log.StartOffset())
	l.committing.release(r.log.HighWatermark(), r.log.StartOffset())
	if moved {
		l.wakeAll()
	}
	if len(l.deleting) > 0 {
		r.finishDeletions(now)
	}
}

// ring is the leader's alarm.
func (r *replica) ring() {
	r.refresh()
	l := r.leader
	if l == nil {
		return
	}
	now := r.ctx.Now()
	r.advance(now)
	if next := l.committing.expire(now); !next.IsZero() {
		l.alarm.By(next)
	}
}

// propose sends an ISR to the controller until the partition epoch has risen.
// Whatever the controller answers, only that settles it.
func (r *replica) propose(p *proposal) {
	q := r.leader.quorum
	pending := func() bool {
		r.refresh()
		return r.leader != nil && r.leader.quorum.pending == p
	}
	r.ctx.Logger().Debug("proposing an ISR", "partition", r.name, "isr", p.isr, "was", q.partition.ISR, "blind", p.blind)
	r.report(peer.ReplicaReport{ISR: p.isr, PartitionEpoch: q.partition.Epoch}, func(messages.Code) {
		if !pending() {
			return
		}
		r.ctx.After(proposalPause, func() {
			if pending() {
				r.propose(p)
			}
		})
	})
}
