package replica_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

// readBeyond starts a consumer's read past the log end.
func (b *broker) readBeyond() *actortest.Probe {
	p, read := b.Probe(), consumerRead(100)
	read.Reply = actortest.Reply[messages.Records](p)
	b.send(&read)
	return p
}

func (b *broker) expectReadError(p *actortest.Probe, want *kerr.Error) {
	b.t.Helper()
	if code := actortest.Expect[messages.Records](p).Code; code != want.Code {
		b.t.Fatalf("got %s, want %s", messages.CodeName(code), want.Message)
	}
}

func (b *broker) confirmLeader() {
	b.t.Helper()
	question := b.expectProposal(b.partition.ISR...)
	b.setISR(b.partition.ISR...)
	question.reply(0)
	b.Settle()
}

func TestOutOfRangeNeedsAConfirmationAskedForAfterTheRead(t *testing.T) {
	b := start(t, self, nodes{1, 2, 3}, 1)
	first, second := b.readBeyond(), b.readBeyond()
	first.ExpectNone(0)
	b.confirmLeader()
	b.expectReadError(first, kerr.OffsetOutOfRange)
	second.ExpectNone(300 * time.Millisecond)
	b.confirmLeader()
	b.expectReadError(second, kerr.OffsetOutOfRange)
	b.Advance(10 * time.Second)
	b.expectNoReport()
}

func TestAnUnconfirmedLeaderSendsTheConsumerElsewhere(t *testing.T) {
	for name, event := range map[string]func(*broker){
		"cut off": func(b *broker) { b.Advance(time.Second) },
		"refused": func(b *broker) { b.nextReport().reply(kerr.InvalidUpdateVersion.Code) },
		"deposed": func(b *broker) { b.elect(2, 2) },
		"panic":   (*broker).panicAndRestart,
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, self, nodes{1, 2, 3}, 1)
			read := b.readBeyond()
			event(b)
			b.expectReadError(read, kerr.NotLeaderForPartition)
		})
	}
}

func TestNoReadWaitsWhileTheControllerIsSilent(t *testing.T) {
	b := start(t, self, nodes{1, 2, 3}, 1)
	b.readBeyond()
	b.Advance(time.Second)
	b.expectReadError(b.readBeyond(), kerr.NotLeaderForPartition)
	b.confirmLeader()
	read := b.readBeyond()
	b.Advance(300 * time.Millisecond)
	b.confirmLeader()
	b.expectReadError(read, kerr.OffsetOutOfRange)
}

func TestALaterEpochIsUnknownOnlyToAConfirmedLeader(t *testing.T) {
	b := start(t, self, nodes{1, 2, 3}, 1)
	p := b.Probe()
	b.send(&messages.FindEpochEnd{Epoch: 1, LeaderEpoch: messages.AnyEpoch, Reply: actortest.Reply[messages.FoundEpochEnd](p)})
	p.ExpectNone(0)
	b.confirmLeader()
	if found := actortest.Expect[messages.FoundEpochEnd](p); found.Code != 0 || found.EndOffset != -1 {
		t.Fatalf("got %+v, want no offset and no error", found)
	}
}
