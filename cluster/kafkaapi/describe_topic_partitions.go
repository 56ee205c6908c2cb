package kafkaapi

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
)

var _ = register(API{
	Key: kmsg.DescribeTopicPartitions, Max: 0, MaxFrame: largeFrame,
	layout: layout{structs(str), i32, optional(str, i32)},
	access: inHandler,
	refuse: refusal(func(q *kmsg.DescribeTopicPartitionsRequest, r *kmsg.DescribeTopicPartitionsResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.DescribeTopicPartitionsRequestTopic, out *kmsg.DescribeTopicPartitionsResponseTopic) {
			out.Topic, out.ErrorCode = &in.Topic, code
		})
	}),
	handle: handler((*exchange).describeTopicPartitions),
})

// describeTopicPartitions is Metadata in pages, in order of name and index.
func (x *exchange) describeTopicPartitions(request *kmsg.DescribeTopicPartitionsRequest) {
	view := x.view()
	caller := x.conn.caller(view)
	var names []string
	for _, topic := range request.Topics {
		names = append(names, topic.Topic)
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	var cursor kmsg.DescribeTopicPartitionsRequestCursor
	if request.Cursor != nil {
		cursor = *request.Cursor
		if cursor.Partition < 0 || len(names) > 0 && !slices.Contains(names, cursor.Topic) {
			x.refuse(request, kerr.InvalidRequest.Code)
			return
		}
	}
	if len(names) == 0 {
		for topic := range view.Topics.All() {
			if caller.mayDescribe(topic.Name) {
				names = append(names, topic.Name)
			}
		}
	}

	response := request.ResponseKind().(*kmsg.DescribeTopicPartitionsResponse)
	room := int(max(min(request.ResponsePartitionLimit, view.Settings.MaxRequestPartitions), 1))
	first, _ := slices.BinarySearch(names, cursor.Topic)
	for _, name := range names[first:] {
		if room == 0 {
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		out := kmsg.NewDescribeTopicPartitionsResponseTopic()
		out.Topic, out.ErrorCode = &name, caller.needTopic(opDescribe, name)
		if out.ErrorCode != 0 {
			response.Topics = append(response.Topics, out)
			continue
		}
		out.IsInternal, out.AuthorizedOperations = coordination.IsInternalTopic(name), caller.Operations(kmsg.ACLResourceTypeTopic, name)
		topic := view.Topic(name)
		if topic == nil {
			out.ErrorCode = absentTopicCode(name)
			response.Topics = append(response.Topics, out)
			continue
		}
		index := 0
		if name == cursor.Topic {
			index = int(cursor.Partition)
		}
		for out.TopicID = topic.ID; index < len(topic.Partitions) && room > 0; index, room = index+1, room-1 {
			out.Partitions = append(out.Partitions, x.conn.describeInFull(view, int32(index), topic.Partitions[index]))
		}
		response.Topics = append(response.Topics, out)
		if index < len(topic.Partitions) {
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: int32(index)}
			break
		}
	}
	x.respond(response)
}

func (c *connection) describeInFull(view *metadata.View, index int32, p *metadata.Partition) kmsg.DescribeTopicPartitionsResponseTopicPartition {
	out := kmsg.DescribeTopicPartitionsResponseTopicPartition{
		Partition: index, LeaderID: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR,
		// Null would say that the broker keeps no such lists.
		EligibleLeaderReplicas: append([]int32{}, p.Eligible...), LastKnownELR: append([]int32{}, p.LastKnown...),
		OfflineReplicas: c.offlineReplicas(view, p),
	}
	if _, reachable := c.liveAddress(view, p.Leader); !reachable {
		out.LeaderID = messages.NoNode
	}
	return out
}
