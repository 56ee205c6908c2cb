package group

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
)

type topicPartition struct {
	topic string
	index int32
}

func (p topicPartition) compare(q topicPartition) int {
	return cmp.Or(cmp.Compare(p.topic, q.topic), cmp.Compare(p.index, q.index))
}

// offset is a group's committed or pending offset in one partition.
type offset struct {
	offset      int64
	leaderEpoch int32
	metadata    string
	// topicID is zero in the record version that has an expiry time.
	topicID messages.UUID
	// committedAt is a wall time. So is expiresAt, which is -1 unless an old client set it.
	committedAt, expiresAt int64
	// position is the record's offset in the coordinator's log.
	position int64
}

// setOffset stores an offset, or holds it until the producer's transaction ends.
func (c *coordinator) setOffset(g *group, p topicPartition, o offset, producer *journal.Producer) {
	if c.offsetsByTopic[p.topic] == nil {
		c.offsetsByTopic[p.topic] = map[string]int{}
	}
	c.offsetsByTopic[p.topic][g.id]++
	if producer == nil {
		if g.offsets == nil {
			g.offsets = map[topicPartition]offset{}
		}
		g.offsetBytes += offsetSize(p, o.metadata) - c.removeOffset(g, g.offsets, p, offsetSize)
		g.offsets[p] = o
		return
	}
	if g.pending == nil {
		g.pending = map[int64]map[topicPartition]offset{}
	}
	if g.pending[producer.ID] == nil {
		g.pending[producer.ID] = map[topicPartition]offset{}
		c.transactions[producer.ID] = append(c.transactions[producer.ID], g.id)
	}
	g.pendingBytes += pendingSize(p, o.metadata) - c.removeOffset(g, g.pending[producer.ID], p, pendingSize)
	g.pending[producer.ID][p] = o
}

// removeOffset deletes a partition's offset, and gives the size that it had.
func (c *coordinator) removeOffset(g *group, offsets map[topicPartition]offset, p topicPartition, size func(topicPartition, string) int) int {
	o, found := offsets[p]
	if !found {
		return 0
	}
	delete(offsets, p)
	addCount(c.offsetsByTopic[p.topic], g.id, -1)
	if len(c.offsetsByTopic[p.topic]) == 0 {
		delete(c.offsetsByTopic, p.topic)
	}
	return size(p, o.metadata)
}

// clearOffset applies a tombstone. It also drops the partition's pending offsets, because compaction would
// drop their records for the same tombstone.
func (c *coordinator) clearOffset(g *group, p topicPartition) {
	g.offsetBytes -= c.removeOffset(g, g.offsets, p, offsetSize)
	for producerID, offsets := range g.pending {
		g.pendingBytes -= c.removeOffset(g, offsets, p, pendingSize)
		if len(offsets) == 0 {
			delete(g.pending, producerID)
		}
	}
}

// endTransaction commits or drops a producer's pending offsets. Of two commits, the one whose record is
// later in the log wins, wherever the markers are, because compaction keeps that one.
func (c *coordinator) endTransaction(producerID int64, commit bool) {
	for _, id := range c.transactions[producerID] {
		g := c.groups[id]
		if g == nil {
			continue
		}
		for p, o := range g.pending[producerID] {
			if current, found := g.offsets[p]; commit && (!found || current.position < o.position) {
				c.setOffset(g, p, o, nil)
			}
			g.pendingBytes -= c.removeOffset(g, g.pending[producerID], p, pendingSize)
		}
		delete(g.pending, producerID)
		c.updateMemory(g)
	}
	delete(c.transactions, producerID)
}

// unstable reports whether an open transaction holds an offset for the partition.
func (g *group) unstable(p topicPartition) bool {
	for _, offsets := range g.pending {
		if _, found := offsets[p]; found {
			return true
		}
	}
	return false
}

// partitions lists, in order, the partitions with a committed or pending offset that passes the test.
func (g *group) partitions(test func(topicPartition, offset) bool) []topicPartition {
	var found []topicPartition
	for _, offsets := range append(slices.Collect(maps.Values(g.pending)), g.offsets) {
		for p, o := range offsets {
			if test(p, o) {
				found = append(found, p)
			}
		}
	}
	slices.SortFunc(found, topicPartition.compare)
	return slices.Compact(found)
}

// topicDeleted reports whether the topic that an offset was committed for has been deleted.
func (c *coordinator) topicDeleted(p topicPartition, o offset) bool {
	topic := c.view.Topic(p.topic)
	return topic == nil || !o.topicID.IsZero() && o.topicID != topic.ID
}
