package kafkaapi

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

var _ = register(API{
	Key: kmsg.OffsetCommit, Max: 10, MaxFrame: largeFrame,
	layout: layout{
		str, i32.since(1), str.since(1), str.since(7), i64.since(2).until(4),
		structs(str.until(9), uuid.since(10), structs(i32, i64, i64.since(1).until(1), i32.since(6), str)),
	},
	access: check(func(g *guard, request *kmsg.OffsetCommitRequest) messages.Code {
		if code := g.needGroup(opRead, request.Group); code != 0 {
			return code
		}
		refuseItems(g, &request.Topics, func(r *kmsg.OffsetCommitResponse) *[]kmsg.OffsetCommitResponseTopic { return &r.Topics },
			func(t kmsg.OffsetCommitRequestTopic) messages.Code {
				return g.needTopicOrID(opRead, request.Version >= offsetCommitByID, t.Topic, t.TopicID)
			})
		return 0
	}),
	refuse: refusal(func(q *kmsg.OffsetCommitRequest, r *kmsg.OffsetCommitResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.OffsetCommitRequestTopic, out *kmsg.OffsetCommitResponseTopic) {
			out.Topic, out.TopicID = in.Topic, in.TopicID
			out.Partitions = each(in.Partitions, func(in kmsg.OffsetCommitRequestTopicPartition, out *kmsg.OffsetCommitResponseTopicPartition) {
				out.Partition, out.ErrorCode = in.Partition, code
			})
		})
	}),
	handle: toCoordinator(coordination.Groups, func(q *kmsg.OffsetCommitRequest) string { return q.Group }),
})

const offsetCommitByID = 10 // the first version that names topics by ID

var _ = register(API{
	Key: kmsg.OffsetDelete, Max: 0, MaxFrame: largeFrame,
	layout: layout{str, structs(str, structs(i32))},
	access: check(authorizeOffsetDelete),
	refuse: codeAt(func(r *kmsg.OffsetDeleteResponse) *int16 { return &r.ErrorCode }),
	handle: toCoordinator(coordination.Groups, func(q *kmsg.OffsetDeleteRequest) string { return q.Group }),
})

func authorizeOffsetDelete(g *guard, request *kmsg.OffsetDeleteRequest) messages.Code {
	if code := g.needGroup(opDelete, request.Group); code != 0 {
		return code
	}
	var refusals []kmsg.OffsetDeleteResponseTopic
	request.Topics = slices.DeleteFunc(request.Topics, func(t kmsg.OffsetDeleteRequestTopic) bool {
		code := g.needTopic(opRead, t.Topic)
		if code != 0 {
			refusal := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				refusal.Partitions = append(refusal.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
			}
			refusals = append(refusals, refusal)
		}
		return code != 0
	})
	amend(g.x, func(r *kmsg.OffsetDeleteResponse) {
		if r.ErrorCode == 0 {
			r.Topics = append(r.Topics, refusals...)
		}
	})
	return 0
}
