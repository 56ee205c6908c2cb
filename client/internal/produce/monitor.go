package produce

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

const (
	// tick is how often deadlines are checked while there are batches.
	tick = 100 * time.Millisecond
	// silentLeaderTimeout is how long a leader may take to answer before the producer checks whether it was
	// replaced.
	silentLeaderTimeout = time.Second
	// missingGrace is how long the metadata must report a topic as unknown before its batches fail.
	missingGrace = 5 * time.Second
)

// monitor applies new metadata and enforces the deadlines.
func (e *Engine) monitor() {
	var ticked <-chan time.Time
	var lastAsked time.Time
	for m := e.cluster.Metadata(); ; {
		select {
		case <-e.ctx.Done():
			return
		case <-e.txnFailed:
			e.mu.Lock()
			e.failQueued()
			e.mu.Unlock()
		case <-e.wakeMonitor:
			if ticked == nil {
				ticked = time.After(tick)
			}
		case <-m.Stale:
			m = e.cluster.Metadata()
			e.applyMetadata()
		case now := <-ticked:
			busy, stuck := e.checkDeadlines(now)
			ticked = nil
			if busy {
				ticked = time.After(tick)
			}
			if stuck && now.Sub(lastAsked) > silentLeaderTimeout/4 {
				lastAsked = now
				e.cluster.Refresh()
			}
		}
	}
}

func (e *Engine) applyMetadata() {
	e.mu.Lock()
	defer e.mu.Unlock()
	m, now := e.cluster.Metadata(), time.Now()
	for name, t := range e.topics {
		described := m.Topics[name]
		if described.Err == nil {
			e.route(t, described)
			continue
		}
		missing := errors.Is(described.Err, kerr.UnknownTopicOrPartition) && m.Err == nil
		if missing && e.config.CreateTopics && slices.ContainsFunc(t.partitions, func(p *partition) bool { return len(p.queue) > 0 }) {
			e.cluster.Create(name)
		}
		if missing && t.missingSince.IsZero() {
			t.missingSince = now
		}
		if missing && now.Sub(t.missingSince) > missingGrace || !cluster.Retriable(described.Err) {
			t.count = 0
			for _, p := range t.partitions {
				e.failIdle(p, fmt.Errorf("topic %q: %w", name, described.Err))
			}
		}
	}
}

// route points a topic's partitions at their leaders' senders.
func (e *Engine) route(t *topic, described *cluster.Topic) {
	t.count, t.missingSince = int32(len(described.Partitions)), time.Time{}
	for i := int32(len(t.partitions)); i < t.count; i++ {
		t.partitions = append(t.partitions, &partition{topic: t, index: i, baseID: noProducerID})
	}
	for i, p := range t.partitions {
		var s *sender
		if i < len(described.Partitions) {
			s = e.senderFor(described.Partitions[i].Leader)
		}
		if s == nil {
			p.lastErr = kerr.LeaderNotAvailable
		} else if len(p.queue) == 0 {
			p.lastErr = nil
		}
		if s == p.sender {
			continue
		}
		if old := p.listedOn; old != nil {
			p.listedOn, old.active = nil, slices.DeleteFunc(old.active, func(other *partition) bool { return other == p })
		}
		p.sender, p.retryAt = s, time.Time{}
		p.activate()
	}
}

// checkDeadlines fails the overdue batches. It reports whether any batches are left, and whether newer
// metadata might help a partition.
func (e *Engine) checkDeadlines(now time.Time) (busy, stuck bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.eachPartition(func(p *partition) {
		if len(p.queue) == 0 {
			return
		}
		silent := p.inFlight > 0 && now.Sub(p.sentAt) > silentLeaderTimeout
		stuck = stuck || silent || p.sender == nil || p.lastErr != nil
		if p.inFlight > 0 {
			// Disconnecting fails the batches in flight. Only an idempotent producer can resend them without
			// duplicates.
			if now.After(p.queue[0].deadline) || silent && p.sentBy != p.sender && e.config.Idempotent {
				p.conn.Disconnect()
			}
			return
		}
		for len(p.queue) > 0 && now.After(p.queue[0].deadline) {
			e.giveUp(p, e.timedOut(p.lastErr))
			e.handleAnswers(p, now)
			p.wake()
		}
	})
	return e.live > 0, stuck
}

func (e *Engine) timedOut(last error) error {
	if last == nil {
		return fmt.Errorf("%w (%v)", ErrDeliveryTimeout, e.config.DeliveryTimeout)
	}
	return fmt.Errorf("%w (%v); last failure: %w", ErrDeliveryTimeout, e.config.DeliveryTimeout, last)
}
