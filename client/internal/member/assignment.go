package member

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/assign"
	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
)

// embeddedVersion is the version of the subscriptions and assignments that classic
// members pass to each other through the coordinator. Later ones only add fields.
const embeddedVersion = 3

// encodeSubscription returns the metadata that the group's leader receives about this member.
func (c *classic) encodeSubscription() []byte {
	metadata := kmsg.ConsumerMemberMetadata{Version: embeddedVersion, Topics: c.joinedWith, Generation: c.generation, Rack: optional(c.config.Rack)}
	if c.config.Assignor.Cooperative {
		// Java before 3.4 looks for the generation here.
		metadata.UserData = binary.BigEndian.AppendUint32(nil, uint32(c.generation))
	}
	owned := assign.Assignment{}
	for _, p := range c.owned {
		owned[p.Topic] = append(owned[p.Topic], p.Partition)
	}
	// The order is fixed, because a coordinator treats different bytes as a changed subscription.
	for _, topic := range slices.Sorted(maps.Keys(owned)) {
		metadata.OwnedPartitions = append(metadata.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: topic, Partitions: owned[topic]})
	}
	return metadata.AppendTo(nil)
}

// assignGroup computes the assignment of the whole group. Only the group's leader calls it.
func (c *classic) assignGroup(ctx context.Context, joined *kmsg.JoinGroupResponse) ([]kmsg.SyncGroupRequestGroupAssignment, error) {
	members := make([]assign.Member, len(joined.Members))
	var topics []string
	for i, entry := range joined.Members {
		var err error
		// A member whose subscription is unreadable gets no partitions, and does not stop the others.
		if members[i], err = parseSubscription(entry); err != nil {
			c.config.Logger.Warn("a member's subscription is unreadable", "group", c.config.Group, "member", entry.MemberID, "error", err)
		}
		topics = append(topics, members[i].Topics...)
	}
	slices.Sort(topics)
	sizes, err := c.partitionCounts(ctx, slices.Compact(topics))
	if err != nil {
		return nil, err
	}
	// A static leader that has returned skips the assignment, but must still watch for new partitions.
	c.assignedSizes = sizes
	if joined.SkipAssignment {
		return nil, nil
	}
	assignments := make([]kmsg.SyncGroupRequestGroupAssignment, len(members))
	for i, assigned := range c.config.Assignor.Assign(members, sizes) {
		assignment := kmsg.ConsumerMemberAssignment{Version: embeddedVersion}
		for _, topic := range slices.Sorted(maps.Keys(assigned)) {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: assigned[topic]})
		}
		assignments[i] = kmsg.SyncGroupRequestGroupAssignment{MemberID: members[i].ID, MemberAssignment: assignment.AppendTo(nil)}
	}
	return assignments, nil
}

func parseSubscription(entry kmsg.JoinGroupResponseMember) (assign.Member, error) {
	member := assign.Member{ID: entry.MemberID, InstanceID: cluster.OrEmpty(entry.InstanceID), Owned: assign.Assignment{}, Generation: -1}
	var metadata kmsg.ConsumerMemberMetadata
	if err := metadata.ReadFrom(entry.ProtocolMetadata); err != nil {
		return member, err
	}
	member.Topics = metadata.Topics
	for _, owned := range metadata.OwnedPartitions {
		member.Owned[owned.Topic] = append(member.Owned[owned.Topic], owned.Partitions...)
	}
	if metadata.Version >= 2 {
		member.Generation = metadata.Generation
	} else if len(metadata.UserData) == 4 {
		member.Generation = int32(binary.BigEndian.Uint32(metadata.UserData))
	}
	return member, nil
}

func parseAssignment(data []byte) (assigned []fetch.Partition, err error) {
	if len(data) == 0 {
		return nil, nil
	}
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(data); err != nil {
		return nil, cluster.Corrupt("the group's leader sent an unreadable assignment: %v", err)
	}
	for _, topic := range assignment.Topics {
		for _, partition := range topic.Partitions {
			if partition < 0 {
				return nil, cluster.Corrupt("the group's leader assigned partition %d of %q", partition, topic.Topic)
			}
			assigned = append(assigned, fetch.Partition{Topic: topic.Topic, Partition: partition})
		}
	}
	slices.SortFunc(assigned, fetch.Partition.Compare)
	return slices.Compact(assigned), nil
}
