package produce

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// playTransaction runs a test inside a producer's first transaction, under a transaction.version.
func playTransaction(t *testing.T, version int16, test func(*script)) {
	play(t, func(c *Config) { c.TransactionalID, c.TransactionTimeout = "x", time.Minute }, func(s *script) {
		s.transactionVersion = version
		begin := s.start(s.Begin)
		s.expect("InitProducerID -1/-1").accept(0)
		s.expectError(<-begin, nil)
		test(s)
	})
}

func TestOlderProtocolAddsAPartitionToEachTransactionFirst(t *testing.T) {
	playTransaction(t, 1, func(s *script) {
		for i, want := range []string{"t-0 7/0#0 [a]", "t-0 7/0#1 [a]"} {
			s.send(0, "a")
			s.expect("AddPartitionsToTxn 7/0 [0]").refuse(kerr.ConcurrentTransactions)
			add := s.expect("AddPartitionsToTxn 7/0 [0]")
			s.expectSilence(time.Second)
			add.accept(0)
			produce := s.expect(want)
			produce.accept(int64(i))
			commit := s.start(s.Commit)
			end := s.expect("EndTxn 7/0 commit=true")
			end.accept(0)
			s.expectError(errors.Join(<-commit, s.Begin(s.t.Context())), nil)
			// Later versions would tell the broker that this producer follows KIP-890.
			if produce.GetVersion() != 11 || end.GetVersion() != 4 {
				s.t.Errorf("Produce has version %d, and EndTxn %d", produce.GetVersion(), end.GetVersion())
			}
		}
	})
}

func TestNewerProtocolTakesANewEpochFromEachEnd(t *testing.T) {
	playTransaction(t, 2, func(s *script) {
		s.sendAlone("a", "7/0#0").accept(0)
		commit := s.start(s.Commit)
		s.expect("EndTxn 7/0 commit=true").accept(1)
		s.expectError(errors.Join(<-commit, s.Begin(s.t.Context())), nil)
		s.sendAlone("b", "7/1#0")
	})
}

func TestCommitWaitsForItsRecordsAndTakesNoMore(t *testing.T) {
	playTransaction(t, 2, func(s *script) {
		a := s.sendAlone("a", "7/0#0")
		commit := s.start(s.Commit)
		s.expectSilence(time.Second)
		s.expectError(s.Append(s.t.Context(), record(0, "late")), ErrTransactionState)
		a.accept(0)
		s.expect("EndTxn 7/0 commit=true").accept(1)
		s.expectError(<-commit, nil)
	})
}

func TestCallsMustFitTheTransactionsPhase(t *testing.T) {
	playTransaction(t, 2, func(s *script) {
		ctx := s.t.Context()
		s.expectError(s.Begin(ctx), ErrTransactionState)
		s.expectError(s.Commit(ctx), nil) // An empty transaction needs no request.
		s.expectError(s.Commit(ctx), ErrTransactionState)
		s.expectError(s.Append(ctx, record(0, "a")), ErrTransactionState)
		s.expectError(s.SendOffsets(ctx, offsetCommit()), ErrTransactionState)
		s.expectError(s.Abort(ctx), nil)
		s.expectSilence(time.Second)
	})
	play(t, nil, func(s *script) { s.expectError(s.Begin(s.t.Context()), ErrTransactionState) })
}

func TestFailedRecordRequiresAnAbortAndThenANewEpoch(t *testing.T) {
	playTransaction(t, 1, func(s *script) {
		s.send(0, "a")
		s.expect("AddPartitionsToTxn 7/0 [0]").accept(0)
		a := s.expect("t-0 7/0#0 [a]")
		s.send(0, "queued")
		a.refuse(kerr.OutOfOrderSequenceNumber)
		s.expectReports("a! queued!", ErrAbortRequired, kerr.OutOfOrderSequenceNumber)
		s.expectError(s.Append(s.t.Context(), record(0, "b")), ErrAbortRequired)
		s.expectError(s.Commit(s.t.Context()), ErrAbortRequired)

		abort := s.start(s.Abort)
		s.expect("EndTxn 7/0 commit=false").accept(0)
		s.expect("InitProducerID 7/0").accept(1)
		s.expectError(errors.Join(<-abort, s.Begin(s.t.Context())), nil)
		s.send(0, "c")
		s.expect("AddPartitionsToTxn 7/1 [0]").accept(0)
		s.expect("t-0 7/1#0 [c]")
	})
}

func TestAbortWaitsForBatchesInFlightAndDropsTheRest(t *testing.T) {
	playTransaction(t, 2, func(s *script) {
		a := s.sendAlone("a", "7/0#0")
		s.send(0, "queued")
		abort := s.start(s.Abort)
		s.expectSilence(time.Second)
		a.accept(0)
		s.expect("EndTxn 7/0 commit=false").accept(1)
		s.expectError(<-abort, nil)
		s.expectReports("a@0 queued!", ErrAbortRequired)
	})
}

func TestCommitInDoubtCanOnlyBeRepeated(t *testing.T) {
	playTransaction(t, 2, func(s *script) {
		s.sendAlone("a", "7/0#0").accept(0)
		commit := s.start(func(context.Context) error { return s.Commit(within(s.t, time.Second)) })
		unanswered := s.expect("EndTxn 7/0 commit=true")
		s.expectError(<-commit, ErrCommitInDoubt)
		s.expectError(s.Abort(s.t.Context()), ErrCommitInDoubt)
		s.expectError(s.Begin(s.t.Context()), ErrTransactionState)
		unanswered.disconnect()
		commit = s.start(s.Commit)
		s.expect("EndTxn 7/0 commit=true").accept(1)
		s.expectError(<-commit, nil)
	})
}

func TestRefusedAbortTellsATimeoutFromASuccessor(t *testing.T) {
	for _, want := range []error{nil, ErrFenced} {
		playTransaction(t, 2, func(s *script) {
			s.sendAlone("a", "7/0#0").accept(0)
			commit := s.start(s.Commit)
			s.expect("EndTxn 7/0 commit=true").refuse(kerr.InvalidProducerEpoch)
			s.expectError(<-commit, ErrAbortRequired)
			abort := s.start(s.Abort)
			s.expect("EndTxn 7/0 commit=false").refuse(kerr.InvalidProducerEpoch)
			if bump := s.expect("InitProducerID 7/0"); want == nil {
				bump.accept(2)
			} else {
				bump.refuse(kerr.ProducerFenced)
			}
			s.expectError(<-abort, want)
			s.expectError(s.Begin(s.t.Context()), want)
		})
	}
}

func TestFencedProducerSendsNothingMore(t *testing.T) {
	playTransaction(t, 2, func(s *script) {
		s.sendAlone("a", "7/0#0").refuse(kerr.ProducerFenced)
		s.expectReports("a!", ErrFenced)
		for _, call := range []func(context.Context) error{s.Commit, s.Abort, s.Begin} {
			s.expectError(call(s.t.Context()), ErrFenced)
		}
		s.expectError(s.Close(s.t.Context()), nil)
		s.expectSilence(time.Second)
	})
}

func TestCloseAbortsTheOpenTransaction(t *testing.T) {
	playTransaction(t, 2, func(s *script) {
		s.sendAlone("a", "7/0#0").accept(0)
		closing := s.start(s.Close)
		s.expect("EndTxn 7/0 commit=false").accept(1)
		s.expectError(<-closing, nil)
	})
}

func offsetCommit() *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{Group: "g", MemberID: "m", Topics: []kmsg.TxnOffsetCommitRequestTopic{
		{Topic: "in", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 5}}},
	}}
}

func TestRefusedOffsetsRequireAnAbort(t *testing.T) {
	for _, version := range []int16{1, 2} {
		playTransaction(t, version, func(s *script) {
			offsets := s.start(func(ctx context.Context) error { return s.SendOffsets(ctx, offsetCommit()) })
			if version == 1 {
				s.expect("AddOffsetsToTxn").accept(0)
			}
			s.expect("TxnOffsetCommit").refuse(kerr.IllegalGeneration)
			s.expectError(<-offsets, kerr.IllegalGeneration)
			s.expectError(s.Commit(s.t.Context()), ErrAbortRequired)
			s.start(s.Abort)
			s.expect("EndTxn 7/0 commit=false")
		})
	}
}
