package produce

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/messages/batch"
)

// partition keeps its batches in order through retries. These rules do it:
//
//   - A batch stays in the queue until it is finished, and only the first can finish.
//   - All batches in flight are on one connection.
//   - After a failure nothing is sent until all are answered. Then the first goes alone,
//     because a broker that has no state for the producer accepts any sequence number.
//   - Batches keep their sequence numbers until the broker refuses the first as out of order,
//     which proves that none of them was written.
type partition struct {
	topic *topic
	index int32
	// sender sends to the partition's leader, and is nil if there is none. listedOn is the sender that has
	// the partition in its active list.
	sender, listedOn *sender
	queue            []*producerBatch
	lastSize         int

	inFlight int
	conn     *cluster.Conn
	sentBy   *sender
	sentAt   time.Time
	// lastAccepted means that the broker accepted the last batch, so several may be in flight.
	lastAccepted bool
	failures     int
	retryAt      time.Time
	// lastErr is why the partition last failed to make progress, or nil.
	lastErr error

	// The next batch gets producerID and sequence. baseID is the engine's ID from which producerID was
	// derived, by bumping the epoch for this partition alone.
	producerID, baseID producerID
	sequence           int32
	// transaction is the number of the last transaction that the partition joined.
	transaction uint64
}

func (p *partition) open() *producerBatch {
	if n := len(p.queue); n > 0 && p.queue[n-1].phase == batchOpen {
		return p.queue[n-1]
	}
	return nil
}

func (p *partition) seal(b *producerBatch) {
	if b.phase != batchOpen {
		return
	}
	b.phase, b.due, p.lastSize = batchReady, time.Time{}, min(b.builder.Size(), p.topic.batchBytes)
	if p.topic.sticky == p {
		p.topic.stickyDone = true
	}
}

func (p *partition) wake() {
	if p.sender != nil {
		p.sender.wake.Raise()
	}
}

// activate puts the partition on the active list of its leader's sender.
func (p *partition) activate() {
	if p.sender != nil && p.listedOn != p.sender && len(p.queue) > 0 {
		p.listedOn, p.sender.active = p.sender, append(p.sender.active, p)
	}
	p.wake()
}

// next returns the batch that may be sent next, if any, and from when.
func (e *Engine) next(p *partition) (*producerBatch, time.Time) {
	window := 1
	if p.lastAccepted && e.config.Idempotent {
		window = e.config.MaxInFlight
	}
	if !e.registered(p) || e.txn.failure != nil {
		return nil, time.Time{}
	}
	for _, b := range p.queue[:min(window, len(p.queue))] {
		switch {
		case b.phase == batchInFlight:
		case b.phase == batchAnswered:
			return nil, time.Time{}
		case p.retryAt.After(b.due):
			return b, p.retryAt
		default:
			return b, b.due
		}
	}
	return nil, time.Time{}
}

// assignSequence gives a batch its producer ID and sequence number, unless it has them already.
func (e *Engine) assignSequence(p *partition, b *producerBatch) {
	switch {
	case b.numbered:
	case !e.config.Idempotent:
		b.producer = batch.Producer{ID: -1, Epoch: -1, Sequence: -1}
	default:
		if p.baseID != e.producerID && !p.queue[0].numbered {
			p.baseID, p.producerID, p.sequence, p.lastAccepted = e.producerID, e.producerID, 0, false
		}
		b.numbered = true
		b.producer = batch.Producer{ID: p.producerID.id, Epoch: p.producerID.epoch, Sequence: p.sequence, Transactional: e.transactional()}
		p.sequence = addSequence(p.sequence, len(b.entries))
	}
}

// addSequence wraps around to 0, as Kafka's sequence numbers do.
func addSequence(sequence int32, records int) int32 {
	return (sequence + int32(records)) & math.MaxInt32
}

// resetSequence bumps the epoch and starts the sequence at 0. A producer without transactions may bump its
// epoch by itself, and brokers track the epoch for each partition separately.
func (e *Engine) resetSequence(p *partition) {
	for _, b := range p.queue {
		b.numbered = false
	}
	if p.producerID.epoch < math.MaxInt16-1 {
		p.producerID.epoch, p.sequence = p.producerID.epoch+1, 0
	} else if p.baseID == e.producerID {
		e.producerID = noProducerID
		e.wakeRegistrar.Raise()
	}
}

// handleAnswers finishes, retries or splits the answered batches at the head of the queue.
func (e *Engine) handleAnswers(p *partition, now time.Time) {
	for len(p.queue) > 0 && p.queue[0].phase == batchAnswered {
		b := p.queue[0]
		err := b.outcome.Err
		if err == nil {
			p.lastAccepted, p.failures, p.lastErr, p.retryAt = true, 0, nil, time.Time{}
			e.finish(p, nil)
			continue
		}
		p.lastAccepted = false
		if p.inFlight > 0 {
			return
		}
		outOfOrder := cluster.IsAny(err, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID)
		switch {
		case outOfOrder && e.config.Idempotent && !e.transactional():
			e.config.Logger.Info("restarting a partition's sequence after a gap", "topic", p.topic.name, "partition", p.index)
			e.resetSequence(p)
			e.retry(p, err, now)
		case cluster.IsAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge) && len(b.entries) > 1:
			if err := e.split(p); err != nil {
				e.finish(p, err)
			}
			p.rewind()
		case !cluster.Retriable(err) && !errors.Is(err, cluster.ErrCorrupt):
			e.finish(p, err)
		case now.After(b.deadline):
			e.finish(p, e.timedOut(err))
		case e.config.MaxAttempts > 0 && b.attempts >= e.config.MaxAttempts:
			e.finish(p, fmt.Errorf("gave up at attempt %d: %w", b.attempts, err))
		default:
			e.retry(p, err, now)
		}
	}
	if e.txn.failure != nil {
		e.failIdle(p, e.txn.failure)
	}
}

func (e *Engine) retry(p *partition, err error, now time.Time) {
	pause := e.cluster.RetryDelay(err, p.failures)
	p.failures, p.lastErr, p.retryAt = p.failures+1, err, now.Add(pause)
	p.rewind()
}

// rewind makes the batches that failed ready to be sent again. Failing behind
// another batch does not count as an attempt.
func (p *partition) rewind() {
	for i, b := range p.queue {
		if b.phase == batchAnswered && !b.accepted() {
			b.phase = batchReady
			if i > 0 {
				b.attempts--
			}
		}
	}
}

// finish hands the first batch to the reporter.
func (e *Engine) finish(p *partition, err error) {
	b := p.queue[0]
	p.seal(b)
	p.queue[0] = nil
	p.queue = p.queue[1:]
	if err != nil {
		b.outcome = Outcome{BaseOffset: -1, LogAppendTime: -1, Err: err}
		p.lastAccepted = false
		if e.transactional() {
			e.txn.needsEpochBump = e.txn.needsEpochBump || b.numbered
			b.outcome.Err = e.failLocked(err)
		} else if b.numbered && (len(p.queue) == 0 || !p.queue[0].numbered) {
			e.resetSequence(p)
		}
	}
	b.outcome.Topic, b.outcome.Partition = p.topic.name, p.index
	e.finished = append(e.finished, b)
	e.wakeReporter.Raise()
}

// failIdle fails all of a partition's batches, unless some are in flight.
func (e *Engine) failIdle(p *partition, err error) {
	for p.inFlight == 0 && len(p.queue) > 0 {
		e.giveUp(p, err)
	}
}

// giveUp fails the first batch, unless it was accepted while an earlier one was in doubt.
func (e *Engine) giveUp(p *partition, err error) {
	if p.queue[0].accepted() {
		err = nil
	}
	e.finish(p, err)
}

// split halves the first batch, which the broker found too large. The halves share
// its sequence numbers, so the batches behind it keep theirs.
func (e *Engine) split(p *partition) error {
	whole := p.queue[0]
	halves, middle := [2]*producerBatch{}, len(whole.entries)/2
	for i := range halves {
		halves[i] = &producerBatch{serial: whole.serial, deadline: whole.deadline, phase: batchReady, numbered: whole.numbered, producer: whole.producer}
	}
	if whole.numbered {
		halves[1].producer.Sequence = addSequence(whole.producer.Sequence, middle)
	}
	err := batch.Batch(whole.builder.Bytes()).Each(func(r *batch.Record) bool {
		half := halves[min(int(r.Offset)/middle, 1)]
		payload := batch.PayloadSize(r.Key, r.Value, r.Headers)
		if size := half.builder.SizeWith(r.Timestamp, payload); size > cap(half.builder.Bytes()) {
			e.grow(half, size)
		}
		half.builder.AddSized(r.Timestamp, payload, r.Key, r.Value, r.Headers)
		half.entries = append(half.entries, whole.entries[r.Offset])
		return true
	})
	if err != nil {
		e.used -= halves[0].charge + halves[1].charge
		return fmt.Errorf("splitting a batch that is too large: %w", err)
	}
	p.topic.batchBytes = min(p.topic.batchBytes, max(halves[0].builder.Size(), halves[1].builder.Size()))
	e.used -= whole.charge
	e.live++
	for _, f := range e.flushes {
		if whole.serial <= f.upTo {
			f.left++
		}
	}
	p.queue = slices.Replace(p.queue, 0, 1, halves[:]...)
	return nil
}
