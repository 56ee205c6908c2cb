package replica_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/replica"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage/datadir"
)

// respawn closes the replica, and starts it as the broker's next run would, with that record of its log.
func (b *broker) respawn(recorded datadir.Extent) {
	b.replica.Close(func(bool) {})
	b.Settle()
	b.replica = replica.Spawn(stage.New(b.Runtime(), b.Logger()), b, "orders", partitionID, recorded)
	b.Settle()
}

func TestALogBehindItsRecordSaysNothingUntilItsLossIsReported(t *testing.T) {
	b := start(t, self, nodes{self}, 1)
	recorded := datadir.Extent{Committed: 8, End: messages.EpochEnd{Epoch: 0, EndOffset: 9}}
	b.respawn(recorded)
	answers := func() (answered bool) {
		b.send(&messages.Inspect{Reply: func(state messages.ReplicaState) { answered = state.Code == 0 }})
		return answered
	}
	report := b.nextReport()
	if extent, _ := b.replica.Extent(); !report.Lost || report.LostEnd != recorded.End || answers() || extent != recorded {
		t.Fatalf("it reported %+v, and would record %+v", report.ReplicaReport, extent)
	}
	b.elect(messages.NoNode)
	report.reply(0)
	b.Settle()
	if extent, open := b.replica.Extent(); !answers() || !open || extent != (datadir.Extent{}) {
		t.Errorf("after the report it would record %+v", extent)
	}
}

func TestAReplicaThatAMoveBringsBackHasLostNothing(t *testing.T) {
	b := start(t, 2, nodes{2, 3}, 1)
	b.commit(func(p *metadata.Partition) { p.Adding = nodes{self} })
	b.respawn(datadir.Extent{Committed: 8})
	if len(b.reports) > 0 || b.position == nil {
		t.Errorf("it reported %+v, or does not follow", b.reports)
	}
}

func TestALogThatMayLackItsOldestRecordsIsCopiedAgain(t *testing.T) {
	for recordedStart, wantPosition := range map[int64]int64{0: 0, 39: 0, 40: 42} {
		b := start(t, 2, nodes{2}, 1)
		b.answer(messages.Fetched{Code: kerr.OffsetOutOfRange.Code, LogStartOffset: 40, HighWatermark: 42})
		b.replicate(42, 0, 0)
		b.replica.Close(func(bool) {})
		b.Settle()
		b.disk.Delete(logDir + "/troupe.checkpoint")
		b.respawn(datadir.Extent{Committed: 42, Start: recordedStart})
		if wantPosition == 0 {
			report := b.nextReport()
			if !report.Lost || b.position != nil {
				t.Fatalf("it reported %+v, and fetches at %+v", report.ReplicaReport, b.position)
			}
			report.reply(0)
			b.Settle()
		}
		b.expectNoReport()
		if b.position.Offset != wantPosition {
			t.Errorf("with a recorded start of %d, it fetches at %d", recordedStart, b.position.Offset)
		}
	}
}
