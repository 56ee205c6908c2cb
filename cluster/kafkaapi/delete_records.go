package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/wire"
)

func (x *exchange) deleteRecords(request *kmsg.DeleteRecordsRequest, carrier *stage.Carrier) {
	view, response := x.view(), wire.ErrorResponse(request, 0).(*kmsg.DeleteRecordsResponse)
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
