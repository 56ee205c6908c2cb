package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/txn"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/wire"
)

// writeTxnMarkers serves an operator who aborts a transaction in a partition.
// Coordinators use the peer link, and only they may commit.
func (x *exchange) writeTxnMarkers(request *kmsg.WriteTxnMarkersRequest) {
	g, view := x.conn.gateway, x.view()
	courier := &txn.Router{Broker: g.backend, View: g.backend.View, UnixMilli: g.runtime.UnixMilli}
	response := wire.ErrorResponse(request, kerr.InvalidRequest.Code).(*kmsg.WriteTxnMarkersResponse)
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
		courier.WriteMarkers(view.Self, abort, part(all, func(written []messages.Code) {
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
