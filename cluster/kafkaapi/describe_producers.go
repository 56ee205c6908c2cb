package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
)

var _ = register(API{
	Key: kmsg.DescribeProducers, Max: 0, MaxFrame: smallFrame,
	layout: layout{structs(str, array(i32))},
	names: counting(func(q *kmsg.DescribeProducersRequest, c *nameCounter) {
		for _, topic := range q.Topics {
			c.addPartitions(subject{topic: topic.Topic}, topic.Partitions)
		}
	}),
	access: check(func(g *guard, request *kmsg.DescribeProducersRequest) messages.Code {
		refuseItems(g, &request.Topics, func(r *kmsg.DescribeProducersResponse) *[]kmsg.DescribeProducersResponseTopic { return &r.Topics },
			func(t kmsg.DescribeProducersRequestTopic) messages.Code {
				if !messages.LegalTopicName(t.Topic) {
					return kerr.InvalidTopicException.Code
				}
				return g.needTopic(opRead, t.Topic)
			})
		return 0
	}),
	refuse: refusal(func(q *kmsg.DescribeProducersRequest, r *kmsg.DescribeProducersResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.DescribeProducersRequestTopic, out *kmsg.DescribeProducersResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(index int32, out *kmsg.DescribeProducersResponseTopicPartition) {
				out.Partition, out.ErrorCode = index, code
			})
		})
	}),
	handle: sender((*exchange).describeProducers),
})

func (x *exchange) describeProducers(request *kmsg.DescribeProducersRequest, carrier *stage.Carrier) {
	view, response := x.view(), Refusal(request, 0).(*kmsg.DescribeProducersResponse)
	all := x.gather(func() { x.respond(response) })
	// A partition that is named again gets no second list, which would let a small
	// request ask for a huge answer.
	asked := map[messages.PartitionID]bool{}
	for i, named := range request.Topics {
		topic := view.Topic(named.Topic)
		for j, index := range named.Partitions {
			out := &response.Topics[i].Partitions[j]
			mailbox, code := x.conn.gateway.replica(topic, index)
			if topic == nil {
				code = absentTopicCode(named.Topic)
			} else if code == 0 && asked[messages.PartitionID{Topic: topic.ID, Index: index}] {
				code = kerr.InvalidRequest.Code
			}
			out.ErrorCode = code
			if code != 0 {
				continue
			}
			asked[messages.PartitionID{Topic: topic.ID, Index: index}] = true
			carrier.Send(mailbox, &messages.DescribeProducers{Reply: part(all, func(producers messages.Producers) {
				out.ErrorCode = producers.Code
				for _, p := range producers.States {
					out.ActiveProducers = append(out.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
						ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.LastTimestamp,
						CoordinatorEpoch: p.CoordinatorEpoch, CurrentTxnStartOffset: p.TransactionStart,
					})
				}
			})})
		}
	}
	all.done()
}
