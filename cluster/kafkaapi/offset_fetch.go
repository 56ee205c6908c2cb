package kafkaapi

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

var _ = register(API{
	Key: kmsg.OffsetFetch, Max: 10, MaxFrame: largeFrame,
	layout: layout{
		str.until(7), structs(str, array(i32)).until(7),
		structs(str, str.since(9), i32.since(9), structs(str.until(9), uuid.since(10), array(i32))).since(8), i8.since(7),
	},
	names: counting(func(q *kmsg.OffsetFetchRequest, c *nameCounter) {
		for _, topic := range q.Topics {
			c.addPartitions(subject{topic: topic.Topic}, topic.Partitions)
		}
		for _, group := range q.Groups {
			c.add(subject{owner: group.Group})
			for _, topic := range group.Topics {
				c.addPartitions(subject{owner: group.Group, topic: topic.Topic, id: topic.TopicID}, topic.Partitions)
			}
		}
	}),
	access: check(authorizeOffsetFetch),
	refuse: refusal(func(q *kmsg.OffsetFetchRequest, r *kmsg.OffsetFetchResponse, code messages.Code) {
		r.ErrorCode = code
		r.Groups = each(q.Groups, func(in kmsg.OffsetFetchRequestGroup, out *kmsg.OffsetFetchResponseGroup) {
			out.Group, out.ErrorCode = in.Group, code
		})
		if q.Version >= offsetFetchTopError {
			return
		}
		r.Topics = each(q.Topics, func(in kmsg.OffsetFetchRequestTopic, out *kmsg.OffsetFetchResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(index int32, out *kmsg.OffsetFetchResponseTopicPartition) {
				*out = refusedOffset(index, code)
			})
		})
	}),
	handle: sender((*exchange).offsetFetch),
})

const (
	offsetFetchTopError = 2  // the first version with a code for the whole group
	offsetFetchBatches  = 8  // the first that takes many groups
	offsetFetchByID     = 10 // the first that names topics by ID
)

func (x *exchange) offsetFetch(request *kmsg.OffsetFetchRequest, carrier *stage.Carrier) {
	if request.Version < offsetFetchBatches {
		x.call(x.coordinator(x.view(), coordination.Groups, request.Group), request, carrier, x.respond)
		return
	}
	groups := func(q *kmsg.OffsetFetchRequest) *[]kmsg.OffsetFetchRequestGroup { return &q.Groups }
	scatter(coordination.Groups, groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group }, fetchedGroups)(x, request, carrier)
}

func fetchedGroups(r *kmsg.OffsetFetchResponse) *[]kmsg.OffsetFetchResponseGroup { return &r.Groups }

// authorizeOffsetFetch leaves hidden topics out of an answer about all of a group's
// offsets, and refuses those that are named.
func authorizeOffsetFetch(g *guard, request *kmsg.OffsetFetchRequest) messages.Code {
	if request.Version < offsetFetchBatches {
		return authorizeOneOffsetFetch(g, request)
	}
	refuseItems(g, &request.Groups, fetchedGroups, func(group kmsg.OffsetFetchRequestGroup) messages.Code { return g.needGroup(opDescribe, group.Group) })

	byID := request.Version >= offsetFetchByID
	refusals := make(map[string][]kmsg.OffsetFetchResponseGroupTopic)
	for i := range request.Groups {
		group := &request.Groups[i]
		// This leaves an empty list, not the null that asks for everything.
		group.Topics = slices.DeleteFunc(group.Topics, func(t kmsg.OffsetFetchRequestGroupTopic) bool {
			code := g.needTopicOrID(opDescribe, byID, t.Topic, t.TopicID)
			if code != 0 {
				refusal := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
				for _, index := range t.Partitions {
					refusal.Partitions = append(refusal.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(refusedOffset(index, code)))
				}
				refusals[group.Group] = append(refusals[group.Group], refusal)
			}
			return code != 0
		})
	}
	amend(g.x, func(r *kmsg.OffsetFetchResponse) {
		view := g.x.view()
		for i := range r.Groups {
			group := &r.Groups[i]
			keepVisible(&group.Topics, func(t kmsg.OffsetFetchResponseGroupTopic) bool {
				if byID {
					topic := view.TopicByID(t.TopicID)
					return topic != nil && g.mayDescribe(topic.Name)
				}
				return g.mayDescribe(t.Topic)
			})
			if group.ErrorCode == 0 {
				group.Topics = append(group.Topics, refusals[group.Group]...)
				delete(refusals, group.Group)
			}
		}
	})
	return 0
}

func authorizeOneOffsetFetch(g *guard, request *kmsg.OffsetFetchRequest) messages.Code {
	if code := g.needGroup(opDescribe, request.Group); code != 0 {
		return code
	}
	var refusals []kmsg.OffsetFetchResponseTopic
	request.Topics = slices.DeleteFunc(request.Topics, func(t kmsg.OffsetFetchRequestTopic) bool {
		code := g.needTopic(opDescribe, t.Topic)
		if code != 0 {
			refusal := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				refusal.Partitions = append(refusal.Partitions, refusedOffset(index, code))
			}
			refusals = append(refusals, refusal)
		}
		return code != 0
	})
	amend(g.x, func(r *kmsg.OffsetFetchResponse) {
		keepVisible(&r.Topics, func(t kmsg.OffsetFetchResponseTopic) bool { return g.mayDescribe(t.Topic) })
		if r.ErrorCode == 0 || request.Version < offsetFetchTopError {
			r.Topics = append(r.Topics, refusals...)
		}
	})
	return 0
}

func refusedOffset(index int32, code messages.Code) kmsg.OffsetFetchResponseTopicPartition {
	return kmsg.OffsetFetchResponseTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
}
