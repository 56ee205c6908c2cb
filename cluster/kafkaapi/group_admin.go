package kafkaapi

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/diagnostics"
)

var _ = register(API{
	Key: kmsg.DescribeGroups, Max: 6, MaxFrame: largeFrame,
	layout: layout{array(str), i8.since(3)},
	names:  counting(func(q *kmsg.DescribeGroupsRequest, c *nameCounter) { c.addKeys(q.Groups) }),
	access: perItem(func(g *guard, request *kmsg.DescribeGroupsRequest) {
		refuseItems(g, &request.Groups, describedGroups, func(group string) messages.Code { return g.needGroup(opDescribe, group) })
		amend(g.x, func(r *kmsg.DescribeGroupsResponse) {
			for i := range r.Groups {
				g.hidePendingOffsets(&r.Groups[i].UnknownTags)
			}
		})
	}),
	refuse: refusal(func(q *kmsg.DescribeGroupsRequest, r *kmsg.DescribeGroupsResponse, code messages.Code) {
		r.Groups = each(q.Groups, func(group string, out *kmsg.DescribeGroupsResponseGroup) {
			out.Group, out.ErrorCode = group, code
		})
	}),
	handle: sender((*exchange).describeGroups),
})

func describedGroups(r *kmsg.DescribeGroupsResponse) *[]kmsg.DescribeGroupsResponseGroup {
	return &r.Groups
}

func (x *exchange) describeGroups(request *kmsg.DescribeGroupsRequest, carrier *stage.Carrier) {
	amend(x, func(r *kmsg.DescribeGroupsResponse) {
		for i, group := range r.Groups {
			if request.IncludeAuthorizedOperations && group.ErrorCode == 0 {
				r.Groups[i].AuthorizedOperations = x.conn.caller(x.view()).Operations(kmsg.ACLResourceTypeGroup, group.Group)
			}
		}
	})
	scatter(coordination.Groups, func(q *kmsg.DescribeGroupsRequest) *[]string { return &q.Groups }, itself, describedGroups)(x, request, carrier)
}

var _ = register(API{
	Key: kmsg.ConsumerGroupDescribe, Max: 1, MaxFrame: largeFrame,
	layout: layout{array(str), i8},
	names:  counting(func(q *kmsg.ConsumerGroupDescribeRequest, c *nameCounter) { c.addKeys(q.Groups) }),
	access: perItem(func(g *guard, request *kmsg.ConsumerGroupDescribeRequest) {
		refuseItems(g, &request.Groups, describedConsumerGroups, func(group string) messages.Code { return g.needGroup(opDescribe, group) })
		hidden := func(t kmsg.AssignmentTopicPartition) bool { return g.needTopic(opDescribe, t.Topic) != 0 }
		holdsHidden := func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
			return slices.ContainsFunc(m.Assignment.TopicPartitions, hidden) || slices.ContainsFunc(m.TargetAssignment.TopicPartitions, hidden)
		}
		amend(g.x, func(r *kmsg.ConsumerGroupDescribeResponse) {
			for i, group := range r.Groups {
				if slices.ContainsFunc(group.Members, holdsHidden) {
					r.Groups[i] = kmsg.NewConsumerGroupDescribeResponseGroup()
					r.Groups[i].Group, r.Groups[i].ErrorCode = group.Group, kerr.TopicAuthorizationFailed.Code
					r.Groups[i].ErrorMessage = new("The group has a topic that this client may not describe.")
				}
				g.hidePendingOffsets(&r.Groups[i].UnknownTags)
			}
		})
	}),
	refuse: refusal(func(q *kmsg.ConsumerGroupDescribeRequest, r *kmsg.ConsumerGroupDescribeResponse, code messages.Code) {
		r.Groups = each(q.Groups, func(group string, out *kmsg.ConsumerGroupDescribeResponseGroup) {
			out.Group, out.ErrorCode = group, code
		})
	}),
	handle: sender((*exchange).describeConsumerGroups),
})

func describedConsumerGroups(r *kmsg.ConsumerGroupDescribeResponse) *[]kmsg.ConsumerGroupDescribeResponseGroup {
	return &r.Groups
}

func (x *exchange) describeConsumerGroups(request *kmsg.ConsumerGroupDescribeRequest, carrier *stage.Carrier) {
	amend(x, func(r *kmsg.ConsumerGroupDescribeResponse) {
		for i, group := range r.Groups {
			if request.IncludeAuthorizedOperations && group.ErrorCode == 0 {
				r.Groups[i].AuthorizedOperations = x.conn.caller(x.view()).Operations(kmsg.ACLResourceTypeGroup, group.Group)
			}
		}
	})
	scatter(coordination.Groups, func(q *kmsg.ConsumerGroupDescribeRequest) *[]string { return &q.Groups }, itself, describedConsumerGroups)(x, request, carrier)
}

// hidePendingOffsets takes from a group's diagnostics the offsets that OffsetFetch would hide.
func (g *guard) hidePendingOffsets(tags *kmsg.Tags) {
	if group, ok := diagnostics.Get[diagnostics.Group](tags); ok {
		for i := range group.Transactions {
			keepVisible(&group.Transactions[i].Offsets, func(o diagnostics.PendingOffset) bool { return g.mayDescribe(o.Topic) })
		}
		diagnostics.Put(tags, group)
	}
}

var _ = register(API{
	Key: kmsg.DeleteGroups, Max: 3, MaxFrame: largeFrame,
	layout: layout{array(str)},
	names:  counting(func(q *kmsg.DeleteGroupsRequest, c *nameCounter) { c.addKeys(q.Groups) }),
	access: perItem(func(g *guard, request *kmsg.DeleteGroupsRequest) {
		refuseItems(g, &request.Groups, deletedGroups, func(group string) messages.Code { return g.needGroup(opDelete, group) })
	}),
	refuse: refusal(func(q *kmsg.DeleteGroupsRequest, r *kmsg.DeleteGroupsResponse, code messages.Code) {
		r.Groups = each(q.Groups, func(group string, out *kmsg.DeleteGroupsResponseGroup) {
			out.Group, out.ErrorCode = group, code
		})
	}),
	handle: scatter(coordination.Groups, func(q *kmsg.DeleteGroupsRequest) *[]string { return &q.Groups }, itself, deletedGroups),
})

func deletedGroups(r *kmsg.DeleteGroupsResponse) *[]kmsg.DeleteGroupsResponseGroup { return &r.Groups }

var _ = register(API{
	Key: kmsg.ListGroups, Max: 5, MaxFrame: smallFrame,
	layout: layout{array(str).since(4), array(str).since(5)},
	access: perItem(func(g *guard, _ *kmsg.ListGroupsRequest) {
		if !g.AllowsCluster(opDescribe) {
			amend(g.x, func(r *kmsg.ListGroupsResponse) {
				keepVisible(&r.Groups, func(group kmsg.ListGroupsResponseGroup) bool {
					return g.Allows(opDescribe, kmsg.ACLResourceTypeGroup, group.Group)
				})
			})
		}
	}),
	refuse: codeAt(func(r *kmsg.ListGroupsResponse) *int16 { return &r.ErrorCode }),
	handle: sender((*exchange).listGroups),
})

// listGroups tells the client to ask again if any coordinator cannot answer, rather than give it an incomplete list.
func (x *exchange) listGroups(request *kmsg.ListGroupsRequest, carrier *stage.Carrier) {
	callAll(x, coordination.Groups, request, carrier, func(parts []*kmsg.ListGroupsResponse) {
		response := request.ResponseKind().(*kmsg.ListGroupsResponse)
		for _, p := range parts {
			response.ErrorCode, response.Groups = cmp.Or(response.ErrorCode, p.ErrorCode), append(response.Groups, p.Groups...)
		}
		if response.ErrorCode == kerr.NotCoordinator.Code {
			response.ErrorCode = kerr.CoordinatorLoadInProgress.Code // clients retry ListGroups on this one only
		}
		if response.ErrorCode != 0 {
			response.Groups = nil
		}
		x.respond(response)
	})
}
