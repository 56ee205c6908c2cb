package storage_test

import (
	"testing"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
)

func TestAnEpochWhoseFirstBatchesWereCompactedAwayStartsAtTheGap(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	for _, at := range []struct {
		offset int64
		epoch  int32
	}{{0, 0}, {5, 1}} {
		var builder batch.Builder
		builder.Add(launch, []byte("key"), nil)
		b := builder.Build()
		b.SetBaseOffset(at.offset)
		b.SetLeaderEpoch(at.epoch)
		r.must(r.AppendReplicated(b, 1, 6, r.now))
	}
	for _, then := range []func(){r.reopen, r.restart, r.reopen} {
		if got, want := r.EpochEnd(0), (messages.EpochEnd{Epoch: 0, EndOffset: 1}); got != want {
			t.Fatalf("epoch 0 ends at %+v, want %+v", got, want)
		}
		then()
	}
}
