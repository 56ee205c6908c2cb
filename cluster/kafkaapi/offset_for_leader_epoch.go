package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/wire"
)

func (x *exchange) offsetForLeaderEpoch(request *kmsg.OffsetForLeaderEpochRequest, carrier *stage.Carrier) {
	view, response := x.view(), wire.ErrorResponse(request, 0).(*kmsg.OffsetForLeaderEpochResponse)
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
