package replica

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/peer"
)

// leader is the state of a replica that leads. Between messages,
// log start <= high watermark <= ackable offset <= log end.
type leader struct {
	isr isrTracker

	// awaitingCommit waits for the high watermark, and awaitingFlush only for this log's fsync.
	awaitingCommit, awaitingFlush waitlist
	deletions                     []deletion
	// atLogEnd has the parked readers that see up to the log end, and atWatermark has the others.
	atLogEnd, atWatermark watchlist
	confirmation          confirmation
	recent                recentAppends

	// These are by producer ID.
	verifying      map[int64]*pendingVerification
	firstSequences map[int64]firstSequence
}

// lead begins to lead, or takes in a change of metadata while leading.
func (r *replica) lead() {
	now, p := r.ctx.Now(), r.partition
	r.memory.noteClaim()
	if r.phase != leading {
		r.phase, r.leader = leading, &leader{isr: isrTracker{epoch: -1, internalTopic: coordination.IsInternalTopic(r.topic)}}
	}
	l := r.leader
	elected, changed := l.isr.epoch != p.LeaderEpoch, l.isr.partition != p
	if elected {
		// Appends that are waiting carry over, since this log is the partition's in the new epoch too.
		l.isr.startEpoch(p.LeaderEpoch, r.log.EndOffset(), now)
		r.log.StartEpoch(p.LeaderEpoch)
		r.log.ConfirmStart() // The controller has chosen this log as it is.
	}
	l.isr.update(&r.localMetadata, now)
	if r.memory.ledEpoch != p.LeaderEpoch {
		r.memory.ledEpoch, r.memory.verified = p.LeaderEpoch, nil
	} else if elected && len(p.Replicas) > 1 {
		// The replica has led in this epoch before, and has forgotten what it proposed then.
		r.propose(l.isr.proposeUnchanged())
	}
	if l.isr.underMinISR() {
		l.awaitingCommit.fail(kerr.NotEnoughReplicasAfterAppend.Code, func(w waiter) bool { return !w.deadline.IsZero() })
	}
	r.advance(now)
	if changed {
		l.wakeReaders()
	}
}

// stopLeading fails all that waits on this replica as the leader.
func (r *replica) stopLeading() {
	if r.phase != leading {
		return
	}
	l := r.leader
	r.phase, r.leader = standby, nil
	for _, list := range []*waitlist{&l.awaitingCommit, &l.awaitingFlush} {
		list.fail(kerr.NotLeaderForPartition.Code, func(waiter) bool { return true })
	}
	for _, producer := range slices.Sorted(maps.Keys(l.verifying)) {
		abortAll(&l.verifying[producer].waiting)
	}
	l.confirmation.abort()
	abortAll(&l.deletions)
	l.wakeReaders()
}

func (l *leader) wakeReaders() {
	l.atLogEnd.wake()
	l.atWatermark.wake()
}

// checkLeader returns the error for a request that needs the leader and names a leader epoch, or 0.
func (r *replica) checkLeader(epoch int32) messages.Code {
	fenced := epoch != messages.AnyEpoch && r.partition != nil
	switch {
	case fenced && epoch < r.partition.LeaderEpoch:
		return kerr.FencedLeaderEpoch.Code
	case fenced && epoch > r.partition.LeaderEpoch:
		return kerr.UnknownLeaderEpoch.Code
	case r.phase != leading:
		return kerr.NotLeaderForPartition.Code
	}
	return 0
}

// advance follows any change in the log, a follower or the ISR. It proposes a new ISR
// if one is due, moves the high watermark, and answers the requests that waited for that.
func (r *replica) advance(now time.Time) {
	l, before, ackable := r.leader, r.log.HighWatermark(), r.log.AckableOffset()
	// The ISR comes first, so that the high watermark waits for a follower from the moment that it has caught up.
	proposal, next := l.isr.maybePropose(before, now)
	if proposal != nil {
		r.propose(proposal)
	}
	r.wakeBy(next)
	r.log.SetHighWatermark(l.isr.committable(ackable))
	r.rememberOffsets()
	l.awaitingFlush.complete(ackable, r.log.StartOffset())
	l.awaitingCommit.complete(r.log.HighWatermark(), r.log.StartOffset())
	if r.log.HighWatermark() > before {
		l.wakeReaders()
	}
	if len(l.deletions) > 0 {
		r.finishDeletions(now)
	}
}

// propose sends an ISR to the controller again and again until the partition epoch has risen.
// The controller's answer is ignored, since only a higher epoch proves that the proposal is decided.
func (r *replica) propose(p *proposal) {
	pending := func() bool {
		r.refresh()
		return r.phase == leading && r.leader.isr.pending == p
	}
	r.ctx.Logger().Debug("proposing an ISR", "partition", r.name, "isr", p.isr, "was", r.partition.ISR, "holds_commits", p.holdsCommits)
	r.report(peer.ReplicaReport{ISR: p.isr, PartitionEpoch: r.partition.Epoch}, func(messages.Code) {
		if !pending() {
			return
		}
		r.ctx.After(reportPause, func() {
			if pending() {
				r.propose(p)
			}
		})
	})
}

// deletion is a DeleteRecords that waits until every in-sync replica has stored a log start of offset or more.
type deletion struct {
	*messages.DeleteRecords
	offset   int64
	deadline time.Time
}

func (r *replica) deleteRecords(m *messages.DeleteRecords) {
	offset := m.Offset
	if offset == -1 {
		offset = r.log.HighWatermark()
	}
	switch {
	case r.phase != leading:
		m.Abort()
	case !r.topicSettings.Delete:
		m.Fail(kerr.PolicyViolation.Code)
	case offset < 0 || offset > r.log.HighWatermark():
		m.Fail(kerr.OffsetOutOfRange.Code)
	default:
		l, now := r.leader, r.ctx.Now()
		r.log.AdvanceStart(offset)
		// Even a client that will not wait has to wait for this replica's own fsync.
		l.deletions = append(l.deletions, deletion{m, offset, now.Add(max(m.Timeout, time.Second))})
		l.wakeReaders()
		r.finishDeletions(now)
	}
}

func (r *replica) finishDeletions(now time.Time) {
	l := r.leader
	low := l.isr.lowWatermark(r.log.DurableStartOffset())
	l.deletions = slices.DeleteFunc(l.deletions, func(d deletion) bool {
		switch {
		case low >= d.offset:
			d.Reply.Send(messages.DeletedRecords{LowWatermark: low})
		case !now.Before(d.deadline):
			d.Fail(kerr.RequestTimedOut.Code)
		default:
			r.alarm.By(d.deadline)
			return false
		}
		return true
	})
}
