package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
)

var _ = register(API{
	Key: kmsg.JoinGroup, Max: 9, MaxFrame: assignmentFrame, waits: true,
	layout: layout{str, i32, i32.since(1), str, str.since(5), str, structs(str, blob), str.since(8)},
	access: check(func(g *guard, request *kmsg.JoinGroupRequest) messages.Code {
		code := g.needGroup(opRead, request.Group)
		if code != 0 {
			request.MemberID = "" // which Kafka does not repeat in this refusal
		}
		return code
	}),
	refuse: refusal(func(q *kmsg.JoinGroupRequest, r *kmsg.JoinGroupResponse, code messages.Code) {
		r.ErrorCode, r.MemberID = code, q.MemberID
	}),
	handle: rebalancing(toCoordinator(coordination.Groups, func(q *kmsg.JoinGroupRequest) string { return q.Group })),
})

var _ = register(API{
	Key: kmsg.SyncGroup, Max: 5, MaxFrame: assignmentFrame, waits: true,
	layout: layout{str, i32, str, str.since(3), str.since(5), str.since(5), structs(str, blob)},
	access: check(func(g *guard, q *kmsg.SyncGroupRequest) messages.Code { return g.needGroup(opRead, q.Group) }),
	refuse: codeAt(func(r *kmsg.SyncGroupResponse) *int16 { return &r.ErrorCode }),
	handle: rebalancing(toCoordinator(coordination.Groups, func(q *kmsg.SyncGroupRequest) string { return q.Group })),
})

// rebalancing ends a member's wait for the others when its connection is closing.
func rebalancing(handle handleFunc) handleFunc {
	return func(x *exchange, request kmsg.Request, carrier *stage.Carrier) {
		x.Hurry = func() { x.refuse(request, kerr.NotCoordinator.Code) }
		handle(x, request, carrier)
	}
}

var _ = register(API{
	Key: kmsg.Heartbeat, Max: 4, MaxFrame: smallFrame,
	layout: layout{str, i32, str, str.since(3)},
	access: check(func(g *guard, q *kmsg.HeartbeatRequest) messages.Code { return g.needGroup(opRead, q.Group) }),
	refuse: codeAt(func(r *kmsg.HeartbeatResponse) *int16 { return &r.ErrorCode }),
	handle: toCoordinator(coordination.Groups, func(q *kmsg.HeartbeatRequest) string { return q.Group }),
})

var _ = register(API{
	Key: kmsg.LeaveGroup, Max: 5, MaxFrame: largeFrame,
	layout: layout{str, str.until(2), structs(str, str, str.since(5)).since(3)},
	access: check(func(g *guard, q *kmsg.LeaveGroupRequest) messages.Code { return g.needGroup(opRead, q.Group) }),
	refuse: codeAt(func(r *kmsg.LeaveGroupResponse) *int16 { return &r.ErrorCode }),
	handle: toCoordinator(coordination.Groups, func(q *kmsg.LeaveGroupRequest) string { return q.Group }),
})

var _ = register(API{
	Key: kmsg.ConsumerGroupHeartbeat, Max: 1, MaxFrame: smallFrame,
	layout: layout{str, str, i32, str, str, i32, array(str), str.since(1), str, structs(uuid, array(i32))},
	access: check(func(g *guard, request *kmsg.ConsumerGroupHeartbeatRequest) messages.Code {
		code := g.needGroup(opRead, request.Group)
		for i := 0; code == 0 && i < len(request.SubscribedTopicNames); i++ {
			code = g.needTopic(opDescribe, request.SubscribedTopicNames[i])
		}
		return code
	}),
	refuse: codeAt(func(r *kmsg.ConsumerGroupHeartbeatResponse) *int16 { return &r.ErrorCode }),
	handle: toCoordinator(coordination.Groups, func(q *kmsg.ConsumerGroupHeartbeatRequest) string { return q.Group }),
})

// topicAuthorizer lets a coordinator narrow a subscription by pattern to the topics that the member may see.
type topicAuthorizer struct{ principal, host string }

func (s topicAuthorizer) Visible(view *metadata.View, topics []*metadata.Topic) []*metadata.Topic {
	rights := auth.For(view, s.principal, s.host)
	keepVisible(&topics, func(t *metadata.Topic) bool { return rights.Allows(opDescribe, kmsg.ACLResourceTypeTopic, t.Name) })
	return topics
}
