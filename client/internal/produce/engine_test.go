package produce

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

func TestSequencesCountTheRecordsOfEachPartition(t *testing.T) {
	play(t, nil, func(s *script) {
		s.warmUp(0)
		s.send(0, "a", "b")
		s.send(1, "x")
		s.expect("t-0 7/0#1 [a b], t-1 7/0#0 [x]").accept(10)
		s.sendAlone("c", "7/0#3")
	})
}

func TestSequenceWrapsToZero(t *testing.T) {
	if got := addSequence(math.MaxInt32-1, 3); got != 1 {
		t.Errorf("got %d, want 1", got)
	}
}

func TestBatchLingersUnlessSomebodyWaitsForIt(t *testing.T) {
	play(t, func(c *Config) { c.Idempotent, c.Linger = false, time.Minute }, func(s *script) {
		s.send(0, "a")
		s.expectSilence(59 * time.Second)
		s.expect("t-0 -1/-1#-1 [a]").accept(0)

		urgent := record(0, "b")
		urgent.Urgent = true
		s.expectError(s.Append(s.t.Context(), urgent), nil)
		s.expect("t-0 -1/-1#-1 [b]").accept(1)

		s.send(0, "c")
		flush := s.start(s.Flush)
		c := s.expect("t-0 -1/-1#-1 [c]")
		s.send(0, "later")
		s.expectWaiting(flush)
		c.accept(2)
		s.expectError(<-flush, nil)
		s.expectReports("a@0 b@1 c@2")
	})
}

func TestFirstBatchOfAPartitionGoesAlone(t *testing.T) {
	play(t, nil, func(s *script) {
		s.send(0, "a")
		s.expect("InitProducerID -1/-1").accept(0)
		a := s.expect("t-0 7/0#0 [a]")
		s.send(0, "b")
		s.expectSilence(time.Second)
		a.accept(0)
		s.expect("t-0 7/0#1 [b]")
	})
}

func TestAtMostMaxInFlightBatchesAreUnanswered(t *testing.T) {
	play(t, func(c *Config) { c.MaxInFlight = 2 }, func(s *script) {
		s.warmUp(0)
		a := s.sendAlone("a", "7/0#1")
		s.sendAlone("b", "7/0#2")
		s.send(0, "c")
		s.send(1, "x")
		s.expectSilence(time.Second)
		a.accept(1)
		s.expect("t-0 7/0#3 [c], t-1 7/0#0 [x]")
	})
}

func TestWithoutIdempotenceOneBatchIsInFlight(t *testing.T) {
	play(t, func(c *Config) { c.Idempotent = false }, func(s *script) {
		s.sendAlone("a", "-1/-1#-1").accept(0)
		b := s.sendAlone("b", "-1/-1#-1")
		s.send(0, "c")
		s.expectSilence(time.Second)
		b.refuse(kerr.NotEnoughReplicas)
		s.expect("t-0 -1/-1#-1 [b]").accept(1)
		s.expect("t-0 -1/-1#-1 [c]")
	})
}

func TestRetriesKeepTheirSequencesAndTheirOrder(t *testing.T) {
	play(t, nil, func(s *script) {
		s.warmUp(0)
		a, b := s.sendAlone("a", "7/0#1"), s.sendAlone("b", "7/0#2")
		a.refuse(kerr.NotEnoughReplicas)
		s.expectSilence(500 * time.Millisecond) // b is still unanswered.
		b.refuse(kerr.OutOfOrderSequenceNumber)
		s.expectSilence(30 * time.Millisecond) // This is the backoff.
		a = s.expect("t-0 7/0#1 [a]")
		s.expectSilence(500 * time.Millisecond) // After a failure, the first batch goes alone.
		a.accept(1)
		s.expect("t-0 7/0#2 [b]").accept(2)
		s.expectReports("a@1 b@2")
	})
}

func TestSuccessIsNotReportedBeforeAnEarlierBatch(t *testing.T) {
	play(t, nil, func(s *script) {
		s.warmUp(0)
		a, b := s.sendAlone("a", "7/0#1"), s.sendAlone("b", "7/0#2")
		a.refuse(kerr.RequestTimedOut)
		b.accept(2)
		s.expectReports("")
		s.expect("t-0 7/0#1 [a]").refuse(kerr.DuplicateSequenceNumber)
		s.expectReports("a@-1 b@2")
		s.expectSilence(time.Second)
	})
}

func TestUnansweredBatchesAreResentToTheNewLeader(t *testing.T) {
	for name, disconnects := range map[string]bool{"the connection breaks": true, "the old leader is silent": false} {
		t.Run(name, func(t *testing.T) {
			play(t, nil, func(s *script) {
				s.warmUp(0)
				a := s.sendAlone("a", "7/0#1")
				s.sendAlone("b", "7/0#2")
				s.expectSilence(100 * time.Millisecond)
				s.setLeaders(2, 2)
				if disconnects {
					a.disconnect()
				}
				for i, want := range []string{"t-0 7/0#1 [a]", "t-0 7/0#2 [b]"} {
					r := s.expect(want)
					if r.broker != 2 {
						s.t.Fatalf("%s went to broker %d", r, r.broker)
					}
					r.accept(int64(i + 1))
				}
				s.expectReports("a@1 b@2")
			})
		})
	}
}

func TestEpochIsBumpedForOnePartitionWhenItsSequenceIsLost(t *testing.T) {
	for _, refusal := range []*kerr.Error{kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID} {
		play(t, nil, func(s *script) {
			s.warmUp(0)
			a, b := s.sendAlone("a", "7/0#1"), s.sendAlone("b", "7/0#2")
			a.refuse(refusal)
			b.refuse(refusal)
			s.expect("t-0 7/1#0 [a]").accept(1)
			s.expect("t-0 7/1#1 [b]").accept(2)
			s.expectReports("a@1 b@2")
			s.send(1, "x")
			s.expect("t-1 7/0#0 [x]")
		})
	}
}

func TestFailedBatchLeavesNoGapInTheSequence(t *testing.T) {
	play(t, nil, func(s *script) {
		s.warmUp(0)
		s.sendAlone("a", "7/0#1").refuse(kerr.InvalidRecord)
		s.expectReports("a!", kerr.InvalidRecord)
		s.sendAlone("b", "7/1#0")
	})
}

func TestExhaustedEpochGetsANewProducerID(t *testing.T) {
	play(t, nil, func(s *script) {
		s.warmUp(math.MaxInt16 - 1)
		s.sendAlone("a", "7/32766#1").refuse(kerr.OutOfOrderSequenceNumber)
		s.expect("InitProducerID -1/-1").accept(0)
		s.expect("t-0 7/0#0 [a]")
	})
}

func TestMaxAttemptsEndsTheRetries(t *testing.T) {
	play(t, func(c *Config) { c.MaxAttempts = 2 }, func(s *script) {
		s.warmUp(0)
		a, b := s.sendAlone("a", "7/0#1"), s.sendAlone("b", "7/0#2")
		a.refuse(kerr.NotEnoughReplicas)
		b.refuse(kerr.OutOfOrderSequenceNumber)
		s.expect("t-0 7/0#1 [a]").accept(1)
		// b failed only because a did, so both of its attempts are left.
		s.expect("t-0 7/0#2 [b]").refuse(kerr.NotEnoughReplicas)
		s.expect("t-0 7/0#2 [b]").refuse(kerr.NotEnoughReplicas)
		s.expectReports("a@1 b!", kerr.NotEnoughReplicas)
	})
}

func TestMaxAttemptsStillHoldsAfterAnEpochBump(t *testing.T) {
	play(t, func(c *Config) { c.MaxAttempts = 1 }, func(s *script) {
		s.warmUp(0)
		s.sendAlone("a", "7/0#1").refuse(kerr.OutOfOrderSequenceNumber)
		s.expect("t-0 7/1#0 [a]").refuse(kerr.NotEnoughReplicas)
		s.expectReports("a!", kerr.NotEnoughReplicas)
	})
}

func TestDeliveryTimeoutFailsABatchWhereverItWaits(t *testing.T) {
	play(t, func(c *Config) { c.DeliveryTimeout = 5 * time.Second }, func(s *script) {
		s.setLeaders(1, -1)
		s.warmUp(0)
		s.sendAlone("in-flight", "7/0#1")
		s.expectSilence(4900 * time.Millisecond)
		s.expectReports("")
		s.expectSilence(300 * time.Millisecond)
		s.expectReports("in-flight!", ErrDeliveryTimeout)

		s.send(1, "leaderless")
		s.expectSilence(5200 * time.Millisecond)
		s.expectReports("leaderless!", ErrDeliveryTimeout, kerr.LeaderNotAvailable)
	})
}

func TestOversizedBatchIsSplitAndKeepsItsSequences(t *testing.T) {
	play(t, nil, func(s *script) {
		s.warmUp(0)
		s.send(0, "a", "b", "c")
		flush := s.start(s.Flush)
		s.expect("t-0 7/0#1 [a b c]").refuse(kerr.MessageTooLarge)
		s.expect("t-0 7/0#1 [a]").accept(1)
		s.expectWaiting(flush)
		s.expect("t-0 7/0#2 [b c]").accept(2)
		s.expectError(<-flush, nil)
		s.sendAlone("d", "7/0#4").refuse(kerr.MessageTooLarge)
		s.expectReports("a@1 b@2 c@3 d!", kerr.MessageTooLarge)
		if s.used != 0 {
			s.t.Errorf("%d bytes are still charged", s.used)
		}
	})
}

func TestAppendBlocksWhileBufferBytesIsUsedUp(t *testing.T) {
	// Each record needs a batch of its own with a 1 KiB buffer, so three fit, with their entries.
	padded := func(value string) string { return fmt.Sprintf("%-900s", value) }
	play(t, func(c *Config) { c.Idempotent, c.BatchBytes, c.BufferBytes = false, 1000, 4096 }, func(s *script) {
		s.send(0, padded("a"), padded("b"), padded("c"))
		a := s.expect("t-0 -1/-1#-1 [a]")
		s.expectError(s.Append(within(s.t, time.Second), record(0, padded("impatient"))), context.DeadlineExceeded)
		blocked := s.start(func(ctx context.Context) error { return s.Append(ctx, record(0, padded("d"))) })
		s.expectWaiting(blocked)
		a.accept(0)
		s.expectError(<-blocked, nil)

		blocked = s.start(func(ctx context.Context) error { return s.Append(ctx, record(0, padded("e"))) })
		s.expectError(s.Close(within(s.t, time.Second)), context.DeadlineExceeded)
		s.expectError(<-blocked, cluster.ErrClosed)
		s.expectReports("a@0 b! c! d!", cluster.ErrClosed)
		if s.used != 0 {
			s.t.Errorf("%d bytes are still charged", s.used)
		}
	})
}

func TestRefusedProducerIDFailsTheWaitingRecords(t *testing.T) {
	play(t, nil, func(s *script) {
		s.send(0, "a")
		s.expect("InitProducerID -1/-1").refuse(kerr.CoordinatorLoadInProgress)
		s.expect("InitProducerID -1/-1").refuse(kerr.ClusterAuthorizationFailed)
		s.expectReports("a!", kerr.ClusterAuthorizationFailed)
	})
}
