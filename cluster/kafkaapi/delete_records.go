package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

var _ = register(API{
	Key: kmsg.DeleteRecords, Max: 2, MaxFrame: largeFrame,
	layout: layout{structs(str, structs(i32, i64)), i32},
	access: perItem(func(g *guard, request *kmsg.DeleteRecordsRequest) {
		refuseItems(g, &request.Topics, func(r *kmsg.DeleteRecordsResponse) *[]kmsg.DeleteRecordsResponseTopic { return &r.Topics },
			func(t kmsg.DeleteRecordsRequestTopic) messages.Code { return g.needTopic(opDelete, t.Topic) })
	}),
	refuse: refusal(func(q *kmsg.DeleteRecordsRequest, r *kmsg.DeleteRecordsResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.DeleteRecordsRequestTopic, out *kmsg.DeleteRecordsResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(in kmsg.DeleteRecordsRequestTopicPartition, out *kmsg.DeleteRecordsResponseTopicPartition) {
				out.Partition, out.ErrorCode, out.LowWatermark = in.Partition, code, -1
			})
		})
	}),
	handle: sender((*exchange).deleteRecords),
})

func (x *exchange) deleteRecords(request *kmsg.DeleteRecordsRequest, carrier *stage.Carrier) {
	view, response := x.view(), Refusal(request, 0).(*kmsg.DeleteRecordsResponse)
	all := x.gather(func() { x.respond(response) })
	for i, named := range request.Topics {
		topic := view.Topic(named.Topic)
		for j, asked := range named.Partitions {
			out := &response.Topics[i].Partitions[j]
			mailbox, code := x.conn.gateway.replica(topic, asked.Partition)
			if code == 0 && coordination.IsInternalTopic(topic.Name) {
				code = kerr.InvalidTopicException.Code
			}
			out.ErrorCode = code
			if code != 0 {
				continue
			}
			carrier.Send(mailbox, &messages.DeleteRecords{
				Offset: asked.Offset, Timeout: timeout(request.TimeoutMillis),
				Reply: part(all, func(deleted messages.DeletedRecords) {
					out.ErrorCode, out.LowWatermark = deleted.Code, deleted.LowWatermark
				}),
			})
		}
	}
	all.done()
}
