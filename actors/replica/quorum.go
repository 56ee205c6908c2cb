package replica

import (
	"math"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage"
)

const (
	// joinWindow is how long the high watermark waits for a follower that is about
	// to join the ISR. Under steady writes it would otherwise never be reached.
	joinWindow = time.Second
	// proposalPause spaces proposals that the controller has refused or not heard.
	proposalPause = 200 * time.Millisecond
)

// progress is what a leader knows of one follower in the current leader epoch.
type progress struct {
	messages.Follower
	// logEnd and logStart are -1 until the follower has fetched.
	logEnd, logStart int64
	// lacksSince is no later than the first append that the follower lacks, and
	// zero if it lacks none.
	lacksSince time.Time
	// mark is a past log end of the leader that the follower is working towards,
	// and markPassed is when the leader's log grew beyond it, or zero.
	mark       int64
	markPassed time.Time
	// joiningUntil, if set, is how long the high watermark waits for the follower.
	joiningUntil time.Time
	// copying is the leader's last purge at the time when the follower began with an
	// empty log, until it has got past that.
	copying storage.Purge
}

// proposal is an ISR that the controller may have committed, for all the leader
// knows. It is pending until the partition epoch rises.
type proposal struct {
	isr []messages.Follower
	// blind proposals stand in for those that an earlier life of the actor may have
	// made, with members unknown.
	blind bool
}

func (p *proposal) has(node messages.NodeID) bool {
	return p != nil && slices.ContainsFunc(p.isr, func(f messages.Follower) bool { return f.Node == node })
}

// quorum is a leader's account of its followers for one leader epoch. It decides how
// far the high watermark may go and which ISR to propose. It does no I/O.
type quorum struct {
	self  messages.NodeID
	topic string
	// epochStart is the log end at which this life of the actor began to lead.
	epochStart int64
	logEnd     int64
	maxLag     time.Duration
	image      *metadata.Image
	partition  *metadata.Partition
	followers  []*progress
	pending    *proposal
	quietUntil time.Time
}

func newQuorum(self messages.NodeID, topic string, logEnd int64) *quorum {
	return &quorum{self: self, topic: topic, epochStart: logEnd, logEnd: logEnd}
}

// update takes the controller's latest word.
func (q *quorum) update(image *metadata.Image, partition *metadata.Partition, maxLag time.Duration, now time.Time) {
	if q.pending != nil && partition.Epoch != q.partition.Epoch {
		if slices.Equal(partition.ISR, q.partition.ISR) {
			q.quietUntil = now.Add(proposalPause)
		}
		q.pending = nil
	}
	q.image, q.partition, q.maxLag = image, partition, maxLag
	q.followers = slices.DeleteFunc(q.followers, func(p *progress) bool { return !slices.Contains(partition.Replicas, p.Node) })
	for _, node := range partition.Replicas {
		if node != q.self && q.follower(node) == nil {
			q.followers = append(q.followers, &progress{
				Follower: messages.Follower{Node: node, BrokerEpoch: -1},
				logEnd:   -1, logStart: -1, lacksSince: now, mark: math.MaxInt64,
			})
		}
	}
}

// continueCopies takes over from the same leader's quorum of the epoch just before. No
// follower can have copied from anyone else in between.
func (q *quorum) continueCopies(before *quorum) {
	for _, was := range before.followers {
		if p := q.follower(was.Node); p != nil {
			p.copying = was.copying
		}
	}
}

func (q *quorum) follower(node messages.NodeID) *progress {
	for _, p := range q.followers {
		if p.Node == node {
			return p
		}
	}
	return nil
}

// admits reports whether a fetch comes from an assigned replica, and not from a
// registration of its broker that is known to be over.
func (q *quorum) admits(f messages.Follower) bool {
	p, broker := q.follower(f.Node), q.image.Broker(f.Node)
	return p != nil && broker != nil && f.BrokerEpoch >= max(p.BrokerEpoch, broker.Epoch)
}

// appended notes that the leader's log has grown.
func (q *quorum) appended(logEnd int64, now time.Time) {
	if logEnd == q.logEnd {
		return
	}
	q.logEnd = logEnd
	for _, p := range q.followers {
		if p.lacksSince.IsZero() {
			p.lacksSince = now
		}
		if p.markPassed.IsZero() {
			p.markPassed = now
		}
	}
}

// fetched notes that a follower that it admits has the leader's log up to logEnd.
func (q *quorum) fetched(f messages.Follower, logEnd, logStart int64, now time.Time) {
	p := q.follower(f.Node)
	first := p.logEnd < 0 || p.BrokerEpoch != f.BrokerEpoch || logEnd < p.logEnd
	p.Follower, p.logEnd, p.logStart = f, logEnd, logStart
	switch {
	case logEnd >= q.logEnd:
		p.lacksSince = time.Time{}
	case first:
		if p.lacksSince.IsZero() {
			p.lacksSince = now
		}
	case logEnd >= p.mark:
		p.lacksSince = p.markPassed
		if !q.inISR(p.Node) && p.joiningUntil.IsZero() && now.Sub(p.markPassed) < joinWindow {
			p.joiningUntil = now.Add(joinWindow)
		}
	default:
		return
	}
	p.mark, p.markPassed = q.logEnd, time.Time{}
}

func (q *quorum) inISR(node messages.NodeID) bool { return slices.Contains(q.partition.ISR, node) }

// underMinISR reports whether the high watermark stands still for want of replicas.
func (q *quorum) underMinISR() bool { return len(q.partition.ISR) < int(q.partition.MinISR) }

// mayJoin reports whether the follower's broker is active, in the registration
// under which it fetched, and has a disk that can keep up.
func (q *quorum) mayJoin(p *progress) bool {
	broker := q.image.Broker(p.Node)
	return broker.Active() && broker.Epoch == p.BrokerEpoch && !broker.HoldsBack(q.image.Broker(q.self), coordination.IsInternalTopic(q.topic))
}

func (q *quorum) lagging(p *progress, now time.Time) bool {
	return !p.lacksSince.IsZero() && now.Sub(p.lacksSince) >= q.maxLag
}

// committable gives the offset below which every replica that could be elected has
// the log, given that the leader itself vouches for it up to own.
func (q *quorum) committable(own int64) int64 {
	if q.underMinISR() || q.pending != nil && q.pending.blind {
		return -1
	}
	for _, p := range q.followers {
		if q.inISR(p.Node) || q.pending.has(p.Node) || !p.joiningUntil.IsZero() {
			own = min(own, p.logEnd)
		}
	}
	return own
}

// lowWatermark gives the least log start among the leader's own and the ISR's.
func (q *quorum) lowWatermark(own int64) int64 {
	for _, p := range q.followers {
		if q.inISR(p.Node) {
			own = min(own, p.logStart)
		}
	}
	return own
}

// belongs reports whether the follower should be in the ISR.
func (q *quorum) belongs(p *progress, highWatermark int64, now time.Time) bool {
	if q.lagging(p, now) {
		return false
	}
	return q.inISR(p.Node) || q.mayJoin(p) && p.logEnd >= max(highWatermark, q.epochStart)
}

// review gives a proposal to send, if the ISR should change, and the next time at
// which that could be so with no other event, or zero.
func (q *quorum) review(highWatermark int64, now time.Time) (send *proposal, next time.Time) {
	wrong := false
	for _, p := range q.followers {
		member := q.inISR(p.Node)
		if !p.joiningUntil.IsZero() && (member || !q.mayJoin(p) || !now.Before(p.joiningUntil)) {
			p.joiningUntil = time.Time{}
		}
		next = earlier(next, p.joiningUntil)
		if member != q.belongs(p, highWatermark, now) {
			wrong = true
		} else if member && !p.lacksSince.IsZero() {
			next = earlier(next, p.lacksSince.Add(q.maxLag))
		}
	}
	switch {
	case !wrong || q.pending != nil:
		return nil, next
	case now.Before(q.quietUntil):
		return nil, earlier(next, q.quietUntil)
	}
	return q.propose(func(p *progress) bool { return q.belongs(p, highWatermark, now) }), next
}

// reaffirm proposes the ISR as it is, and stops the high watermark until the
// partition epoch has risen: after that, no forgotten proposal can commit.
func (q *quorum) reaffirm() *proposal {
	p := q.propose(func(p *progress) bool { return q.inISR(p.Node) })
	p.blind = true
	return p
}

func (q *quorum) propose(member func(*progress) bool) *proposal {
	q.pending = &proposal{isr: []messages.Follower{{Node: q.self, BrokerEpoch: q.image.Broker(q.self).Epoch}}}
	for _, p := range q.followers {
		if member(p) {
			q.pending.isr = append(q.pending.isr, p.Follower)
		}
	}
	return q.pending
}

// earlier gives the earlier of two times, where zero means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
