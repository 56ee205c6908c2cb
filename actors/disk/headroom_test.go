package disk_test

import (
	"testing"
	"time"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/messages/metadata"
)

func TestMovesStopWellBeforeTheDiskIsFull(t *testing.T) {
	s := start(t)
	for _, step := range []struct {
		free    int64
		cramped bool
	}{{16_000, false}, {15_900, true}, {17_900, true}, {18_000, false}} {
		s.leave(step.free)
		s.Advance(3 * time.Second)
		s.expect(metadata.DiskSound, true, all...)
		if s.room.LowSpace() != step.cramped || s.room.Allows(disk.Moves) == step.cramped {
			t.Fatalf("with %d bytes free, cramped is %t", step.free, s.room.LowSpace())
		}
	}
	s.room.RecordWrite(3000, nil)
	if s.room.Allows(disk.Moves) {
		t.Fatal("moves go on into the headroom between two looks")
	}
}
