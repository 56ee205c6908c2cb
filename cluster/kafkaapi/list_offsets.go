package kafkaapi

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
)

var _ = register(API{
	Key: kmsg.ListOffsets, Min: 1, Max: 11, MaxFrame: largeFrame,
	layout: layout{i32, i8.since(2), structs(str, structs(i32, i32.since(4), i64)), i32.since(10)},
	access: perItem(func(g *guard, request *kmsg.ListOffsetsRequest) {
		refuseItems(g, &request.Topics, func(r *kmsg.ListOffsetsResponse) *[]kmsg.ListOffsetsResponseTopic { return &r.Topics },
			func(t kmsg.ListOffsetsRequestTopic) messages.Code { return g.needTopic(opDescribe, t.Topic) })
	}),
	refuse: refusal(func(q *kmsg.ListOffsetsRequest, r *kmsg.ListOffsetsResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.ListOffsetsRequestTopic, out *kmsg.ListOffsetsResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(in kmsg.ListOffsetsRequestTopicPartition, out *kmsg.ListOffsetsResponseTopicPartition) {
				out.Partition, out.ErrorCode = in.Partition, code
			})
		})
	}),
	handle: sender((*exchange).listOffsets),
})

// These special timestamps ask about tiered storage, where there is never anything.
const (
	latestTieredOffset          = -5
	earliestPendingUploadOffset = -6
)

// specialSince gives the first version of ListOffsets that has each special timestamp.
var specialSince = map[int64]int16{
	messages.LatestOffset:        0,
	messages.EarliestOffset:      0,
	messages.MaxTimestampOffset:  7,
	messages.EarliestLocalOffset: 8,
	latestTieredOffset:           9,
	earliestPendingUploadOffset:  11,
}

// debuggingReplica, as the replica ID, asks where this broker's copy ends, whether it leads or not.
const debuggingReplica = -2

const listOffsetsNotAvailable = 5 // the first version whose clients know OFFSET_NOT_AVAILABLE

func (x *exchange) listOffsets(request *kmsg.ListOffsetsRequest, carrier *stage.Carrier) {
	type key struct {
		topic string
		index int32
	}
	named := make(map[key]int)
	for i := range request.Topics {
		// A partition that is named twice is refused, once.
		topic := &request.Topics[i]
		topic.Partitions = slices.DeleteFunc(topic.Partitions, func(partition kmsg.ListOffsetsRequestTopicPartition) bool {
			named[key{topic.Topic, partition.Partition}]++
			return named[key{topic.Topic, partition.Partition}] > 1
		})
	}

	view, response := x.view(), Refusal(request, 0).(*kmsg.ListOffsetsResponse)
	all := x.gather(func() { x.respond(response) })
	for i, topic := range request.Topics {
		for j, asked := range topic.Partitions {
			out := &response.Topics[i].Partitions[j]
			mailbox, code := x.conn.gateway.replica(view.Topic(topic.Topic), asked.Partition)
			if since, known := specialSince[asked.Timestamp]; named[key{topic.Topic, asked.Partition}] > 1 {
				code = kerr.InvalidRequest.Code
			} else if asked.Timestamp < 0 && (!known || request.Version < since) {
				code = kerr.UnsupportedVersion.Code
			}
			out.ErrorCode = code
			if code != 0 {
				continue
			}
			if request.ReplicaID == debuggingReplica && asked.Timestamp == messages.LatestOffset {
				carrier.Send(mailbox, &messages.Inspect{Reply: part(all, func(state messages.ReplicaState) {
					out.ErrorCode = state.Code
					if state.Code == 0 {
						out.Offset = state.LogEndOffset
					}
				})})
				continue
			}
			find := &messages.FindOffset{Timestamp: asked.Timestamp, Isolation: isolation(request.IsolationLevel), LeaderEpoch: max(asked.CurrentLeaderEpoch, messages.AnyEpoch)}
			tiered := asked.Timestamp <= latestTieredOffset
			if tiered {
				find.Timestamp = messages.EarliestOffset // only to learn whether the replica leads
			}
			find.Reply = part(all, func(found messages.FoundOffset) {
				out.ErrorCode = found.Code
				if found.Code == kerr.OffsetNotAvailable.Code && request.Version < listOffsetsNotAvailable {
					out.ErrorCode = kerr.LeaderNotAvailable.Code
				}
				if !tiered {
					out.Offset, out.Timestamp, out.LeaderEpoch = found.Offset, found.Timestamp, found.LeaderEpoch
				}
			})
			carrier.Send(mailbox, find)
		}
	}
	all.done()
}

var _ = register(API{
	Key: kmsg.OffsetForLeaderEpoch, Max: 4, MaxFrame: largeFrame,
	layout: layout{i32.since(3), structs(str, structs(i32, i32.since(2), i32))},
	access: perItem(func(g *guard, request *kmsg.OffsetForLeaderEpochRequest) {
		if !g.AllowsCluster(opClusterAction) {
			refuseItems(g, &request.Topics, func(r *kmsg.OffsetForLeaderEpochResponse) *[]kmsg.OffsetForLeaderEpochResponseTopic { return &r.Topics },
				func(t kmsg.OffsetForLeaderEpochRequestTopic) messages.Code { return g.needTopic(opDescribe, t.Topic) })
		}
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
