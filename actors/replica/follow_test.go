package replica_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/replica"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

func TestAFollowerKeepsItsLogAtAnElection(t *testing.T) {
	b := start(t, 2, nodes{1, 2, 3}, 1)
	b.replicate(1, 0, 0, 0)
	b.elect(3, 1, 3)
	b.expectPosition(3, 0)
	b.expectHighWatermark(1)
}

func TestAFollowerTruncatesUntilTheEpochsAgree(t *testing.T) {
	b := start(t, 2, nodes{1, 2, 3}, 1)
	b.commit(func(p *metadata.Partition) { p.LeaderEpoch = 5 })
	b.replicate(0, 0, 0, 0, 2, 2, 4)
	b.answer(messages.Fetched{Diverging: &messages.EpochEnd{Epoch: 3, EndOffset: 9}})
	b.expectPosition(5, 2)
	b.answer(messages.Fetched{Diverging: &messages.EpochEnd{Epoch: 0, EndOffset: 2}})
	b.expectPosition(2, 0)
}

func TestAFollowerBehindTheLogStartBeginsAgainThere(t *testing.T) {
	b := start(t, 2, nodes{2}, 1)
	b.replicate(2, 0, 0)
	b.answer(messages.Fetched{Code: kerr.OffsetOutOfRange.Code, LogStartOffset: 40, HighWatermark: 50})
	b.expectPosition(40, messages.AnyEpoch)
}

func TestAFollowerDropsItsLogWhenTheLeaderSaysSo(t *testing.T) {
	b := start(t, 2, nodes{2}, 1)
	b.replicate(3, 0, 0, 0)
	b.answer(messages.Fetched{Diverging: &messages.EpochEnd{Epoch: messages.AnyEpoch, EndOffset: 1}})
	b.expectPosition(1, messages.AnyEpoch)
}

func TestAFollowerIgnoresAnAnswerFromAnEarlierEpoch(t *testing.T) {
	b := start(t, 2, nodes{1, 2, 3}, 1)
	stale := b.position
	b.elect(3, 1, 3)
	b.send(&messages.Fetched{For: stale, Batches: record(nil), HighWatermark: 1})
	b.expectPosition(0, messages.AnyEpoch)
}

func TestAFollowerRefusesBadBatchesAndAsksAgain(t *testing.T) {
	b := start(t, 2, nodes{1, 2}, 1)
	damaged := record(nil)
	damaged[len(damaged)-1] ^= 1
	b.answer(messages.Fetched{Batches: damaged})
	b.Advance(time.Second)
	b.replicate(0, 1) // From an epoch later than the fetch's.
	b.Advance(time.Second)
	b.expectPosition(0, messages.AnyEpoch)
}

func TestAStopInTheMiddleOfATruncationIsClean(t *testing.T) {
	b := start(t, 2, nodes{1, 2, 3}, 1)
	b.replicate(0, 0, 0, 0)
	b.replica.Send(&messages.Fetched{For: b.position, Diverging: &messages.EpochEnd{EndOffset: 1}})
	if !b.close() {
		t.Fatal("the log did not close cleanly")
	}
}

func TestAFollowerTakesAnAnswerThatCrossedItsRestatedPosition(t *testing.T) {
	b := start(t, 2, nodes{1, 2, 3}, 1)
	b.replicate(0, 0, 0)
	crossed := b.position
	b.send(replica.FetcherRestarted{Leader: 2})
	b.send(&messages.Fetched{For: crossed, HighWatermark: 2})
	b.expectHighWatermark(2)
}

func TestAFollowerTakesTheHighWatermarkOnceItHasFlushed(t *testing.T) {
	b := start(t, 2, nodes{2, 3}, 1)
	b.config = map[string]string{"flush.messages": "1"}
	b.publish()
	b.replicate(2, 0, 0)
	b.expectHighWatermark(2)
}

func TestInspectGivesTheEpochsFromTheLastCommittedRecordOn(t *testing.T) {
	b := start(t, 2, nodes{1, 2}, 1)
	b.commit(func(p *metadata.Partition) { p.LeaderEpoch = 9 })
	b.replicate(2, 0, 3, 3, 5)
	want := []messages.EpochEnd{{Epoch: 3, EndOffset: 3}, {Epoch: 5, EndOffset: 4}}
	if got := b.state().Tail; !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}
