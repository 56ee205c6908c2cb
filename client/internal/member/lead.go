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

// introduction is what the group's leader learns of this member.
func (c *classic) introduction() []byte {
	about := kmsg.ConsumerMemberMetadata{Version: embeddedVersion, Topics: c.joinedWith, Generation: c.generation, Rack: optional(c.config.Rack)}
	if c.config.Assignor.Cooperative {
		// Java before 3.4 looks for the generation here.
		about.UserData = binary.BigEndian.AppendUint32(nil, uint32(c.generation))
	}
	owned := assign.Share{}
	for _, p := range c.owned {
		owned[p.Topic] = append(owned[p.Topic], p.Partition)
	}
	// In a fixed order: a coordinator takes different bytes for a different subscription.
	for _, topic := range slices.Sorted(maps.Keys(owned)) {
		about.OwnedPartitions = append(about.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: topic, Partitions: owned[topic]})
	}
	return about.AppendTo(nil)
}

// lead deals out the partitions for the whole group.
func (c *classic) lead(ctx context.Context, joined *kmsg.JoinGroupResponse) ([]kmsg.SyncGroupRequestGroupAssignment, error) {
	members := make([]assign.Member, len(joined.Members))
	var topics []string
	for i, entry := range joined.Members {
		var err error
		// One member's nonsense must not stop the others: it gets nothing.
		if members[i], err = parseIntroduction(entry); err != nil {
			c.config.Logger.Warn("a member's subscription is unreadable", "group", c.config.Group, "member", entry.MemberID, "error", err)
		}
		topics = append(topics, members[i].Topics...)
	}
	slices.Sort(topics)
	sizes, err := c.sizes(ctx, slices.Compact(topics))
	if err != nil {
		return nil, err
	}
	// A static leader that has come back only resumes its watch on the topics.
	c.dealtFrom = sizes
	if joined.SkipAssignment {
		return nil, nil
	}
	dealt := make([]kmsg.SyncGroupRequestGroupAssignment, len(members))
	for i, share := range c.config.Assignor.Deal(members, sizes) {
		assignment := kmsg.ConsumerMemberAssignment{Version: embeddedVersion}
		for _, topic := range slices.Sorted(maps.Keys(share)) {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: share[topic]})
		}
		dealt[i] = kmsg.SyncGroupRequestGroupAssignment{MemberID: members[i].ID, MemberAssignment: assignment.AppendTo(nil)}
	}
	return dealt, nil
}

func parseIntroduction(entry kmsg.JoinGroupResponseMember) (assign.Member, error) {
	member := assign.Member{ID: entry.MemberID, Owned: assign.Share{}, Generation: -1}
	if entry.InstanceID != nil {
		member.InstanceID = *entry.InstanceID
	}
	var about kmsg.ConsumerMemberMetadata
	if err := about.ReadFrom(entry.ProtocolMetadata); err != nil {
		return member, err
	}
	member.Topics = about.Topics
	for _, owned := range about.OwnedPartitions {
		member.Owned[owned.Topic] = append(member.Owned[owned.Topic], owned.Partitions...)
	}
	if about.Version >= 2 {
		member.Generation = about.Generation
	} else if len(about.UserData) == 4 {
		member.Generation = int32(binary.BigEndian.Uint32(about.UserData))
	}
	return member, nil
}

func parseShare(data []byte) (share []fetch.Partition, err error) {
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
			share = append(share, fetch.Partition{Topic: topic.Topic, Partition: partition})
		}
	}
	slices.SortFunc(share, fetch.Partition.Compare)
	return slices.Compact(share), nil
}
