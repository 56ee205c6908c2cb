// Package producer tracks what one log's batches say about their producers: the sequence
// numbers that make them idempotent, and their open and aborted transactions. It does no I/O.
//
// [State], [SentBatch] and [Snapshot] are stored with their fields in order, so changing one needs a new format version.
//
// This package is the broker's own and may change in any release.
package producer

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
)

// rememberedBatches is how many requests a Kafka producer may have in flight.
const rememberedBatches = 5

// SentBatch is enough of a batch to recognise and answer its retry.
type SentBatch struct {
	FirstSequence, LastSequence       int32
	BaseOffset, LastOffset, Timestamp int64
}

// State is what the log's batches say about one producer ID.
type State struct {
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
	Sent      [rememberedBatches]SentBatch
}

func newState(id int64) State {
	return State{ID: id, Epoch: -1, CoordinatorEpoch: -1, TransactionStart: -1}
}

func (p *State) lastSequence() int32 {
	if p.SentCount == 0 {
		return -1
	}
	return p.Sent[0].LastSequence
}

// FindDuplicate finds the batch of which b is a retry. logAppendTime says that the log has
// replaced the producer's timestamps.
//
// A transaction coordinator whose log has lost records can give the same epoch to a second
// client. That client's first batch must not be acknowledged as a retry of the first client's,
// so the first batch of an epoch counts as a retry only if its timestamp matches too.
func (p *State) FindDuplicate(b batch.Batch, logAppendTime bool) *SentBatch {
	if b.ProducerEpoch() != p.Epoch {
		return nil
	}
	mustMatchTime := b.IsTransactional() && b.BaseSequence() == 0 && !logAppendTime
	for i := range p.Sent[:p.SentCount] {
		sent := &p.Sent[i]
		if sent.FirstSequence == b.BaseSequence() && sent.LastSequence == b.LastSequence() && (!mustMatchTime || sent.Timestamp == b.MaxTimestamp()) {
			return sent
		}
	}
	return nil
}

// Check decides whether a leader may append b.
func (p *State) Check(b batch.Batch, origin messages.Origin) (messages.Code, string) {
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

// Apply accounts for a batch that has its offsets. Unless the batch is a marker, its header is enough.
func (p *State) Apply(b batch.Batch, now int64) {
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
		p.Sent[0] = SentBatch{b.BaseSequence(), b.LastSequence(), b.BaseOffset(), b.LastOffset(), b.MaxTimestamp()}
		p.SentCount = min(p.SentCount+1, rememberedBatches)
	}
}

// Describe returns the state in the form of a DescribeProducers response.
func (p *State) Describe() messages.ProducerState {
	return messages.ProducerState{
		ID: p.ID, Epoch: p.Epoch, LastSequence: p.lastSequence(), CoordinatorEpoch: p.CoordinatorEpoch,
		LastTimestamp: p.LastTimestamp, TransactionStart: p.TransactionStart,
	}
}
