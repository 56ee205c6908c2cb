package replica

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/peer"
)

// A transaction that opens in a log and gets no marker holds back the last stable offset for ever,
// and one that gets another transaction's marker is cut in two. So a producer's first write waits
// until the coordinator has verified that the partition is in its transaction. Verifications and
// markers both carry a [messages.CoordinatorPosition], which tells which of two came first:
//
//   - If a newer marker arrived while we waited for the coordinator, its answer is stale, so we ask again.
//   - A marker that is older than the verification of the open transaction is a late duplicate, and is refused.

const (
	// maxAwaitingVerification bounds the requests of one producer that wait. A client has five in flight.
	maxAwaitingVerification = 1024
	// maxFirstSequences bounds leader.firstSequences. Forgetting one costs its producer an abort at worst.
	maxFirstSequences = 4096
)

// verifiedTransaction is a transaction that its coordinator has verified, and that has had no marker since.
type verifiedTransaction struct {
	epoch    int16
	position messages.CoordinatorPosition
}

// pendingVerification holds a producer's requests in order, while the coordinator is asked about the first.
type pendingVerification struct {
	waiting []producerRequest
	// lastMarker is the position of the producer's newest marker since the coordinator was asked.
	lastMarker messages.CoordinatorPosition
}

// producerRequest is a request that may have to wait for a verification. Exactly one of append and verify is set.
type producerRequest struct {
	append *messages.Append
	verify *messages.VerifyTransaction
	// transaction is nil for a batch that is not transactional.
	transaction *messages.Transaction
	producer    int64
	epoch       int16
}

func (q producerRequest) fail(code messages.Code, message string) {
	if q.append != nil {
		q.append.Fail(code, message)
	} else {
		q.verify.Reply.Send(code)
	}
}

func (q producerRequest) Abort() { q.fail(kerr.NotLeaderForPartition.Code, "") }

// firstSequence is the lowest sequence that has been seen from a producer that the log does not know.
type firstSequence struct {
	epoch    int16
	sequence int32
}

// queue adds an append to the next write, unless its transaction has to be verified first.
func (r *replica) queue(a *messages.Append) {
	b := batch.Batch(a.Batch)
	switch {
	case r.phase != leading:
		// Left in the queue, it would skip the checks below if this replica were elected before the write.
		a.Fail(r.checkLeader(a.LeaderEpoch), "")
	case len(b) < batch.HeaderSize || len(r.leader.verifying) == 0 && !b.IsTransactional():
		r.queued = append(r.queued, a)
	case b.IsControl():
		r.writeMarker(a)
	case a.Origin == messages.FromClient:
		r.verify(producerRequest{append: a, transaction: a.Transaction, producer: b.ProducerID(), epoch: b.ProducerEpoch()})
	case b.IsTransactional() && !r.isVerified(b.ProducerID(), b.ProducerEpoch()):
		a.Fail(kerr.InvalidTxnState.Code, "")
	default:
		r.queued = append(r.queued, a)
	}
}

func (r *replica) isVerified(producer int64, epoch int16) bool {
	v, ok := r.memory.verified[producer]
	return ok && v.epoch == epoch || r.log.HasOpenTransaction(producer, epoch)
}

// verify lets a request go ahead, refuses it, or makes it wait for the coordinator.
func (r *replica) verify(q producerRequest) {
	if r.phase != leading {
		q.Abort()
		return
	}
	pending := r.leader.verifying[q.producer]
	switch {
	case pending != nil && len(pending.waiting) >= maxAwaitingVerification:
		q.fail(kerr.NotEnoughReplicas.Code, "too many batches wait for the transaction coordinator")
		return
	case pending != nil:
		pending.waiting = append(pending.waiting, q)
		return
	}
	switch code, message := r.checkProducer(q); {
	case code != 0:
		q.fail(code, message)
	case q.transaction != nil && !r.isVerified(q.producer, q.epoch):
		pending := &pendingVerification{waiting: []producerRequest{q}}
		put(&r.leader.verifying, q.producer, pending)
		r.host.VerifyPartition(
			&peer.VerifyPartition{Transaction: *q.transaction, ProducerID: q.producer, ProducerEpoch: q.epoch, Partition: r.id},
			stage.Callback(r.ctx, func(answer peer.PartitionVerified) { r.finishVerification(pending, answer) }))
	case q.append != nil:
		r.queued = append(r.queued, q.append)
	default:
		q.verify.Reply.Send(0)
	}
}

// checkProducer refuses a transactional request that is sure to be wrong, whatever the coordinator says.
func (r *replica) checkProducer(q producerRequest) (messages.Code, string) {
	known, ok := r.log.Producer(q.producer)
	switch {
	case q.transaction == nil:
	case ok && q.epoch < known.Epoch:
		return kerr.InvalidProducerEpoch.Code, fmt.Sprintf("producer %d has epoch %d, not %d", q.producer, known.Epoch, q.epoch)
	case !ok && q.append != nil:
		return r.checkFirstSequence(q)
	}
	return 0, ""
}

// checkFirstSequence keeps a new producer's second batch from overtaking a first one that failed
// verification. The log would accept either, since it knows of neither.
func (r *replica) checkFirstSequence(q producerRequest) (messages.Code, string) {
	// The first batch may be in the queue.
	r.writeQueued()
	if r.phase != leading {
		return kerr.NotLeaderForPartition.Code, ""
	}
	if _, known := r.log.Producer(q.producer); known {
		return 0, ""
	}
	l, sequence := r.leader, batch.Batch(q.append.Batch).BaseSequence()
	first, seen := l.firstSequences[q.producer]
	switch {
	case q.transaction.Implicit: // Each transaction has an epoch of its own.
		first.sequence = 0
	case !seen || first.epoch != q.epoch || sequence < first.sequence:
		if len(l.firstSequences) >= maxFirstSequences {
			clear(l.firstSequences)
		}
		first = firstSequence{q.epoch, sequence}
		put(&l.firstSequences, q.producer, first)
	}
	if sequence != first.sequence {
		return kerr.OutOfOrderSequenceNumber.Code, fmt.Sprintf("producer %d sent sequence %d where %d is due", q.producer, sequence, first.sequence)
	}
	return 0, ""
}

// finishVerification acts on the coordinator's answer. An error fails the requests of the
// transaction that was asked about. All other requests go through verify again.
func (r *replica) finishVerification(pending *pendingVerification, answer peer.PartitionVerified) {
	r.refresh()
	if len(pending.waiting) == 0 {
		return // The replica has stopped leading, which aborted them.
	}
	first := pending.waiting[0]
	known, ok := r.log.Producer(first.producer)
	if ok && answer.Code == 0 && answer.Position.CoordinatorEpoch < known.CoordinatorEpoch {
		answer.Code = kerr.NotCoordinator.Code
	}
	if answer.Code == 0 && !answer.Position.Before(pending.lastMarker) {
		put(&r.memory.verified, first.producer, verifiedTransaction{first.epoch, answer.Position})
	}
	// The leader no longer holds the requests, so a panic must not leave them unanswered.
	delete(r.leader.verifying, first.producer)
	defer abortAll(&pending.waiting)
	for ; len(pending.waiting) > 0; pending.waiting = pending.waiting[1:] {
		q := pending.waiting[0]
		if answer.Code != 0 && q.epoch == first.epoch && q.transaction != nil && *q.transaction == *first.transaction {
			q.fail(verificationError(answer.Code))
		} else {
			r.verify(q)
		}
	}
}

// verificationError turns a coordinator's error into one that producers expect of a leader.
func verificationError(code messages.Code) (messages.Code, string) {
	switch code {
	case kerr.ProducerFenced.Code:
		return kerr.InvalidProducerEpoch.Code, "the transaction has timed out, or a newer producer has its transactional ID"
	case kerr.TransactionAbortable.Code:
		return code, "the partition was not added to the transaction"
	case kerr.InvalidProducerIDMapping.Code:
		return code, "the transactional ID has expired, or belongs to another producer ID"
	case kerr.InvalidRequest.Code:
		return code, "the transactional ID is empty or too long"
	case kerr.RecordListTooLarge.Code:
		return code, "the transaction has too many partitions"
	}
	return kerr.NotEnoughReplicas.Code, "the transaction coordinator cannot admit the partition yet: " + messages.CodeName(code)
}

// writeMarker writes a marker by itself, so that whatever comes next finds the transaction ended.
func (r *replica) writeMarker(a *messages.Append) {
	r.writeQueued()
	if code := r.checkLeader(a.LeaderEpoch); code != 0 {
		a.Fail(code, "")
		return
	}
	marker, _ := batch.Batch(a.Batch).Marker()
	position := messages.CoordinatorPosition{CoordinatorEpoch: marker.CoordinatorEpoch, Offset: a.DecisionOffset}
	if a.DecisionOffset == 0 {
		// An operator's abort ends whatever is open, but must not fence the coordinator.
		position.CoordinatorEpoch = math.MaxInt32
		if known, _ := r.log.Producer(marker.ProducerID); marker.CoordinatorEpoch > known.CoordinatorEpoch {
			marker.CoordinatorEpoch = known.CoordinatorEpoch
			a.Batch = marker.Build(r.ctx.UnixMilli())
		}
	}
	if open, ok := r.memory.verified[marker.ProducerID]; ok && position.Before(open.position) {
		a.Fail(kerr.InvalidTxnState.Code, "the marker is for an earlier transaction")
		return
	}
	if pending := r.leader.verifying[marker.ProducerID]; pending != nil && pending.lastMarker.Before(position) {
		pending.lastMarker = position
	}
	delete(r.leader.firstSequences, marker.ProducerID)
	end := r.log.EndOffset()
	// This is deferred so that no verification outlives its marker, even if the write panics.
	defer func() {
		if r.log.EndOffset() != end {
			delete(r.memory.verified, marker.ProducerID)
		}
	}()
	r.queued = append(r.queued, a)
	r.writeQueued()
}

// put sets an entry in a map by producer ID, which it allocates on first use.
func put[V any](m *map[int64]V, producer int64, value V) {
	if *m == nil {
		*m = map[int64]V{}
	}
	(*m)[producer] = value
}
