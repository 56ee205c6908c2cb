package group

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/diagnostics"
)

// lastRebalance is a group's last rebalance under this coordinator. It is only shown to operators, and is not
// stored.
type lastRebalance struct {
	unixMilli int64
	reason    string
}

func (c *coordinator) noteRebalance(g *group, reason string) {
	g.lastRebalance = lastRebalance{c.now.UnixMilli, strings.Clone(truncate(reason))}
}

// withClientReason appends the reason that the client gave in its request, if any.
func withClientReason(reason string, clientReason *string) string {
	if orEmpty(clientReason) == "" {
		return reason
	}
	return reason + " (the client says: " + *clientReason + ")"
}

// diagnose describes a group, if the request asks for that.
func (c *coordinator) diagnose(g *group, request, entry *kmsg.Tags) {
	if !diagnostics.Asked(request) {
		return
	}
	d := diagnostics.Group{RebalancedAt: g.lastRebalance.unixMilli, Reason: g.lastRebalance.reason}
	// For a rebalance under an earlier coordinator, the log has only the time.
	switch {
	case d.RebalancedAt != 0:
	case g.consumer != nil:
		d.RebalancedAt = max(g.consumer.assignedAt, 0)
	case g.stored != nil:
		d.RebalancedAt = max(g.stored.CurrentStateTimestamp, 0)
	}
	for _, producerID := range sortedKeys(g.pending) {
		t, offsets := diagnostics.Transaction{ProducerID: producerID}, g.pending[producerID]
		for i, p := range slices.SortedFunc(maps.Keys(offsets), topicPartition.compare) {
			if o := offsets[p]; i == 0 || o.committedAt < t.Since {
				t.Since = o.committedAt
			}
			t.Offsets = append(t.Offsets, diagnostics.PendingOffset{Topic: p.topic, Partition: p.index, Offset: offsets[p].offset})
		}
		d.Transactions = append(d.Transactions, t)
	}
	diagnostics.Put(entry, d)
}

// committedOffsets gives every group's committed offsets, for the lag metrics.
func (c *coordinator) committedOffsets() []coordination.GroupOffsets {
	if c.config.Deposed(c.view) {
		return nil
	}
	var all []coordination.GroupOffsets
	for _, g := range sortedValues(c.groups) {
		if !g.exists {
			continue
		}
		entry := coordination.GroupOffsets{Group: g.id, Members: g.memberCount(), Offsets: make(map[messages.PartitionID]int64, len(g.offsets))}
		entry.Assigned = c.assignedTopics(g)
		for p, o := range g.offsets {
			if !c.topicDeleted(p, o) {
				entry.Offsets[messages.PartitionID{Topic: c.view.Topic(p.topic).ID, Index: p.index}] = o.offset
			}
		}
		all = append(all, entry)
	}
	return all
}

func (c *coordinator) assignedTopics(g *group) map[messages.UUID]bool {
	topics := map[messages.UUID]bool{}
	if g.consumer != nil {
		for p := range g.consumer.owners {
			topics[p.Topic] = true
		}
		return topics
	}
	for _, m := range g.classic.members {
		var assignment kmsg.ConsumerMemberAssignment
		if g.classic.protocolType != consumerProtocolType || assignment.ReadFrom(m.assignment) != nil {
			continue
		}
		for _, t := range assignment.Topics {
			if topic := c.view.Topic(t.Topic); topic != nil && len(t.Partitions) > 0 {
				topics[topic.ID] = true
			}
		}
	}
	return topics
}
