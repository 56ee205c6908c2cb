// Package consumer interprets Kafka's answers about consumers: which batches of a fetch
// a consumer sees, who is in its group, and how far the group lags. The SDK, the console
// and the metrics all use it, so they give the same results.
//
// This package is the broker's own and may change in any release.
package consumer

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/diagnostics"
)

// Group describes a group in the same way under either protocol.
type Group struct {
	// Type is "classic" or "consumer".
	Type, State, Assignor string
	Members               []Member
	Diagnostics           diagnostics.Group
}

// Member is one member of a group.
type Member struct {
	ID, InstanceID, ClientID, Host string
	Assignment                     []kmsg.ConsumerMemberAssignmentTopic
}

// ReadConsumerGroup reads one group of a ConsumerGroupDescribe response.
func ReadConsumerGroup(g kmsg.ConsumerGroupDescribeResponseGroup) Group {
	group := Group{Type: "consumer", State: g.State, Assignor: g.AssignorName}
	group.Diagnostics, _ = diagnostics.Get[diagnostics.Group](&g.UnknownTags)
	for _, m := range g.Members {
		member := Member{ID: m.MemberID, InstanceID: *cmp.Or(m.InstanceID, new("")), ClientID: m.ClientID, Host: m.ClientHost}
		for _, t := range m.Assignment.TopicPartitions {
			member.Assignment = append(member.Assignment, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Topic, Partitions: t.Partitions})
		}
		group.Members = append(group.Members, member)
	}
	return group
}

// ReadClassicGroup reads one group of a DescribeGroups response. The assignments are bytes
// that the group's leader wrote. One that cannot be decoded counts as empty.
func ReadClassicGroup(g kmsg.DescribeGroupsResponseGroup) Group {
	group := Group{Type: "classic", State: g.State, Assignor: g.Protocol}
	group.Diagnostics, _ = diagnostics.Get[diagnostics.Group](&g.UnknownTags)
	for _, m := range g.Members {
		var assignment kmsg.ConsumerMemberAssignment
		if g.ProtocolType != "consumer" || assignment.ReadFrom(m.MemberAssignment) != nil {
			assignment.Topics = nil
		}
		group.Members = append(group.Members, Member{m.MemberID, *cmp.Or(m.InstanceID, new("")), m.ClientID, m.ClientHost, assignment.Topics})
	}
	return group
}

// NoCommit stands for the offset of a partition in which a group has committed nothing.
const NoCommit = -1

// Lag gives the number of offsets that a group has left to read in a partition.
// Records that retention has deleted do not count. So a group with no commit, or with
// one below the log's start, lags by all that is kept. A commit beyond the end gives 0.
func Lag(committed, logStart, highWatermark int64) int64 {
	return max(highWatermark-max(committed, logStart), 0)
}
