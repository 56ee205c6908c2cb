package group

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/diagnostics"
)

func (c *coordinator) listGroups(request *kmsg.ListGroupsRequest) kmsg.Response {
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(s string) bool { return strings.EqualFold(strings.TrimSpace(s), value) })
	}
	response := respond[*kmsg.ListGroupsResponse](request)
	for _, g := range sortedValues(c.groups) {
		entry := kmsg.ListGroupsResponseGroup{Group: g.id, ProtocolType: g.classic.protocolType, GroupState: g.classic.state.String(), GroupType: "classic"}
		if g.consumer != nil {
			entry.ProtocolType, entry.GroupState, entry.GroupType = consumerProtocolType, g.consumer.state(), "consumer"
		}
		if g.exists && passes(request.StatesFilter, entry.GroupState) && passes(request.TypesFilter, entry.GroupType) {
			response.Groups = append(response.Groups, entry)
		}
	}
	return response
}

// notFound says why a group is not there as one of the wanted type.
func notFound(id string, g *group, wanted string) *string {
	if g == nil || !g.exists {
		return new(fmt.Sprintf("Group %s not found.", truncate(id)))
	}
	return new(fmt.Sprintf("Group %s is not a %s group.", truncate(id), wanted))
}

// truncate cuts a client's text so that a message that quotes it still fits in a response.
func truncate(s string) string { return strings.ToValidUTF8(s[:min(len(s), 1024)], "") }

func (c *coordinator) describeGroups(request *kmsg.DescribeGroupsRequest) kmsg.Response {
	response := respond[*kmsg.DescribeGroupsResponse](request)
	for _, id := range request.Groups {
		entry := kmsg.NewDescribeGroupsResponseGroup()
		entry.Group, entry.State = id, "Dead"
		if g := c.existing(id); g != nil && g.consumer == nil {
			g.classic.describe(&entry)
			c.diagnose(g, &request.UnknownTags, &entry.UnknownTags)
		} else if request.Version >= 6 {
			entry.ErrorCode, entry.ErrorMessage = kerr.GroupIDNotFound.Code, notFound(id, g, "classic")
		}
		response.Groups = append(response.Groups, entry)
	}
	return response
}

func (cg *classicGroup) describe(entry *kmsg.DescribeGroupsResponseGroup) {
	entry.State, entry.ProtocolType = cg.state.String(), cg.protocolType
	for _, m := range sortedValues(cg.members) {
		member := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.client.ID, ClientHost: m.client.Host, MemberAssignment: m.assignment,
		}
		if cg.state == stable {
			entry.Protocol, member.ProtocolMetadata = cg.protocol, metadataFor(m.protocols, cg.protocol)
		}
		entry.Members = append(entry.Members, member)
	}
}

func (c *coordinator) describeConsumerGroups(request *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	response := respond[*kmsg.ConsumerGroupDescribeResponse](request)
	for _, id := range request.Groups {
		entry := kmsg.NewConsumerGroupDescribeResponseGroup()
		entry.Group = id
		switch g := c.existing(id); {
		case !validID(id):
			entry.ErrorCode = kerr.InvalidGroupID.Code
		case g == nil || g.consumer == nil:
			entry.ErrorCode, entry.ErrorMessage = kerr.GroupIDNotFound.Code, notFound(id, g, "consumer")
		default:
			c.describeConsumerGroup(g.consumer, &entry)
			c.diagnose(g, &request.UnknownTags, &entry.UnknownTags)
		}
		response.Groups = append(response.Groups, entry)
	}
	return response
}

func (c *coordinator) describeConsumerGroup(cg *consumerGroup, entry *kmsg.ConsumerGroupDescribeResponseGroup) {
	entry.State, entry.Epoch, entry.AssignmentEpoch, entry.AssignorName = cg.state(), cg.epoch, cg.targetEpoch, c.assignor(cg, "", "")
	for _, m := range sortedValues(cg.members) {
		owned := slices.Concat(m.Assigned, m.Revoking)
		slices.SortFunc(owned, messages.PartitionID.Compare)
		member := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.id, InstanceID: m.InstanceID, RackID: m.Rack, MemberEpoch: m.Epoch,
			ClientID: m.ClientID, ClientHost: m.ClientHost, SubscribedTopics: m.Topics, SubscribedTopicRegex: new(m.Pattern),
			Assignment: c.withTopicNames(owned), TargetAssignment: c.withTopicNames(cg.targets[m.id]),
		}
		if m.Classic == nil {
			member.MemberType = 1
		}
		entry.Members = append(entry.Members, member)
	}
}

// withTopicNames groups partitions by topic, leaving out those of deleted topics.
func (c *coordinator) withTopicNames(partitions []messages.PartitionID) kmsg.Assignment {
	var assignment kmsg.Assignment
	for _, t := range record.ByTopic(partitions) {
		if topic := c.view.TopicByID(t.Topic); topic != nil {
			assignment.TopicPartitions = append(assignment.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: t.Topic, Topic: topic.Name, Partitions: t.Indexes})
		}
	}
	return assignment
}

func (c *coordinator) noteRebalance(g *group, reason string) {
	g.rebalancedAt, g.rebalanceReason = c.now.UnixMilli, strings.Clone(truncate(reason))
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
	d := diagnostics.Group{RebalancedAt: g.rebalancedAt, Reason: g.rebalanceReason}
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
		offsets := make(map[messages.PartitionID]int64, len(g.offsets))
		for p, o := range g.offsets {
			if !c.topicDeleted(p, o) {
				offsets[messages.PartitionID{Topic: c.view.Topic(p.topic).ID, Index: p.index}] = o.offset
			}
		}
		all = append(all, coordination.GroupOffsets{Group: g.id, Members: g.memberCount(), Offsets: offsets, Assigned: c.assignedTopics(g)})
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
