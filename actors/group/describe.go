package group

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/messages"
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
