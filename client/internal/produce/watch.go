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
	// suspicion is the silence after which a leader is suspected of having been replaced.
	suspicion = time.Second
	// missingGrace is how long the metadata must deny a topic before its batches fail.
	missingGrace = 5 * time.Second
)

// watch follows the metadata and the clock.
func (e *Engine) watch() {
	var ticked <-chan time.Time
	var lastAsked time.Time
	for m := e.cluster.Metadata(); ; {
		select {
		case <-e.ctx.Done():
			return
		case <-e.wakeSweeper:
			e.mu.Lock()
			e.sweep()
			e.mu.Unlock()
		case <-e.wakeWatcher:
			if ticked == nil {
				ticked = time.After(tick)
			}
		case <-m.Stale:
			m = e.cluster.Metadata()
			e.follow()
		case now := <-ticked:
			busy, stuck := e.inspect(now)
			ticked = nil
			if busy {
				ticked = time.After(tick)
			}
			if stuck && now.Sub(lastAsked) > suspicion/4 {
				lastAsked = now
				e.cluster.Refresh()
			}
		}
	}
}

func (e *Engine) follow() {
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
		t.partitions = append(t.partitions, &partition{topic: t, index: i, generation: noIdentity})
	}
	for i, p := range t.partitions {
		var s *sender
		if i < len(described.Partitions) {
			s = e.senderFor(described.Partitions[i].Leader)
		}
		if s == nil {
			p.trouble = kerr.LeaderNotAvailable
		} else if len(p.queue) == 0 {
			p.trouble = nil
		}
		if s == p.sender {
			continue
		}
		if old := p.listedOn; old != nil {
			old.unlist(p)
		}
		p.sender, p.retryAt = s, time.Time{}
		p.list()
	}
}

// inspect fails the batches that are overdue. It reports whether there are any
// batches, and whether some partition might be helped by newer metadata.
func (e *Engine) inspect(now time.Time) (busy, stuck bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.eachPartition(func(p *partition) {
		if len(p.queue) == 0 {
			return
		}
		silent := p.inFlight > 0 && now.Sub(p.sentAt) > suspicion
		stuck = stuck || silent || p.sender == nil || p.trouble != nil
		if p.inFlight > 0 {
			// Hanging up brings the batches back. Only an idempotent producer can resend them for free.
			if now.After(p.queue[0].deadline) || silent && p.sentBy != p.sender && e.config.Idempotent {
				p.conn.HangUp()
			}
			return
		}
		e.expire(p, now)
	})
	return e.live > 0, stuck
}

// expire fails the overdue batches of a partition that has none in flight.
func (e *Engine) expire(p *partition, now time.Time) {
	for len(p.queue) > 0 && now.After(p.queue[0].deadline) {
		e.giveUp(p, e.timedOut(p.trouble))
		e.settle(p, now)
		p.wake()
	}
}

func (e *Engine) timedOut(last error) error {
	if last == nil {
		return fmt.Errorf("%w (%v)", ErrDeliveryTimeout, e.config.DeliveryTimeout)
	}
	return fmt.Errorf("%w (%v); last failure: %w", ErrDeliveryTimeout, e.config.DeliveryTimeout, last)
}
