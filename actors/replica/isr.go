package replica

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage"
)

const (
	// joinWindow is how long the high watermark waits for a follower that is about to join
	// the ISR. Under steady writes the follower would otherwise never reach it.
	joinWindow = time.Second
	// reportPause is the wait before a report goes to the controller again.
	reportPause = 200 * time.Millisecond
)

// progress is what a leader knows of one follower in the current leader epoch.
type progress struct {
	// Follower has the broker epoch of the last fetch, and broker is the registration in the metadata.
	messages.Follower
	broker *metadata.Broker
	// logEnd and logStart are -1 until the follower has fetched.
	logEnd, logStart int64
	// behindSince is no later than the first append that the follower lacks, and zero if it lacks none.
	behindSince time.Time
	// target is a past log end of the leader that the follower is working towards,
	// and targetPassed is when the leader's log grew beyond it, or zero.
	target       int64
	targetPassed time.Time
	// joiningUntil, if set, is how long the high watermark waits for the follower.
	joiningUntil time.Time
	// copyingSince is set from when the follower begins with an empty log until it has got
	// past the leader's last purge. It is the purge that was the last one when it began.
	copyingSince storage.Purge
}

// reset forgets all but copyingSince.
func (p *progress) reset(node messages.NodeID, now time.Time) *progress {
	*p = progress{
		Follower: messages.Follower{Node: node, BrokerEpoch: metadata.NoBrokerEpoch}, copyingSince: p.copyingSince,
		logEnd: -1, logStart: -1, behindSince: now, target: math.MaxInt64,
	}
	return p
}

// proposal is an ISR that the controller may have committed, for all the leader
// knows. It is pending until the partition epoch rises.
type proposal struct {
	isr []messages.Follower
	// holdsCommits is true if it stands in for forgotten proposals, whose members are unknown.
	holdsCommits bool
}

func (p *proposal) has(node messages.NodeID) bool {
	return p != nil && slices.ContainsFunc(p.isr, func(f messages.Follower) bool { return f.Node == node })
}

// isrTracker follows a leader's followers. It decides how far the high watermark
// may go and which ISR to propose. It does no I/O.
type isrTracker struct {
	internalTopic bool
	epoch         int32
	// epochStart is the log end at which this life of the actor began to lead in epoch.
	epochStart, logEnd int64
	maxLag             time.Duration
	self               *metadata.Broker
	partition          *metadata.Partition
	followers          []*progress
	pending            *proposal
	// retryAt is the earliest time for another proposal, after one was refused.
	retryAt time.Time
}

// startEpoch forgets the last leader epoch, and must be followed by update. A follower's copy of the log
// from its start stays valid only if the epochs are consecutive, so that it cannot have copied from another leader.
func (t *isrTracker) startEpoch(epoch int32, logEnd int64, now time.Time) {
	if epoch != t.epoch+1 {
		t.followers = nil
	}
	for _, p := range t.followers {
		p.reset(p.Node, now)
	}
	t.epoch, t.epochStart, t.logEnd, t.pending, t.retryAt = epoch, logEnd, logEnd, nil, time.Time{}
}

// update takes in the latest metadata.
func (t *isrTracker) update(m *localMetadata, now time.Time) {
	if t.pending != nil && m.partition.Epoch != t.partition.Epoch {
		if slices.Equal(m.partition.ISR, t.partition.ISR) {
			t.retryAt = now.Add(reportPause)
		}
		t.pending = nil
	}
	t.self, t.partition, t.maxLag = m.broker(m.self.Node), m.partition, m.brokerSettings.ReplicaLagTimeMax
	t.followers = slices.DeleteFunc(t.followers, func(p *progress) bool { return !slices.Contains(t.partition.Replicas, p.Node) })
	for _, node := range t.partition.Replicas {
		if node != m.self.Node && t.follower(node) == nil {
			t.followers = append(t.followers, new(progress).reset(node, now))
		}
	}
	for _, p := range t.followers {
		p.broker = m.broker(p.Node)
	}
}

func (t *isrTracker) follower(node messages.NodeID) *progress {
	for _, p := range t.followers {
		if p.Node == node {
			return p
		}
	}
	return nil
}

// accepts reports whether a fetch comes from an assigned replica, and not from a
// registration of its broker that is known to be over.
func (t *isrTracker) accepts(f messages.Follower) bool {
	p := t.follower(f.Node)
	return p != nil && p.broker != nil && f.BrokerEpoch >= max(p.BrokerEpoch, p.broker.Epoch)
}

// appended notes the leader's log end after a write.
func (t *isrTracker) appended(logEnd int64, now time.Time) {
	if logEnd == t.logEnd {
		return
	}
	t.logEnd = logEnd
	for _, p := range t.followers {
		p.behindSince, p.targetPassed = cmp.Or(p.behindSince, now), cmp.Or(p.targetPassed, now)
	}
}

// fetched notes that an accepted follower has the leader's log up to logEnd.
func (t *isrTracker) fetched(f messages.Follower, logEnd, logStart int64, now time.Time) {
	p := t.follower(f.Node)
	first := p.logEnd < 0 || p.BrokerEpoch != f.BrokerEpoch || logEnd < p.logEnd
	p.Follower, p.logEnd, p.logStart = f, logEnd, logStart
	switch {
	case logEnd >= t.logEnd:
		p.behindSince = time.Time{}
	case first:
		p.behindSince = cmp.Or(p.behindSince, now)
	case logEnd >= p.target:
		p.behindSince = p.targetPassed
		if !t.inISR(p) && p.joiningUntil.IsZero() && now.Sub(p.targetPassed) < joinWindow {
			p.joiningUntil = now.Add(joinWindow)
		}
	default:
		return
	}
	p.target, p.targetPassed = t.logEnd, time.Time{}
}

func (t *isrTracker) inISR(p *progress) bool { return slices.Contains(t.partition.ISR, p.Node) }

// underMinISR reports whether the ISR is too small for the high watermark to move.
func (t *isrTracker) underMinISR() bool { return len(t.partition.ISR) < int(t.partition.MinISR) }

// mayJoin reports whether the follower's broker is active, in the registration
// under which it fetched, and has a disk that can keep up.
func (t *isrTracker) mayJoin(p *progress) bool {
	return p.broker.Active() && p.broker.Epoch == p.BrokerEpoch && !p.broker.HoldsBack(t.self, t.internalTopic)
}

// committable returns the offset below which every replica that could be elected has
// the log, given that the leader has it up to own. It returns -1 if nothing may commit.
func (t *isrTracker) committable(own int64) int64 {
	if t.underMinISR() || t.pending != nil && t.pending.holdsCommits {
		return -1
	}
	for _, p := range t.followers {
		if t.inISR(p) || t.pending.has(p.Node) || !p.joiningUntil.IsZero() {
			own = min(own, p.logEnd)
		}
	}
	return own
}

// lowWatermark returns the least log start in the ISR, given the leader's own.
func (t *isrTracker) lowWatermark(own int64) int64 {
	for _, p := range t.followers {
		if t.inISR(p) {
			own = min(own, p.logStart)
		}
	}
	return own
}

// belongs reports whether the follower should be in the ISR.
func (t *isrTracker) belongs(p *progress, highWatermark int64, now time.Time) bool {
	lagging := !p.behindSince.IsZero() && now.Sub(p.behindSince) >= t.maxLag
	return !lagging && (t.inISR(p) || t.mayJoin(p) && p.logEnd >= max(highWatermark, t.epochStart))
}

// maybePropose returns a proposal to send, if the ISR should change. next is when to
// call it again if nothing else happens, or zero.
func (t *isrTracker) maybePropose(highWatermark int64, now time.Time) (send *proposal, next time.Time) {
	outOfDate := false
	for _, p := range t.followers {
		member := t.inISR(p)
		if !p.joiningUntil.IsZero() && (member || !t.mayJoin(p) || !now.Before(p.joiningUntil)) {
			p.joiningUntil = time.Time{}
		}
		next = earlier(next, p.joiningUntil)
		if member != t.belongs(p, highWatermark, now) {
			outOfDate = true
		} else if member && !p.behindSince.IsZero() {
			next = earlier(next, p.behindSince.Add(t.maxLag))
		}
	}
	switch {
	case !outOfDate || t.pending != nil:
		return nil, next
	case now.Before(t.retryAt):
		return nil, earlier(next, t.retryAt)
	}
	return t.propose(func(p *progress) bool { return t.belongs(p, highWatermark, now) }), next
}

// proposeUnchanged proposes the ISR as it is, and stops the high watermark until the
// partition epoch has risen. After that, no forgotten proposal can commit.
func (t *isrTracker) proposeUnchanged() *proposal {
	t.propose(t.inISR).holdsCommits = true
	return t.pending
}

func (t *isrTracker) propose(member func(*progress) bool) *proposal {
	t.pending = &proposal{isr: []messages.Follower{{Node: t.self.ID, BrokerEpoch: t.self.Epoch}}}
	for _, p := range t.followers {
		if member(p) {
			t.pending.isr = append(t.pending.isr, p.Follower)
		}
	}
	return t.pending
}

// earlier returns the earlier of two times, where zero means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
