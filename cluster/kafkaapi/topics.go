package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

var _ = register(API{
	Key: kmsg.CreateTopics, Max: 7, MaxFrame: largeFrame,
	layout: layout{structs(str, i32, i16, structs(i32, array(i32)), structs(str, str)), i32, i8.since(1)},
	access: check(authorizeCreateTopics),
	refuse: refusal(func(q *kmsg.CreateTopicsRequest, r *kmsg.CreateTopicsResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.CreateTopicsRequestTopic, out *kmsg.CreateTopicsResponseTopic) {
			out.Topic, out.ErrorCode = in.Topic, code
		})
	}),
	handle: toController,
})

func authorizeCreateTopics(g *guard, request *kmsg.CreateTopicsRequest) messages.Code {
	// The answer holds the new topic's settings, which take a right of their own.
	amend(g.x, func(r *kmsg.CreateTopicsResponse) {
		for i := range r.Topics {
			if t := &r.Topics[i]; t.ErrorCode == 0 && !g.Allows(opDescribeConfigs, kmsg.ACLResourceTypeTopic, t.Topic) {
				t.ConfigErrorCode, t.Configs, t.NumPartitions, t.ReplicationFactor = kerr.TopicAuthorizationFailed.Code, nil, -1, -1
			}
		}
	})
	refuseItems(g, &request.Topics, func(r *kmsg.CreateTopicsResponse) *[]kmsg.CreateTopicsResponseTopic { return &r.Topics },
		func(t kmsg.CreateTopicsRequestTopic) messages.Code { return g.needCreate(t.Topic) })
	return 0
}

var _ = register(API{
	Key: kmsg.DeleteTopics, Max: 6, MaxFrame: largeFrame,
	layout: layout{array(str).until(5), structs(str, uuid).since(6), i32},
	access: check(authorizeDeleteTopics),
	refuse: refusal(func(q *kmsg.DeleteTopicsRequest, r *kmsg.DeleteTopicsResponse, code messages.Code) {
		r.Topics = append(each(q.TopicNames, func(name string, out *kmsg.DeleteTopicsResponseTopic) {
			out.Topic, out.ErrorCode = &name, code
		}), each(q.Topics, func(in kmsg.DeleteTopicsRequestTopic, out *kmsg.DeleteTopicsResponseTopic) {
			out.Topic, out.TopicID, out.ErrorCode = in.Topic, in.TopicID, code
		})...)
	}),
	handle: toController,
})

func authorizeDeleteTopics(g *guard, request *kmsg.DeleteTopicsRequest) messages.Code {
	if g.AllowsCluster(opDelete) {
		return 0
	}
	byName := func(name string) messages.Code {
		if code := g.needTopic(opDescribe, name); code != 0 {
			return code
		}
		if g.view.Topic(name) == nil && !g.Allows(opDelete, kmsg.ACLResourceTypeTopic, name) {
			return kerr.UnknownTopicOrPartition.Code
		}
		return g.needTopic(opDelete, name)
	}
	results := func(r *kmsg.DeleteTopicsResponse) *[]kmsg.DeleteTopicsResponseTopic { return &r.Topics }
	refuseItems(g, &request.TopicNames, results, byName)
	refuseItems(g, &request.Topics, results, func(t kmsg.DeleteTopicsRequestTopic) messages.Code {
		switch id := messages.UUID(t.TopicID); {
		case id.IsZero() == (t.Topic == nil):
			return kerr.InvalidRequest.Code
		case id.IsZero():
			return byName(*t.Topic)
		default:
			return g.needTopicID(opDelete, id)
		}
	})
	amend(g.x, func(r *kmsg.DeleteTopicsResponse) {
		for i := range r.Topics {
			t := &r.Topics[i]
			if topic := g.view.TopicByID(t.TopicID); t.ErrorCode == kerr.TopicAuthorizationFailed.Code && topic != nil && g.mayDescribe(topic.Name) {
				t.Topic = &topic.Name
			}
		}
	})
	return 0
}

var _ = register(API{
	Key: kmsg.CreatePartitions, Max: 3, MaxFrame: largeFrame,
	layout: layout{structs(str, i32, structs(array(i32))), i32, i8},
	access: check(func(g *guard, request *kmsg.CreatePartitionsRequest) messages.Code {
		refuseItems(g, &request.Topics, func(r *kmsg.CreatePartitionsResponse) *[]kmsg.CreatePartitionsResponseTopic { return &r.Topics },
			func(t kmsg.CreatePartitionsRequestTopic) messages.Code { return g.needTopic(opAlter, t.Topic) })
		return 0
	}),
	refuse: refusal(func(q *kmsg.CreatePartitionsRequest, r *kmsg.CreatePartitionsResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.CreatePartitionsRequestTopic, out *kmsg.CreatePartitionsResponseTopic) {
			out.Topic, out.ErrorCode = in.Topic, code
		})
	}),
	handle: toController,
})
