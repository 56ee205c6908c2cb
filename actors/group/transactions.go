package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// txnOffsetCommit stores offsets that count once the producer's transaction
// commits. The sender has had the transaction admitted to this partition, and the
// replica checks that this still stands.
func (c *coordinator) txnOffsetCommit(call *coordination.Call, request *kmsg.TxnOffsetCommitRequest) {
	response := call.Refusal(request, 0).(*kmsg.TxnOffsetCommitResponse)
	cm := &commit{
		memberID: request.MemberID, instanceID: request.InstanceID, epoch: request.Generation,
		producer: &journal.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch},
		modern:   request.Version >= 6, expiresAt: -1, call: call, response: response,
	}
	for i, t := range request.Topics {
		for j, p := range t.Partitions {
			item := commitItem{index: p.Partition, offset: p.Offset, leaderEpoch: p.LeaderEpoch, metadata: text(p.Metadata), code: &response.Topics[i].Partitions[j].ErrorCode}
			cm.add(c.view, request.Version >= 6, t.Topic, t.TopicID, item)
		}
	}
	response.Topics = slices.DeleteFunc(response.Topics, func(t kmsg.TxnOffsetCommitResponseTopic) bool { return len(t.Partitions) == 0 })
	switch {
	case !validID(request.Group):
		cm.refuse(kerr.InvalidGroupID.Code)
	case request.ProducerID < 0 || request.ProducerEpoch < 0:
		cm.refuse(kerr.InvalidProducerIDMapping.Code)
	default:
		c.commit(request.Group, cm)
	}
}

// writeMarker ends a transaction in this coordinator's partition, and answers when the marker has
// committed. The request comes from the broker's transaction router, which sends one marker at a time.
func (c *coordinator) writeMarker(call *coordination.Call, marker kmsg.WriteTxnMarkersRequestMarker) {
	if marker.ProducerID < 0 || marker.ProducerEpoch < 0 {
		call.Answer(kerr.InvalidRequest.Code)
		return
	}
	c.start(&journal.Write{
		Producer:       &journal.Producer{ID: marker.ProducerID, Epoch: marker.ProducerEpoch},
		Marker:         &journal.Marker{Commit: marker.Committed, CoordinatorEpoch: marker.CoordinatorEpoch},
		DecisionOffset: call.DecisionOffset,
	}, &write{refuse: call.Answer, then: func() { call.Answer(0) }})
}
