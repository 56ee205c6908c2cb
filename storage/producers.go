package storage

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
)

// rememberedBatches is how many requests a Kafka producer may have in flight.
const rememberedBatches = 5

// sentBatch is enough of a batch to recognise and answer its retry.
type sentBatch struct {
	FirstSequence, LastSequence       int32
	BaseOffset, LastOffset, Timestamp int64
}

// producer is what the log's batches say about one producer ID.
type producer struct {
	ID               int64
	Epoch            int16
	CoordinatorEpoch int32
	// LastOffset and LastTimestamp are those of its last batch or marker, and
	// LastSeen is when that arrived, by the broker's clock.
	LastOffset, LastTimestamp, LastSeen int64
	// TransactionStart is the first offset of its open transaction, or -1.
	TransactionStart int64
	// The first SentCount of Sent are its last batches in Epoch, the newest first.
	SentCount int8
	Sent      [rememberedBatches]sentBatch
}

func newProducer(id int64) producer {
	return producer{ID: id, Epoch: -1, CoordinatorEpoch: -1, TransactionStart: -1}
}

func (p *producer) lastSequence() int32 {
	if p.SentCount == 0 {
		return -1
	}
	return p.Sent[0].LastSequence
}

// original finds the batch of which b is a retry. restamped says that the log has
// replaced the producer's timestamps.
//
// A transaction coordinator whose log has lost records can give an epoch out a second
// time. The first batch of that epoch's new holder must not be acknowledged as a retry
// of the old holder's, so it has to match by its timestamp too.
func (p *producer) original(b batch.Batch, restamped bool) *sentBatch {
	if b.ProducerEpoch() != p.Epoch {
		return nil
	}
	mayBeAnothers := b.IsTransactional() && b.BaseSequence() == 0 && !restamped
	for i := range p.Sent[:p.SentCount] {
		sent := &p.Sent[i]
		if sent.FirstSequence == b.BaseSequence() && sent.LastSequence == b.LastSequence() && (!mayBeAnothers || sent.Timestamp == b.MaxTimestamp()) {
			return sent
		}
	}
	return nil
}

// check decides whether a leader may append b.
func (p *producer) check(b batch.Batch, origin messages.Origin) (messages.Code, string) {
	if b.ProducerEpoch() < p.Epoch {
		return kerr.InvalidProducerEpoch.Code, fmt.Sprintf("producer %d has epoch %d, not %d", p.ID, p.Epoch, b.ProducerEpoch())
	}
	if marker, ok := b.Marker(); ok && marker.CoordinatorEpoch < p.CoordinatorEpoch {
		return kerr.TransactionCoordinatorFenced.Code,
			fmt.Sprintf("the coordinator of producer %d has epoch %d, not %d", p.ID, p.CoordinatorEpoch, marker.CoordinatorEpoch)
	}
	// A producer that the log does not know, or has forgotten, may start anywhere.
	if origin == messages.FromClient && p.Epoch >= 0 {
		var due int32
		if b.ProducerEpoch() == p.Epoch {
			due = (p.lastSequence() + 1) & math.MaxInt32
		}
		if b.BaseSequence() != due {
			return kerr.OutOfOrderSequenceNumber.Code, fmt.Sprintf("producer %d sent sequence %d where %d is due", p.ID, b.BaseSequence(), due)
		}
	}
	if p.TransactionStart >= 0 && !b.IsTransactional() {
		return kerr.InvalidTxnState.Code, fmt.Sprintf("producer %d has an open transaction, and the batch is not transactional", p.ID)
	}
	return 0, ""
}

// apply accounts for a batch that has its offsets. Only of a marker does it need more than the header.
func (p *producer) apply(b batch.Batch, now int64) {
	if b.ProducerEpoch() != p.Epoch {
		p.Epoch, p.SentCount = b.ProducerEpoch(), 0
	}
	p.LastOffset, p.LastTimestamp, p.LastSeen = b.LastOffset(), b.MaxTimestamp(), now
	if b.IsControl() {
		if marker, ok := b.Marker(); ok {
			p.CoordinatorEpoch, p.TransactionStart = marker.CoordinatorEpoch, -1
		}
		return
	}
	if b.IsTransactional() && p.TransactionStart < 0 {
		p.TransactionStart = b.BaseOffset()
	}
	if b.BaseSequence() >= 0 {
		copy(p.Sent[1:], p.Sent[:])
		p.Sent[0] = sentBatch{b.BaseSequence(), b.LastSequence(), b.BaseOffset(), b.LastOffset(), b.MaxTimestamp()}
		p.SentCount = min(p.SentCount+1, rememberedBatches)
	}
}

// producers is the state of all of a log's producers and their transactions.
type producers struct {
	byID map[int64]*producer
	transactions
	// No producer can expire that was seen after oldest. swept is the time of the last expiry.
	oldest, swept int64
}

// producerSnapshot is the stored form of producers, as of an offset.
type producerSnapshot struct {
	Offset    int64
	Producers []producer
	Unsettled []endedTransaction
}

func (ps *producers) get(id, now int64) *producer {
	p := ps.byID[id]
	if p == nil {
		if len(ps.byID) == 0 {
			ps.byID, ps.oldest = map[int64]*producer{}, now
		}
		p = new(newProducer(id))
		ps.byID[id] = p
	}
	return p
}

func (ps *producers) snapshot(offset int64) producerSnapshot {
	s := producerSnapshot{Offset: offset, Producers: make([]producer, 0, len(ps.byID)), Unsettled: slices.Clone(ps.unsettled)}
	for _, p := range ps.byID {
		s.Producers = append(s.Producers, *p)
	}
	slices.SortFunc(s.Producers, func(a, b producer) int { return cmp.Compare(a.ID, b.ID) })
	return s
}

func (s *producerSnapshot) restore() producers {
	ps := producers{transactions: transactions{unsettled: slices.Clone(s.Unsettled)}}
	for _, p := range s.Producers {
		*ps.get(p.ID, p.LastSeen) = p
		ps.oldest = min(ps.oldest, p.LastSeen)
		if p.TransactionStart >= 0 {
			ps.open = append(ps.open, p.TransactionStart)
		}
	}
	slices.Sort(ps.open)
	return ps
}

// expiryDue spaces the sweeps out, since each visits every producer.
func (ps *producers) expiryDue(expiry int64) int64 {
	if len(ps.byID) == 0 {
		return never
	}
	return max(after(ps.oldest, expiry), ps.swept+min(expiry/10, 10*minute))
}

// expire forgets the silent producers that have no open transaction.
func (ps *producers) expire(expiry, now int64) {
	ps.oldest, ps.swept = now, now
	for id, p := range ps.byID {
		switch {
		case p.TransactionStart >= 0:
		case after(p.LastSeen, expiry) <= now:
			delete(ps.byID, id)
		default:
			ps.oldest = min(ps.oldest, p.LastSeen)
		}
	}
}

// ProducerState describes a producer as DescribeProducers does.
type ProducerState = messages.ProducerState

func (p *producer) state() ProducerState {
	return ProducerState{
		ID: p.ID, Epoch: p.Epoch, LastSequence: p.lastSequence(), CoordinatorEpoch: p.CoordinatorEpoch,
		LastTimestamp: p.LastTimestamp, TransactionStart: p.TransactionStart,
	}
}

// Producers lists the producers that the log remembers, by ID.
func (l *Log) Producers() []ProducerState {
	var states []ProducerState
	for _, p := range l.producers.snapshot(0).Producers {
		states = append(states, p.state())
	}
	return states
}

// Producer describes one producer, and reports whether the log remembers it.
func (l *Log) Producer(id int64) (state ProducerState, known bool) {
	if p := l.producers.byID[id]; p != nil {
		return p.state(), true
	}
	unknown := newProducer(id)
	return unknown.state(), false
}

// HasOpenTransaction reports whether the producer, in that epoch, has written in
// a transaction that no marker has ended.
func (l *Log) HasOpenTransaction(producerID int64, epoch int16) bool {
	p := l.producers.byID[producerID]
	return p != nil && p.Epoch == epoch && p.TransactionStart >= 0
}
