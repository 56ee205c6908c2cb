package replica_test

import (
	"testing"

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
