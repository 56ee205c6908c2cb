package replica_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

func TestConsumersSeeOnlyWhatTheWholeISRHas(t *testing.T) {
	b := start(t, self, nodes{1, 2, 3}, 1)
	b.fill(5)
	b.fetch(2, 5)
	b.fetch(3, 4)
	if answer, offsets := b.read(consumerRead(0)); answer.HighWatermark != 4 || !slices.Equal(offsets, []int64{0, 1, 2, 3}) {
		t.Fatalf("read %v below %d, want 0 to 3 below 4", offsets, answer.HighWatermark)
	}
	if answer, offsets := b.read(consumerRead(5)); answer.Code != 0 || offsets != nil {
		t.Fatalf("at the log end: got %+v, want an empty success", answer)
	}
}

func TestADuplicateWaitsForTheCommitLikeTheOriginal(t *testing.T) {
	b := start(t, self, nodes{1, 2}, 1)
	producer := &batch.Producer{ID: 5}
	original, later, retry := b.produce(true, record(producer)), b.produce(true, record(nil)), b.produce(true, record(producer))
	b.expectWaiting(original)
	b.expectWaiting(retry)
	b.fetch(2, 1)
	b.expectAt(original, 0)
	b.expectAt(retry, 0)
	b.expectWaiting(later)
}

func TestWaitingAppendsEnd(t *testing.T) {
	for name, c := range map[string]struct {
		event func(*broker)
		want  *kerr.Error
	}{
		"deposed":       {func(b *broker) { b.elect(2, 2) }, kerr.NotLeaderForPartition},
		"panic":         {(*broker).panicAndRestart, kerr.NotLeaderForPartition},
		"stop":          {func(b *broker) { b.replica.Stop(nil); b.Settle() }, kerr.NotLeaderForPartition},
		"timeout":       {func(b *broker) { b.Advance(time.Minute) }, kerr.RequestTimedOut},
		"ISR too small": {func(b *broker) { b.setISR(1) }, kerr.NotEnoughReplicasAfterAppend},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, self, nodes{1, 2}, 2)
			waiting := b.produce(true, record(nil))
			c.event(b)
			b.expectError(waiting, c.want)
		})
	}
}

func TestBelowTheMinimumISRNothingCommits(t *testing.T) {
	b := start(t, self, nodes{1}, 2)
	b.expectError(b.produce(true, record(nil)), kerr.NotEnoughReplicas)
	b.expectAt(b.produce(false, record(nil)), 0)
	b.fetch(2, 1)
	b.expectProposal(1, 2)
	b.expectHighWatermark(0)
	b.setISR(1, 2)
	b.expectHighWatermark(1)
}

func TestAStalledFollowerLeavesAndRejoins(t *testing.T) {
	b := start(t, self, nodes{1, 2}, 1)
	b.fetch(2, 0)
	b.Advance(time.Hour) // A follower that lacks nothing need not fetch.
	waiting := b.produce(true, record(nil))
	b.Advance(maxLag - time.Millisecond)
	b.expectNoReport()
	b.Advance(time.Millisecond)
	b.expectProposal(1)
	b.expectWaiting(waiting)
	b.setISR(1)
	b.expectAt(waiting, 0)

	b.fetch(2, 0)
	b.expectNoReport()
	b.fetch(2, 1)
	b.expectProposal(1, 2)
}

func TestAFollowerThatTrailsSteadyWritesStaysAndCanJoin(t *testing.T) {
	b := start(t, self, nodes{1, 2}, 1)
	for end := range int64(100) {
		b.fill(1)
		b.fetch(2, end)
		b.Advance(time.Second)
	}
	b.expectNoReport()

	b.elect(self, 1)
	for end := int64(100); end < 104; end++ {
		b.fill(1)
		b.fetch(3, end)
	}
	b.expectProposal(1, 3)
}

func TestAProposedMemberHoldsTheHighWatermarkUntilTheEpochRises(t *testing.T) {
	b := start(t, self, nodes{1}, 1)
	b.fetch(2, 0)
	proposal := b.expectProposal(1, 2)
	waiting := b.produce(true, record(nil))
	proposal.reply(kerr.RequestTimedOut.Code)
	b.Advance(time.Second)
	b.expectProposal(1, 2)
	b.expectWaiting(waiting)
	b.setISR(1) // Refused.
	b.expectAt(waiting, 0)
}

func TestWhoMayNotJoin(t *testing.T) {
	for name, change := range map[string]metadata.Broker{
		"fenced":           {ID: 2, Epoch: 10, Fenced: true},
		"draining":         {ID: 2, Epoch: 10, Draining: true},
		"registered again": {ID: 2, Epoch: 11},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, self, nodes{1}, 1)
			stale := b.followerRead(2, 0)
			b.brokers[1] = &change
			b.publish()
			b.read(stale)
			b.expectNoReport()
		})
	}
	t.Run("short of the epoch's start", func(t *testing.T) {
		b := start(t, 3, nodes{1, 3}, 1)
		b.replicate(0, 0, 0)
		b.elect(self, 1, 3)
		b.fetch(2, 1)
		b.expectNoReport()
		b.fetch(2, 2)
		b.expectProposal(1, 2, 3)
	})
}

func TestARestartedLeaderCommitsNothingUntilTheEpochRises(t *testing.T) {
	b := start(t, self, nodes{1}, 1)
	b.fill(1)
	b.panicAndRestart()
	b.expectProposal(1)
	waiting := b.produce(true, record(nil))
	b.expectWaiting(waiting)
	b.expectHighWatermark(1)
	b.setISR(1)
	b.expectAt(waiting, 1)
}

func TestLeaderEpochsAreFenced(t *testing.T) {
	b := start(t, self, nodes{1}, 1)
	b.elect(self, 1)
	for epoch, want := range map[int32]messages.Code{0: kerr.FencedLeaderEpoch.Code, 1: 0, 2: kerr.UnknownLeaderEpoch.Code} {
		request := consumerRead(0)
		request.LeaderEpoch = epoch
		if answer, _ := b.read(request); answer.Code != want {
			t.Errorf("epoch %d: got %s, want %s", epoch, messages.CodeName(answer.Code), messages.CodeName(want))
		}
	}
}

func TestADivergentFollowerAcknowledgesNothing(t *testing.T) {
	b := start(t, self, nodes{1, 2}, 1)
	b.fill(2)
	b.elect(self, 1, 2)
	b.fill(2)
	request := b.followerRead(2, 4)
	request.LastFetchedEpoch = 0
	if answer, _ := b.read(request); answer.Diverging == nil || *answer.Diverging != (messages.EpochEnd{Epoch: 0, EndOffset: 2}) {
		t.Fatalf("got %+v, want epoch 0 to end at 2", answer.Diverging)
	}
	b.expectHighWatermark(0)
}

func TestANewLeaderWithholdsTheLatestOffset(t *testing.T) {
	b := start(t, 2, nodes{1, 2, 3}, 1)
	b.replicate(1, 0, 0, 0)
	b.elect(self, 1, 3)
	latest := func() messages.FoundOffset {
		p := b.Probe()
		b.send(&messages.FindOffset{Timestamp: messages.LatestOffset, LeaderEpoch: 1, Reply: actortest.Reply[messages.FoundOffset](p)})
		return actortest.Expect[messages.FoundOffset](p)
	}
	if found := latest(); found.Code != kerr.OffsetNotAvailable.Code {
		t.Fatalf("got %+v, want OFFSET_NOT_AVAILABLE", found)
	}
	b.fetch(3, 3)
	if found := latest(); found.Code != 0 || found.Offset != 3 {
		t.Fatalf("got %+v, want offset 3", found)
	}
}

func TestParkedReadersWakeOnlyForWhatTheyCanSee(t *testing.T) {
	b := start(t, self, nodes{1, 2}, 1)
	var woken []string
	park := func(name string, request messages.Read) {
		request.Watch = &messages.Watch{Wake: func() { woken = append(woken, name) }}
		b.read(request)
	}
	park("consumer", consumerRead(0))
	park("follower", b.followerRead(2, 0))
	b.Advance(time.Hour)
	woken = append(woken, "append:")
	b.fill(1)
	woken = append(woken, "commit:")
	b.fetch(2, 1)
	park("consumer", consumerRead(1))
	woken = append(woken, "deposed:")
	b.elect(2, 2)
	if want := []string{"append:", "follower", "commit:", "consumer", "deposed:", "consumer"}; !slices.Equal(woken, want) {
		t.Fatalf("got %v, want %v", woken, want)
	}
}

func TestALateFetchMakesTheFollowerStateItsPositionAgain(t *testing.T) {
	b := start(t, self, nodes{1, 2}, 1)
	b.fill(5)
	woken := false
	live := b.followerRead(2, 5)
	live.Watch = &messages.Watch{Wake: func() { woken = true }}
	b.read(live)
	b.fetch(2, 3)
	if !woken {
		t.Fatal("the follower counts as behind until the next append")
	}
}

func TestAFollowerThatMissedAPurgeMustCopyTheLogAgain(t *testing.T) {
	b := start(t, 2, nodes{1, 2, 3}, 1)
	b.replicate(0, 0, 0)
	// What the last leader's compaction took from offsets 2 to 4 may have been tombstones.
	afterGap := record(nil)
	afterGap.SetBaseOffset(5)
	afterGap.SetLeaderEpoch(0)
	b.answer(messages.Fetched{Batches: afterGap, HighWatermark: 6})
	b.elect(self, 1, 2)
	expect := func(request messages.Read, again bool) {
		t.Helper()
		answer, _ := b.read(request)
		if got := answer.Diverging != nil; got != again || again && *answer.Diverging != (messages.EpochEnd{Epoch: messages.AnyEpoch}) {
			t.Fatalf("%+v at offset %d got %+v", request.Follower, request.Offset, answer.Diverging)
		}
	}
	member := b.followerRead(2, 1)
	expect(member, false)
	member.Follower.BrokerEpoch++
	expect(member, true)

	onceHeldRecords := b.followerRead(3, 0)
	onceHeldRecords.LastFetchedEpoch = 0
	expect(onceHeldRecords, true)
	expect(b.followerRead(3, 1), true)
	expect(b.followerRead(3, 0), false)
	expect(b.followerRead(3, 1), false)
	b.elect(self, 1)
	expect(b.followerRead(3, 2), false)
	expect(b.followerRead(3, 5), false)
	expect(b.followerRead(3, 2), true)

	expect(b.followerRead(3, 0), false)
	b.commit(func(p *metadata.Partition) { p.LeaderEpoch += 2 }) // Another broker may have led in between.
	expect(b.followerRead(3, 1), true)
}

func TestDeleteRecordsWaitsForTheISR(t *testing.T) {
	b := start(t, self, nodes{1, 2}, 1)
	b.fill(3)
	b.fetch(2, 3)
	p := b.Probe()
	b.send(&messages.DeleteRecords{Offset: 2, Timeout: time.Minute, Reply: actortest.Reply[messages.DeletedRecords](p)})
	p.ExpectNone(time.Second)
	request := b.followerRead(2, 3)
	request.FollowerLogStart = 2
	b.read(request)
	if got := actortest.Expect[messages.DeletedRecords](p); got != (messages.DeletedRecords{LowWatermark: 2}) {
		t.Fatalf("got %+v, want a low watermark of 2", got)
	}
}

func TestALogThatIsNotReadyHoldsUpNoFollowersFetch(t *testing.T) {
	b := start(t, 2, nodes{1, 2}, 1)
	b.replicate(0, 0, 0)
	// The read is in the mailbox when the cut begins.
	b.replica.Send(&messages.Fetched{For: b.position, Diverging: &messages.EpochEnd{EndOffset: 1}})
	read, answers := b.followerRead(3, 0), 0
	read.Reply = func(messages.Records) { answers++ }
	b.replica.Send(&read)
	b.replica.Do(func() {
		if answers != 1 {
			t.Error("the read waits for the log")
		}
	})
	b.Settle()
}
