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
		free     int64
		lowSpace bool
	}{{16_000, false}, {15_900, true}, {17_900, true}, {18_000, false}} {
		s.leave(step.free)
		s.Advance(3 * time.Second)
		s.expect(metadata.DiskSound, true, all...)
		if s.budget.LowSpace() != step.lowSpace || s.budget.Allows(disk.Moves) == step.lowSpace {
			t.Fatalf("with %d bytes free, lowSpace is %t", step.free, s.budget.LowSpace())
		}
	}
	s.budget.RecordWrite(3000, nil)
	if s.budget.Allows(disk.Moves) {
		t.Fatal("moves go on into the headroom between two checks")
	}
}
