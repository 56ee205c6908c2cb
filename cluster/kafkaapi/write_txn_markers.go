package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/txn"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
)

var _ = register(API{
	Key: kmsg.WriteTxnMarkers, Min: 1, Max: 2, MaxFrame: smallFrame,
	layout: layout{structs(i64, i16, i8, structs(str, array(i32)), i32, i8.since(2))},
	access: check(func(g *guard, _ *kmsg.WriteTxnMarkersRequest) messages.Code {
		if g.AllowsCluster(opClusterAction) {
			return 0
		}
		return g.needCluster(opAlter)
	}),
	refuse: refusal(func(q *kmsg.WriteTxnMarkersRequest, r *kmsg.WriteTxnMarkersResponse, code messages.Code) {
		r.Markers = each(q.Markers, func(in kmsg.WriteTxnMarkersRequestMarker, out *kmsg.WriteTxnMarkersResponseMarker) {
			out.ProducerID = in.ProducerID
			out.Topics = each(in.Topics, func(in kmsg.WriteTxnMarkersRequestMarkerTopic, out *kmsg.WriteTxnMarkersResponseMarkerTopic) {
				out.Topic = in.Topic
				out.Partitions = each(in.Partitions, func(index int32, out *kmsg.WriteTxnMarkersResponseMarkerTopicPartition) {
					out.Partition, out.ErrorCode = index, code
				})
			})
		})
	}),
	handle: handler((*exchange).writeTxnMarkers),
})

// writeTxnMarkers serves an operator who aborts a transaction in a partition.
// Coordinators use the peer link, and only they may commit.
func (x *exchange) writeTxnMarkers(request *kmsg.WriteTxnMarkersRequest) {
	g, view := x.conn.gateway, x.view()
	markers := &txn.Router{Broker: g.backend, View: g.backend.View, UnixMilli: g.runtime.UnixMilli}
	response := Refusal(request, kerr.InvalidRequest.Code).(*kmsg.WriteTxnMarkersResponse)
	all := x.gather(func() { x.respond(response) })
	for i, marker := range request.Markers {
		if marker.Committed || marker.ProducerID < 0 || marker.ProducerEpoch < 0 {
			continue
		}
		abort := &peer.WriteMarkers{
			ProducerID: marker.ProducerID, ProducerEpoch: marker.ProducerEpoch, Position: messages.CoordinatorPosition{CoordinatorEpoch: marker.CoordinatorEpoch},
		}
		var codes []*messages.Code
		for j, named := range marker.Topics {
			topic := view.Topic(named.Topic)
			for k, index := range named.Partitions {
				code := &response.Markers[i].Topics[j].Partitions[k].ErrorCode
				if p := topic.Partition(index); p == nil {
					*code = kerr.UnknownTopicOrPartition.Code
				} else {
					target := peer.MarkerTarget{Partition: messages.PartitionID{Topic: topic.ID, Index: index}, LeaderEpoch: p.LeaderEpoch}
					abort.Targets, codes = append(abort.Targets, target), append(codes, code)
				}
			}
		}
		markers.WriteMarkers(view.Self, abort, part(all, func(written []messages.Code) {
			for n, code := range written {
				*codes[n] = code
				if code == kerr.FencedLeaderEpoch.Code {
					*codes[n] = kerr.NotLeaderForPartition.Code
				}
			}
		}))
	}
	all.done()
}
