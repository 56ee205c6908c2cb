package group

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
)

// Apply implements [journal.Machine]. Each record sets or clears only what its
// key names, so the state depends only on the last record for each key, and
// compaction cannot change it.
func (c *coordinator) Apply(entry journal.Entry) error {
	if entry.Marker != nil {
		c.endTransaction(entry.Marker.ProducerID, entry.Marker.Commit)
		return nil
	}
	key, value, err := record.Parse(entry.Key, entry.Value)
	if err != nil {
		return err
	}
	if entry.Producer != nil && (key.Kind != record.OffsetKind || value == nil) {
		return fmt.Errorf("a transaction holds a record of kind %d for group %q that is not an offset", key.Kind, key.Group)
	}
	if value == nil {
		if g := c.groups[key.Group]; g != nil {
			c.clear(g, key)
			c.forgetIfUnused(g)
		}
		return nil
	}

	g := c.entry(key.Group)
	g.exists = true
	switch v := value.(type) {
	case *kmsg.OffsetCommitValue:
		c.setOffset(g, topicPartition{key.Topic, key.Partition}, offset{
			offset: v.Offset, leaderEpoch: v.LeaderEpoch, metadata: v.Metadata, topicID: v.TopicID,
			committedAt: v.CommitTimestamp, expiresAt: v.ExpireTimestamp, position: entry.Offset,
		}, entry.Producer)
	case *kmsg.GroupMetadataValue:
		g.stored, g.storedBytes = v, storedSize(v)
	default:
		if g.consumer == nil {
			g.consumer = newConsumerGroup()
		}
		g.consumer.set(key.Member, value)
	}
	c.updateMemory(g)
	return nil
}

func (c *coordinator) clear(g *group, key record.Key) {
	switch {
	case key.Kind == record.OffsetKind:
		c.clearOffset(g, topicPartition{key.Topic, key.Partition})
		return
	case key.Kind == record.ClassicKind:
		g.stored, g.storedBytes = nil, 0
	case key.Kind == record.GroupEpochKind:
		g.consumer = nil
	case g.consumer != nil:
		g.consumer.clear(key)
		return
	}
	g.exists = g.stored != nil || g.consumer != nil || len(g.offsets) > 0 || len(g.pending) > 0
}
