package replica_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/testkit/actortest"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

func (b *broker) flipLastBitOf(batches int) {
	if err := b.disk.FlipBit(segment, int64(batches*len(record(nil))-1)); err != nil {
		b.t.Fatal(err)
	}
}

func watching(read messages.Read) messages.Read {
	read.Watch = &messages.Watch{Wake: func() {}}
	return read
}

func TestALeaderWithdrawsRatherThanServeDamage(t *testing.T) {
	for name, reader := range map[string]func(*broker) messages.Read{
		"a new consumer": func(*broker) messages.Read { return watching(consumerRead(0)) },
		"a new follower": func(b *broker) messages.Read { return watching(b.followerRead(2, 0)) },
		"a coordinator": func(*broker) messages.Read {
			read := consumerRead(0)
			read.Isolation = messages.ReadToLogEnd
			return read
		},
	} {
		// The longer log is checked in the background.
		for _, records := range []int{3, 2000} {
			b := start(t, self, nodes{1}, 1)
			b.fill(records)
			b.flipLastBitOf(2)
			if answer, offsets := b.read(reader(b)); answer.Code != kerr.KafkaStorageError.Code {
				t.Fatalf("%s got %+v, with %d batches", name, answer, len(offsets))
			}
			b.expectWithdrawal()
		}
	}
}

func TestAReaderThatKeepsUpIsServedUncheckedForAMoment(t *testing.T) {
	b := start(t, self, nodes{1}, 1)
	read := watching(consumerRead(0))
	b.read(read)
	reads := 0
	b.disk.SetFault(func(op simdisk.Op, _ string) error {
		if op == simdisk.OpRead {
			reads++
		}
		return nil
	})
	const appends = 8
	for i, pauseMs := range [appends]int{0, 999, 900, 900, 900, 50, 900, 900} {
		b.fill(1)
		b.Advance(time.Duration(pauseMs) * time.Millisecond)
		read.Offset = int64(i)
		// The one read of the disk is the test's own, of the lease.
		if _, offsets := b.read(read); len(offsets) != 1 || reads != i+1 {
			t.Fatalf("append %d: got %v after %d reads of the disk", i, offsets, reads)
		}
	}
	// Whoever finds that such a batch is damaged asks for it again.
	b.flipLastBitOf(appends)
	b.Advance(2 * time.Second)
	b.read(read)
	b.expectWithdrawal()
}

// The leader has copied a compacted log, in which epoch 0 ended somewhere between offsets 2 and 8.
func TestAReaderThatEndsWhereTheLeaderHasAGapIsNotToldThatItDiverges(t *testing.T) {
	b := start(t, 2, nodes{2}, 1)
	b.commit(func(p *metadata.Partition) { p.LeaderEpoch = 2 })
	b.replicate(2, 0, 0)
	afterGap := record(nil)
	afterGap.SetBaseOffset(8)
	afterGap.SetLeaderEpoch(2)
	b.answer(messages.Fetched{Batches: afterGap, HighWatermark: 9})
	b.elect(self, self)

	var told []messages.EpochEnd
	for _, own := range []messages.EpochEnd{{Epoch: 0, EndOffset: 5}, {Epoch: 1, EndOffset: 7}, {Epoch: 1, EndOffset: 12}, {Epoch: 2, EndOffset: 12}} {
		read := b.followerRead(3, own.EndOffset)
		read.LastFetchedEpoch = own.Epoch
		answer, _ := b.read(read)
		told = append(told, *answer.Diverging)
	}
	again := messages.EpochEnd{Epoch: messages.AnyEpoch}
	if want := []messages.EpochEnd{again, again, again, {Epoch: 2, EndOffset: 9}}; !slices.Equal(told, want) {
		t.Fatalf("got %v, want %v", told, want)
	}

	p := b.Probe()
	b.send(&messages.FindEpochEnd{Epoch: 1, LeaderEpoch: messages.AnyEpoch, Reply: actortest.Reply[messages.FoundEpochEnd](p)})
	if got := actortest.Expect[messages.FoundEpochEnd](p); got.Code != 0 || got.EndOffset != 8 {
		t.Fatalf("a consumer is told %+v, want the end of the gap", got)
	}
}
