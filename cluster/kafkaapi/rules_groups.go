package kafkaapi

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/diagnostics"
	"github.com/troupe-mq/troupe/messages/metadata"
)

func guardFindCoordinator(g *guard, request *kmsg.FindCoordinatorRequest) messages.Code {
	judge := func(key string) messages.Code {
		kind := coordination.KindForKeyType(request.CoordinatorType)
		if kind == nil {
			return 0 // The handler refuses the request.
		}
		return g.need(opDescribe, kind.Resource, key)
	}
	if request.Version < findCoordinatorBatches {
		return judge(request.CoordinatorKey)
	}
	sift(g, &request.CoordinatorKeys, func(r *kmsg.FindCoordinatorResponse) *[]kmsg.FindCoordinatorResponseCoordinator {
		return &r.Coordinators
	}, judge)
	// With no key, the handler would do nothing but make the internal topic.
	g.emptied = len(request.CoordinatorKeys) == 0
	return 0
}

func guardJoinGroup(g *guard, request *kmsg.JoinGroupRequest) messages.Code {
	code := g.needGroup(opRead, request.Group)
	if code != 0 {
		request.MemberID = "" // which Kafka does not repeat in this refusal
	}
	return code
}

func guardConsumerHeartbeat(g *guard, request *kmsg.ConsumerGroupHeartbeatRequest) messages.Code {
	code := g.needGroup(opRead, request.Group)
	for i := 0; code == 0 && i < len(request.SubscribedTopicNames); i++ {
		code = g.needTopic(opDescribe, request.SubscribedTopicNames[i])
	}
	return code
}

// sight is how a coordinator narrows a member's pattern to the topics that it may see.
type sight struct{ principal, host string }

// Visible implements [metadata.TopicAuthorizer].
func (s sight) Visible(view *metadata.View, topics []*metadata.Topic) []*metadata.Topic {
	rights := auth.For(view, s.principal, s.host)
	keep(&topics, func(t *metadata.Topic) bool { return rights.Allows(opDescribe, kmsg.ACLResourceTypeTopic, t.Name) })
	return topics
}

func guardDescribeGroups(g *guard, request *kmsg.DescribeGroupsRequest) messages.Code {
	sift(g, &request.Groups, func(r *kmsg.DescribeGroupsResponse) *[]kmsg.DescribeGroupsResponseGroup { return &r.Groups },
		func(group string) messages.Code { return g.needGroup(opDescribe, group) })
	amend(g, func(r *kmsg.DescribeGroupsResponse) {
		for i := range r.Groups {
			g.hidePendingOffsets(&r.Groups[i].UnknownTags)
		}
	})
	return 0
}

func guardDescribeConsumerGroups(g *guard, request *kmsg.ConsumerGroupDescribeRequest) messages.Code {
	sift(g, &request.Groups, func(r *kmsg.ConsumerGroupDescribeResponse) *[]kmsg.ConsumerGroupDescribeResponseGroup {
		return &r.Groups
	},
		func(group string) messages.Code { return g.needGroup(opDescribe, group) })
	hidden := func(t kmsg.AssignmentTopicPartition) bool { return g.needTopic(opDescribe, t.Topic) != 0 }
	holdsHidden := func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
		return slices.ContainsFunc(m.Assignment.TopicPartitions, hidden) || slices.ContainsFunc(m.TargetAssignment.TopicPartitions, hidden)
	}
	amend(g, func(r *kmsg.ConsumerGroupDescribeResponse) {
		for i, group := range r.Groups {
			if slices.ContainsFunc(group.Members, holdsHidden) {
				r.Groups[i] = kmsg.NewConsumerGroupDescribeResponseGroup()
				r.Groups[i].Group, r.Groups[i].ErrorCode = group.Group, kerr.TopicAuthorizationFailed.Code
				r.Groups[i].ErrorMessage = new("The group has a topic that this client may not describe.")
			}
			g.hidePendingOffsets(&r.Groups[i].UnknownTags)
		}
	})
	return 0
}

// hidePendingOffsets takes from a group's diagnostics the offsets that OffsetFetch would hide.
func (g *guard) hidePendingOffsets(tags *kmsg.Tags) {
	if group, ok := diagnostics.Get[diagnostics.Group](tags); ok {
		for i := range group.Transactions {
			keep(&group.Transactions[i].Offsets, func(o diagnostics.PendingOffset) bool { return g.sees(o.Topic) })
		}
		diagnostics.Put(tags, group)
	}
}

func guardDeleteGroups(g *guard, request *kmsg.DeleteGroupsRequest) messages.Code {
	sift(g, &request.Groups, func(r *kmsg.DeleteGroupsResponse) *[]kmsg.DeleteGroupsResponseGroup { return &r.Groups },
		func(group string) messages.Code { return g.needGroup(opDelete, group) })
	return 0
}

func guardListGroups(g *guard) messages.Code {
	if !g.AllowsCluster(opDescribe) {
		amend(g, func(r *kmsg.ListGroupsResponse) {
			keep(&r.Groups, func(group kmsg.ListGroupsResponseGroup) bool {
				return g.Allows(opDescribe, kmsg.ACLResourceTypeGroup, group.Group)
			})
		})
	}
	return 0
}
