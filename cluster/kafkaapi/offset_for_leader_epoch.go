package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
)

var _ = register(API{
	Key: kmsg.OffsetForLeaderEpoch, Max: 4, MaxFrame: largeFrame,
	layout: layout{i32.since(3), structs(str, structs(i32, i32.since(2), i32))},
	access: check(func(g *guard, request *kmsg.OffsetForLeaderEpochRequest) messages.Code {
		if !g.AllowsCluster(opClusterAction) {
			refuseItems(g, &request.Topics, func(r *kmsg.OffsetForLeaderEpochResponse) *[]kmsg.OffsetForLeaderEpochResponseTopic { return &r.Topics },
				func(t kmsg.OffsetForLeaderEpochRequestTopic) messages.Code { return g.needTopic(opDescribe, t.Topic) })
		}
		return 0
	}),
	refuse: refusal(func(q *kmsg.OffsetForLeaderEpochRequest, r *kmsg.OffsetForLeaderEpochResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.OffsetForLeaderEpochRequestTopic, out *kmsg.OffsetForLeaderEpochResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(in kmsg.OffsetForLeaderEpochRequestTopicPartition, out *kmsg.OffsetForLeaderEpochResponseTopicPartition) {
				out.Partition, out.ErrorCode = in.Partition, code
			})
		})
	}),
	handle: sender((*exchange).offsetForLeaderEpoch),
})

func (x *exchange) offsetForLeaderEpoch(request *kmsg.OffsetForLeaderEpochRequest, carrier *stage.Carrier) {
	view, response := x.view(), Refusal(request, 0).(*kmsg.OffsetForLeaderEpochResponse)
	all := x.gather(func() { x.respond(response) })
	for i, topic := range request.Topics {
		for j, asked := range topic.Partitions {
			out := &response.Topics[i].Partitions[j]
			mailbox, code := x.conn.gateway.replica(view.Topic(topic.Topic), asked.Partition)
			out.ErrorCode = code
			if code != 0 {
				continue
			}
			carrier.Send(mailbox, &messages.FindEpochEnd{
				Epoch: asked.LeaderEpoch, LeaderEpoch: max(asked.CurrentLeaderEpoch, messages.AnyEpoch),
				Reply: part(all, func(found messages.FoundEpochEnd) {
					out.ErrorCode, out.LeaderEpoch, out.EndOffset = found.Code, found.Epoch, found.EndOffset
				}),
			})
		}
	}
	all.done()
}
