package replica

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/peer"
)

// A transaction that opens in a log and gets no marker holds the last stable offset
// for ever, and one that gets another's marker is torn. So a producer's first write
// waits at a gate for the coordinator's word, and each word and marker has a stamp:
//
//   - A word that is older than a marker which came meanwhile is asked for again.
//   - A marker that is older than the word on the open transaction is a late copy.

const (
	// maxAtGate bounds what waits for one producer. A client has five requests in flight.
	maxAtGate = 1024
	// maxFirstSequences bounds a leader's notes, which only spare producers an abort.
	maxFirstSequences = 4096
)

// admission is a coordinator's word on a transaction that has had no marker since.
type admission struct {
	epoch int16
	stamp messages.CoordinatorPosition
}

// gate holds a producer's requests in order, while the coordinator is asked about the first.
type gate struct {
	waiting []entrant
	// marked is the newest marker for the producer since the question was put.
	marked messages.CoordinatorPosition
}

// entrant is an append or else an admit.
type entrant struct {
	append *messages.Append
	admit  *messages.VerifyTransaction
	// transaction is nil for a batch that needs no admission.
	transaction *messages.Transaction
	producer    int64
	epoch       int16
}

func (e entrant) fail(code messages.Code, message string) {
	if e.append != nil {
		e.append.Fail(code, message)
	} else {
		e.admit.Reply.Send(code)
	}
}

// firstSequence is the lowest that has been seen of a producer that the log does not know.
type firstSequence struct {
	epoch    int16
	sequence int32
}

// queue lines an append up for the next write, unless a transaction says otherwise.
func (r *replica) queue(a *messages.Append) {
	b := batch.Batch(a.Batch)
	switch {
	case r.leader == nil:
		// Left in the queue, it would skip the checks below if this replica were elected before the write.
		a.Fail(r.refusal(a.LeaderEpoch), "")
	case len(b) < batch.HeaderSize || len(r.leader.gates) == 0 && !b.IsTransactional():
		r.queued = append(r.queued, a)
	case b.IsControl():
		r.mark(a)
	case a.Origin == messages.FromClient:
		r.enter(entrant{append: a, transaction: a.Transaction, producer: b.ProducerID(), epoch: b.ProducerEpoch()})
	case b.IsTransactional() && !r.admitted(b.ProducerID(), b.ProducerEpoch()):
		a.Fail(kerr.InvalidTxnState.Code, "")
	default:
		r.queued = append(r.queued, a)
	}
}

func (r *replica) admit(m *messages.VerifyTransaction) {
	r.enter(entrant{admit: m, transaction: m.Transaction, producer: m.ProducerID, epoch: m.ProducerEpoch})
}

func (r *replica) admitted(producer int64, epoch int16) bool {
	a, ok := r.memory.admissions[producer]
	return ok && a.epoch == epoch || r.log.HasOpenTransaction(producer, epoch)
}

func (r *replica) enter(e entrant) {
	code, message := r.entryRefusal(e)
	if code != 0 {
		e.fail(code, message)
		return
	}
	switch l := r.leader; {
	case l.gates[e.producer] != nil:
		l.gates[e.producer].waiting = append(l.gates[e.producer].waiting, e)
	case e.transaction != nil && !r.admitted(e.producer, e.epoch):
		g := &gate{waiting: []entrant{e}}
		l.gates[e.producer] = g
		r.host.VerifyPartition(
			&peer.VerifyPartition{Transaction: *e.transaction, ProducerID: e.producer, ProducerEpoch: e.epoch, Partition: r.id},
			stage.Callback(r.ctx, func(word peer.PartitionVerified) { r.openGate(g, word) }))
	case e.append != nil:
		r.queued = append(r.queued, e.append)
	default:
		e.admit.Reply.Send(0)
	}
}

func (r *replica) entryRefusal(e entrant) (messages.Code, string) {
	if code := r.refusal(messages.AnyEpoch); code != 0 {
		return code, ""
	}
	if g := r.leader.gates[e.producer]; g != nil {
		if len(g.waiting) >= maxAtGate {
			return kerr.NotEnoughReplicas.Code, "too many batches wait for the transaction coordinator"
		}
		return 0, ""
	}
	known, ok := r.log.Producer(e.producer)
	switch {
	case e.transaction == nil:
	case ok && e.epoch < known.Epoch:
		return kerr.InvalidProducerEpoch.Code, fmt.Sprintf("producer %d has epoch %d, not %d", e.producer, known.Epoch, e.epoch)
	case !ok && e.append != nil:
		return r.sequenceRefusal(e)
	}
	return 0, ""
}

// sequenceRefusal keeps a producer's second batch from overtaking a first that was
// turned away at the gate. The log would take either, as it knows of neither.
func (r *replica) sequenceRefusal(e entrant) (messages.Code, string) {
	r.writeQueued()
	if code := r.refusal(messages.AnyEpoch); code != 0 {
		return code, ""
	}
	if _, known := r.log.Producer(e.producer); known {
		return 0, ""
	}
	l, sequence := r.leader, batch.Batch(e.append.Batch).BaseSequence()
	first, seen := l.firstSequences[e.producer]
	switch {
	case e.transaction.Implicit: // Each transaction has an epoch of its own.
		first.sequence = 0
	case !seen || first.epoch != e.epoch || sequence < first.sequence:
		if len(l.firstSequences) >= maxFirstSequences {
			clear(l.firstSequences)
		}
		first = firstSequence{e.epoch, sequence}
		l.firstSequences[e.producer] = first
	}
	if sequence != first.sequence {
		return kerr.OutOfOrderSequenceNumber.Code, fmt.Sprintf("producer %d sent sequence %d where %d is due", e.producer, sequence, first.sequence)
	}
	return 0, ""
}

// openGate acts on the coordinator's word. Whatever that does not settle enters again.
func (r *replica) openGate(g *gate, word peer.PartitionVerified) {
	r.refresh()
	first := g.waiting[0]
	if r.leader == nil || r.leader.gates[first.producer] != g {
		return
	}
	if known, ok := r.log.Producer(first.producer); ok && word.Code == 0 && word.Position.CoordinatorEpoch < known.CoordinatorEpoch {
		word.Code = kerr.NotCoordinator.Code
	}
	if word.Code == 0 && !word.Position.Before(g.marked) {
		r.memory.admissions[first.producer] = admission{first.epoch, word.Position}
	}
	// The gate no longer holds them, so a panic must not leave them unanswered.
	delete(r.leader.gates, first.producer)
	rest := g.waiting
	defer func() { abortEntrants(rest) }()
	for ; len(rest) > 0; rest = rest[1:] {
		if e := rest[0]; word.Code != 0 && e.epoch == first.epoch && e.transaction != nil && *e.transaction == *first.transaction {
			e.fail(gateRefusal(word.Code))
		} else {
			r.enter(e)
		}
	}
}

// gateRefusal puts a coordinator's error in terms that producers expect of a leader.
func gateRefusal(code messages.Code) (messages.Code, string) {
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

// mark writes a marker by itself, so that whatever comes next finds the transaction ended.
func (r *replica) mark(a *messages.Append) {
	r.writeQueued()
	marker, _ := batch.Batch(a.Batch).Marker()
	stamp := messages.CoordinatorPosition{CoordinatorEpoch: marker.CoordinatorEpoch, Offset: a.DecisionOffset}
	if code := r.refusal(a.LeaderEpoch); code != 0 {
		a.Fail(code, "")
		return
	}
	if a.DecisionOffset == 0 {
		// An operator's abort ends whatever is open, but must not fence the coordinator.
		stamp = messages.CoordinatorPosition{CoordinatorEpoch: math.MaxInt32}
		if known, _ := r.log.Producer(marker.ProducerID); marker.CoordinatorEpoch > known.CoordinatorEpoch {
			marker.CoordinatorEpoch = known.CoordinatorEpoch
			a.Batch = marker.Build(r.ctx.UnixMilli())
		}
	}
	if open, ok := r.memory.admissions[marker.ProducerID]; ok && stamp.Before(open.stamp) {
		a.Fail(kerr.InvalidTxnState.Code, "the marker is for an earlier transaction")
		return
	}
	if g := r.leader.gates[marker.ProducerID]; g != nil && g.marked.Before(stamp) {
		g.marked = stamp
	}
	delete(r.leader.firstSequences, marker.ProducerID)
	log, end := r.log, r.log.EndOffset()
	// Deferred, so that no admission outlives its marker even if the write panics.
	defer func() {
		if log.EndOffset() != end {
			delete(r.memory.admissions, marker.ProducerID)
		}
	}()
	r.queued = append(r.queued, a)
	r.writeQueued()
}

func (l *leader) abortGates() {
	for _, producer := range slices.Sorted(maps.Keys(l.gates)) {
		abortEntrants(l.gates[producer].waiting)
	}
}

func abortEntrants(entrants []entrant) {
	for _, e := range entrants {
		e.fail(kerr.NotLeaderForPartition.Code, "")
	}
}

func (r *replica) describeProducers(m *messages.DescribeProducers) {
	if code := r.refusal(messages.AnyEpoch); code != 0 {
		m.Reply.Send(messages.Producers{Code: code})
	} else {
		m.Reply.Send(messages.Producers{States: r.log.Producers()})
	}
}
