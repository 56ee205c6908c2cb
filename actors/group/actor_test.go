package group

import (
	"testing"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

func TestTheLargestBatchFollowsGroupMaxBytes(t *testing.T) {
	for groupBytes, want := range map[string]int{"1": 100 << 20, "67108864": 100 << 20, "209715200": 236 << 20, "2147483647": 512 << 20} {
		view := metadata.NewView(nil, 1, messages.UUID{1}, settings.Must(map[string]string{"group.max.bytes": groupBytes}))
		if got := writeLimits(view).MaxBatchBytes; got != want {
			t.Errorf("with group.max.bytes=%s a batch may have %d bytes, want %d", groupBytes, got, want)
		}
	}
}
