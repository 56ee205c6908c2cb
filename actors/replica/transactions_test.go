package replica_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

const (
	producerID       = 42
	coordinatorEpoch = 3
)

var (
	explicit = &messages.Transaction{ID: "t"}
	implicit = &messages.Transaction{ID: "t", Implicit: true}
)

func (b *broker) VerifyPartition(_ *peer.VerifyPartition, reply func(peer.PartitionVerified)) {
	b.questions = append(b.questions, reply)
}

// verified answers the one question that the coordinator should have by now.
func (b *broker) verified(answer peer.PartitionVerified) {
	b.t.Helper()
	if len(b.questions) != 1 {
		b.t.Fatalf("the coordinator has %d questions, want 1", len(b.questions))
	}
	reply := b.questions[0]
	b.questions = nil
	reply(answer)
	b.Settle()
}

func yes(offset int64) peer.PartitionVerified {
	return peer.PartitionVerified{Position: messages.CoordinatorPosition{CoordinatorEpoch: coordinatorEpoch, Offset: offset}}
}

func no(err *kerr.Error) peer.PartitionVerified { return peer.PartitionVerified{Code: err.Code} }

// post sends an append, and leaves it in the mailbox.
func (b *broker) post(a messages.Append) *outcome {
	o := &outcome{}
	a.LeaderEpoch, a.WaitForCommit = b.partition.LeaderEpoch, true
	a.Reply = func(answer messages.Appended) { o.Appended, o.answers = answer, o.answers+1 }
	b.replica.Send(&a)
	return o
}

func (b *broker) append(a messages.Append) *outcome {
	defer b.Settle()
	return b.post(a)
}

func within(transaction *messages.Transaction, epoch int16, sequence int32) messages.Append {
	a := messages.Append{
		Batch: record(&batch.Producer{ID: producerID, Epoch: epoch, Sequence: sequence, Transactional: true}), Transaction: transaction,
	}
	if transaction == nil {
		a.Origin = messages.FromCoordinator
	}
	return a
}

func marker(epoch int16, decisionOffset int64) messages.Append {
	m := batch.Marker{ProducerID: producerID, ProducerEpoch: epoch, CoordinatorEpoch: coordinatorEpoch}
	return messages.Append{Batch: m.Build(1000), Origin: messages.FromCoordinator, DecisionOffset: decisionOffset}
}

func (b *broker) expectStable(want int64) {
	b.t.Helper()
	if answer, _ := b.read(consumerRead(0)); answer.LastStableOffset != want {
		b.t.Fatalf("last stable offset %d, want %d", answer.LastStableOffset, want)
	}
}

// opened gives a leader with a transaction open at offset 0, verified at position 10.
func opened(t *testing.T, transaction *messages.Transaction) *broker {
	b := start(t, self, nodes{1}, 1)
	first := b.append(within(transaction, 0, 0))
	b.verified(yes(10))
	b.expectAt(first, 0)
	return b
}

func TestBatchesWaitInOrderForOneVerification(t *testing.T) {
	b := start(t, self, nodes{1}, 1)
	first, second := b.append(within(explicit, 0, 0)), b.append(within(explicit, 0, 1))
	b.expectAt(b.produce(true, record(nil)), 0)
	b.expectWaiting(first)
	b.verified(yes(10))
	b.expectAt(first, 1)
	b.expectAt(second, 2)
	b.expectAt(b.append(within(explicit, 0, 2)), 3)
	b.expectStable(1)
}

func TestMarkerBetweenVerificationAndWriteOpensNothing(t *testing.T) {
	for name, decisionOffset := range map[string]int64{"coordinator": 11, "operator": 0} {
		t.Run(name, func(t *testing.T) {
			b := start(t, self, nodes{1}, 1)
			late := b.append(within(explicit, 0, 0))
			b.expectAt(b.append(marker(0, decisionOffset)), 0)
			b.verified(yes(10))
			b.expectWaiting(late)
			b.verified(no(kerr.TransactionAbortable))
			b.expectError(late, kerr.TransactionAbortable)
			b.expectStable(1)
		})
	}
}

func TestBatchRightBehindAMarkerIsAskedAbout(t *testing.T) {
	b := opened(t, explicit)
	b.post(marker(0, 11))
	late := b.append(within(explicit, 0, 1))
	b.verified(no(kerr.TransactionAbortable))
	b.expectError(late, kerr.TransactionAbortable)
	b.expectStable(2)
}

func TestMarkerOfTheTransactionBeforeCostsNoSecondQuestion(t *testing.T) {
	b := opened(t, implicit)
	next := b.append(within(implicit, 1, 0))
	b.expectAt(b.append(marker(1, 11)), 1)
	b.verified(yes(13))
	b.expectAt(next, 2)
	b.expectError(b.append(within(implicit, 0, 1)), kerr.InvalidProducerEpoch)
}

func TestLateCopyOfAMarkerDoesNotEndTheNextTransaction(t *testing.T) {
	for name, c := range map[string]struct {
		transaction *messages.Transaction
		epoch       int16
		sequence    int32
	}{"older protocol": {explicit, 0, 1}, "version 2": {implicit, 1, 0}} {
		t.Run(name, func(t *testing.T) {
			b := opened(t, c.transaction)
			b.expectAt(b.append(marker(c.epoch, 11)), 1)
			next := b.append(within(c.transaction, c.epoch, c.sequence))
			b.verified(yes(13))
			b.expectAt(next, 2)
			b.expectError(b.append(marker(c.epoch, 11)), kerr.InvalidTxnState)
			b.panicAndRestart()
			b.expectError(b.append(marker(c.epoch, 11)), kerr.InvalidTxnState)
			b.setISR(1)
			b.expectStable(2)
			b.expectAt(b.append(marker(c.epoch, 14)), 3)
			b.expectStable(4)
		})
	}
}

func TestVerificationByADeposedCoordinatorIsNotTaken(t *testing.T) {
	b := opened(t, explicit)
	b.append(marker(0, 11))
	late := b.append(within(explicit, 0, 1))
	b.verified(peer.PartitionVerified{Position: messages.CoordinatorPosition{CoordinatorEpoch: coordinatorEpoch - 1, Offset: 10}})
	b.expectError(late, kerr.NotEnoughReplicas)
}

func TestSecondBatchDoesNotOvertakeAFirstThatWasRefused(t *testing.T) {
	for _, transaction := range []*messages.Transaction{explicit, implicit} {
		b := start(t, self, nodes{1}, 1)
		first := b.append(within(transaction, 0, 0))
		b.verified(no(kerr.ConcurrentTransactions))
		b.expectError(first, kerr.NotEnoughReplicas)
		b.expectError(b.append(within(transaction, 0, 1)), kerr.OutOfOrderSequenceNumber)
		first, second := b.append(within(transaction, 0, 0)), b.append(within(transaction, 0, 1))
		b.verified(yes(10))
		b.expectAt(first, 0)
		b.expectAt(second, 1)
	}
}

func TestDeposedLeaderFailsWhatAwaitsVerification(t *testing.T) {
	b := start(t, self, nodes{1}, 1)
	waiting := b.append(within(explicit, 0, 0))
	b.elect(2, 2)
	b.verified(yes(10))
	b.expectError(waiting, kerr.NotLeaderForPartition)
}

func TestCoordinatorsBatchNeedsAVerificationThatStillStands(t *testing.T) {
	b := start(t, self, nodes{1}, 1)
	b.expectError(b.append(within(nil, 0, -1)), kerr.InvalidTxnState)
	p := b.Probe()
	b.send(&messages.VerifyTransaction{Transaction: explicit, ProducerID: producerID, Reply: actortest.Reply[messages.Code](p)})
	b.verified(yes(10))
	if code := actortest.Expect[messages.Code](p); code != 0 {
		t.Fatalf("not admitted: %s", messages.CodeName(code))
	}
	b.expectAt(b.append(within(nil, 0, -1)), 0)
	b.append(marker(0, 11))
	b.expectError(b.append(within(nil, 0, -1)), kerr.InvalidTxnState)
}

func TestOperatorsAbortDoesNotFenceTheCoordinator(t *testing.T) {
	b := opened(t, explicit)
	abort := marker(0, 0)
	abort.Batch = batch.Marker{ProducerID: producerID, CoordinatorEpoch: 1000}.Build(1000)
	b.expectAt(b.append(abort), 1)
	b.expectStable(2)
	b.expectAt(b.append(marker(0, 11)), 2)
}

func TestABatchThatReachesAFollowerIsNotWrittenOnceItLeads(t *testing.T) {
	b := start(t, 2, nodes{self, 2}, 1)
	follows := b.view
	b.partition.Leader, b.partition.LeaderEpoch = self, 1
	running := b.replica
	b.replica = nil
	b.publish()
	leads := b.view
	b.view, b.replica = follows, running

	// The election falls between two messages of one wake.
	o := b.post(within(implicit, 0, 0))
	b.replica.Do(func() { b.view = leads })
	b.send(leads)
	if end := b.replica.Status().LogEndOffset; o.Code == 0 || end != 0 {
		t.Errorf("the coordinator never heard of the batch, which got code %d; the log ends at %d", o.Code, end)
	}
}
