package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// txnOffsetCommit stores offsets that count once the producer's transaction
// commits. The sender has had the transaction admitted to this partition, and the
// replica checks that this still stands.
func (c *coordinator) txnOffsetCommit(call *coordination.Call, request *kmsg.TxnOffsetCommitRequest) {
	cm := &commit{
		memberID: request.MemberID, instanceID: request.InstanceID, epoch: request.Generation,
		producer: &journal.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch},
		modern:   request.Version >= 6, expiresAt: -1,
		answer: func(code func(int) messages.Code) { call.Reply.Send(txnCommitResponse(request, code)) },
	}
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			item := commitItem{index: p.Partition, offset: p.Offset, leaderEpoch: p.LeaderEpoch, metadata: text(p.Metadata)}
			cm.add(c.view, request.Version >= 6, t.Topic, t.TopicID, item)
		}
	}
	switch {
	case !validID(request.Group):
		cm.refuse(kerr.InvalidGroupID.Code)
	case request.ProducerID < 0 || request.ProducerEpoch < 0:
		cm.refuse(kerr.InvalidProducerIDMapping.Code)
	default:
		c.commit(request.Group, cm)
	}
}

func txnCommitResponse(request *kmsg.TxnOffsetCommitRequest, code func(item int) messages.Code) kmsg.Response {
	response, item := respond[*kmsg.TxnOffsetCommitResponse](request), 0
	for _, t := range request.Topics {
		partitions := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			partitions[i].Partition, partitions[i].ErrorCode = p.Partition, code(item)
			item++
		}
		if len(partitions) > 0 {
			response.Topics = append(response.Topics, kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: partitions})
		}
	}
	return response
}

// writeMarkers writes each marker of the request to this coordinator's partition,
// and answers when all have committed or failed.
func (c *coordinator) writeMarkers(call *coordination.Call, request *kmsg.WriteTxnMarkersRequest) {
	codes, left := make([]messages.Code, len(request.Markers)), len(request.Markers)+1
	settle := func() {
		left--
		if left == 0 {
			call.Reply.Send(markersResponse(request, func(i int) messages.Code { return codes[i] }))
		}
	}
	for i, marker := range request.Markers {
		w := &write{refuse: func(code messages.Code) { codes[i] = code; settle() }}
		w.then = func() {
			if !w.late {
				settle()
			}
		}
		if marker.ProducerID < 0 || marker.ProducerEpoch < 0 {
			w.refuse(kerr.InvalidRequest.Code)
			continue
		}
		c.start(&journal.Write{
			Producer:       &journal.Producer{ID: marker.ProducerID, Epoch: marker.ProducerEpoch},
			Marker:         &journal.Marker{Commit: marker.Committed, CoordinatorEpoch: marker.CoordinatorEpoch},
			DecisionOffset: call.DecisionOffset,
		}, w)
	}
	settle()
}

func markersResponse(request *kmsg.WriteTxnMarkersRequest, code func(marker int) messages.Code) kmsg.Response {
	response := respond[*kmsg.WriteTxnMarkersResponse](request)
	for i, marker := range request.Markers {
		entry := kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID}
		for _, t := range marker.Topics {
			topic := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: code(i)})
			}
			entry.Topics = append(entry.Topics, topic)
		}
		response.Markers = append(response.Markers, entry)
	}
	return response
}
