package partitions

import (
	"testing"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// Otherwise every balancing would raise the alert for replicas that keep falling out of sync.
func TestAMoveIsNoChangeOfTheISR(t *testing.T) {
	type ids = []messages.NodeID
	var c counters
	var old *metadata.Topic
	for i, step := range []struct {
		metadata.Partition
		shrinks, expands int64
	}{
		{metadata.Partition{Replicas: ids{1, 4, 5, 2, 3}, Adding: ids{4, 5}, Removing: ids{2, 3}, ISR: ids{1, 2, 3}}, 0, 0},
		{metadata.Partition{Replicas: ids{1, 4, 5, 2, 3}, Adding: ids{4, 5}, Removing: ids{2, 3}, ISR: ids{1, 4, 2, 3}}, 0, 0},
		{metadata.Partition{Replicas: ids{1, 4, 5}, ISR: ids{1, 4, 5}}, 0, 0},
		{metadata.Partition{Replicas: ids{1, 4, 5}, ISR: ids{1, 5}}, 1, 0},
		{metadata.Partition{Replicas: ids{1, 4, 5}, ISR: ids{1, 4, 5}}, 1, 1},
	} {
		step.Leader = 1
		topic := &metadata.Topic{Partitions: []*metadata.Partition{&step.Partition}}
		c.topicChanged(old, topic, 1)
		old = topic
		if c.changes.ISRShrinks != step.shrinks || c.changes.ISRExpands != step.expands {
			t.Fatalf("after step %d the counts are %+v", i, c.changes)
		}
	}
}
