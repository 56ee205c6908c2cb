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
//     because a broker that knows nothing of the producer takes any sequence number.
//   - A batch keeps its sequence number until the broker says, of the first, that it is
//     out of order. That proves that none of them was written.
type partition struct {
	topic *topic
	index int32
	// sender is the leader's, or nil. listedOn is the sender whose active list has p.
	sender, listedOn *sender
	queue            []*pending
	lastSize         int

	inFlight int
	conn     *cluster.Conn
	sentBy   *sender
	sentAt   time.Time
	// proven means that the last batch to be settled was accepted.
	proven   bool
	failures int
	retryAt  time.Time
	// trouble is why the partition last failed to make progress, or nil.
	trouble error

	// The next batch is numbered with identity and sequence. generation is the
	// engine's identity that they derive from.
	identity, generation identity
	sequence             int32
	// transaction is the number of the last transaction that the partition joined.
	transaction uint64
}

func (p *partition) open() *pending {
	if n := len(p.queue); n > 0 && !p.queue[n-1].full {
		return p.queue[n-1]
	}
	return nil
}

func (p *partition) seal(b *pending) {
	if b.full {
		return
	}
	b.full, b.due, p.lastSize = true, time.Time{}, min(b.draft.Size(), p.topic.batchBytes)
	if p.topic.sticky == p {
		p.topic.moveOn = true
	}
}

func (p *partition) wake() {
	if p.sender != nil {
		p.sender.wake.raise()
	}
}

// list makes sure that the leader's sender looks at the partition.
func (p *partition) list() {
	if p.sender != nil && p.listedOn != p.sender && len(p.queue) > 0 {
		p.listedOn, p.sender.active = p.sender, append(p.sender.active, p)
	}
	p.wake()
}

// next gives the batch that may be sent next, if any, and from when.
func (e *Engine) next(p *partition) (*pending, time.Time) {
	window := 1
	if p.proven && e.config.Idempotent {
		window = e.config.MaxInFlight
	}
	if !e.enrolled(p) || e.txn.failure != nil {
		return nil, time.Time{}
	}
	for _, b := range p.queue[:min(window, len(p.queue))] {
		switch {
		case b.inFlight:
		case b.answered:
			return nil, time.Time{}
		case p.retryAt.After(b.due):
			return b, p.retryAt
		default:
			return b, b.due
		}
	}
	return nil, time.Time{}
}

// number gives a batch its place in the producer's sequence, unless it has one.
func (e *Engine) number(p *partition, b *pending) {
	switch {
	case b.numbered:
	case !e.config.Idempotent:
		b.producer = batch.Producer{ID: -1, Epoch: -1, Sequence: -1}
	default:
		if p.generation != e.identity && !p.queue[0].numbered {
			p.generation, p.identity, p.sequence, p.proven = e.identity, e.identity, 0, false
		}
		b.numbered = true
		b.producer = batch.Producer{ID: p.identity.id, Epoch: p.identity.epoch, Sequence: p.sequence, Transactional: e.transactional()}
		p.sequence = advance(p.sequence, len(b.entries))
	}
}

// advance wraps to 0, as sequence numbers do.
func advance(sequence int32, records int) int32 { return (sequence + int32(records)) & math.MaxInt32 }

// renumber starts the sequence afresh. A producer without transactions may raise its
// epoch by itself, and each partition judges the epoch on its own.
func (e *Engine) renumber(p *partition) {
	for _, b := range p.queue {
		b.numbered = false
	}
	if p.identity.epoch < math.MaxInt16-1 {
		p.identity.epoch, p.sequence = p.identity.epoch+1, 0
	} else if p.generation == e.identity {
		e.identity = noIdentity
		e.wakeEnroller.raise()
	}
}

// settle acts on the answers at the head of the queue.
func (e *Engine) settle(p *partition, now time.Time) {
	for len(p.queue) > 0 && p.queue[0].answered {
		b := p.queue[0]
		err := b.outcome.Err
		if err == nil {
			p.proven, p.failures, p.trouble, p.retryAt = true, 0, nil, time.Time{}
			e.finish(p, nil)
			continue
		}
		p.proven = false
		if p.inFlight > 0 {
			return
		}
		outOfOrder := errors.Is(err, kerr.OutOfOrderSequenceNumber) || errors.Is(err, kerr.UnknownProducerID)
		switch {
		case outOfOrder && e.config.Idempotent && !e.transactional():
			e.config.Logger.Info("restarting a partition's sequence after a gap", "topic", p.topic.name, "partition", p.index)
			e.renumber(p)
			e.retry(p, err, now)
		case (errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)) && len(b.entries) > 1:
			if err := e.split(p); err != nil {
				e.finish(p, err)
			}
			p.rewind()
		case !cluster.Retriable(err) && !errors.Is(err, cluster.ErrCorrupt):
			e.finish(p, err)
		case now.After(b.deadline):
			e.finish(p, e.timedOut(err))
		case b.attempts == e.config.MaxAttempts:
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
	pause := e.cluster.Pause(err, p.failures)
	p.failures, p.trouble, p.retryAt = p.failures+1, err, now.Add(pause)
	p.rewind()
}

// rewind makes the batches that failed ready to be sent again. Failing behind
// another batch does not count as an attempt.
func (p *partition) rewind() {
	for i, b := range p.queue {
		if b.answered && b.outcome.Err != nil {
			b.answered = false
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
		p.proven = false
		if e.transactional() {
			e.txn.gap = e.txn.gap || b.numbered
			b.outcome.Err = e.doom(err)
		} else if b.numbered && (len(p.queue) == 0 || !p.queue[0].numbered) {
			e.renumber(p)
		}
	}
	b.outcome.Topic, b.outcome.Partition = p.topic.name, p.index
	e.finished = append(e.finished, b)
	e.wakeReporter.raise()
}

// failIdle fails all of a partition's batches, unless some are in flight.
func (e *Engine) failIdle(p *partition, err error) {
	for p.inFlight == 0 && len(p.queue) > 0 {
		e.giveUp(p, err)
	}
}

// giveUp fails the first batch, unless it was accepted while an earlier one was in doubt.
func (e *Engine) giveUp(p *partition, err error) {
	if b := p.queue[0]; b.answered && b.outcome.Err == nil {
		err = nil
	}
	e.finish(p, err)
}

// split halves the first batch, which the broker found too large. The halves share
// its sequence numbers, so the batches behind it keep theirs.
func (e *Engine) split(p *partition) error {
	whole := p.queue[0]
	halves, middle := [2]*pending{}, len(whole.entries)/2
	for i := range halves {
		halves[i] = &pending{serial: whole.serial, deadline: whole.deadline, full: true, numbered: whole.numbered, producer: whole.producer}
	}
	if whole.numbered {
		halves[1].producer.Sequence = advance(whole.producer.Sequence, middle)
	}
	err := batch.Batch(whole.draft.Bytes()).Each(func(r *batch.Record) bool {
		half := halves[min(int(r.Offset)/middle, 1)]
		payload := batch.PayloadSize(r.Key, r.Value, r.Headers)
		if size := half.draft.SizeWith(r.Timestamp, payload); size > cap(half.draft.Bytes()) {
			e.grow(half, size)
		}
		half.draft.AddSized(r.Timestamp, payload, r.Key, r.Value, r.Headers)
		half.entries = append(half.entries, whole.entries[r.Offset])
		return true
	})
	if err != nil {
		e.used -= halves[0].charge + halves[1].charge
		return fmt.Errorf("splitting a batch that is too large: %w", err)
	}
	p.topic.batchBytes = min(p.topic.batchBytes, max(halves[0].draft.Size(), halves[1].draft.Size()))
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
