package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
)

const findCoordinatorBatches = 4 // the first version that takes many keys

// coordinatorIndex gives the partition of an internal topic that holds a key's state.
func coordinatorIndex(topic *metadata.Topic, key string) int32 {
	return coordination.PartitionFor(key, len(topic.Partitions))
}

func (x *exchange) findCoordinator(request *kmsg.FindCoordinatorRequest) {
	kind := coordination.KindForKeyType(request.CoordinatorType)
	var missing []string
	if kind != nil && x.view().Topic(kind.Topic) == nil {
		missing = []string{kind.Topic}
	}
	x.createTopics(missing, func(map[string]messages.Code) {
		view := x.view()
		find := func(key string) kmsg.FindCoordinatorResponseCoordinator {
			found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: messages.NoNode, Port: -1, ErrorCode: kerr.CoordinatorNotAvailable.Code}
			if kind == nil {
				found.ErrorCode, found.ErrorMessage = kerr.InvalidRequest.Code, new("This broker has no coordinators of that type.")
			} else if _, leader, ok := kind.Locate(view, key); ok {
				if node, ok := x.conn.liveAddress(view, leader); ok {
					found.ErrorCode, found.NodeID, found.Host, found.Port = 0, node.ID, node.Host, node.Port
				}
			}
			return found
		}
		response := request.ResponseKind().(*kmsg.FindCoordinatorResponse)
		if request.Version < findCoordinatorBatches {
			found := find(request.CoordinatorKey)
			response.ErrorCode, response.ErrorMessage = found.ErrorCode, found.ErrorMessage
			response.NodeID, response.Host, response.Port = found.NodeID, found.Host, found.Port
		}
		for _, key := range request.CoordinatorKeys {
			response.Coordinators = append(response.Coordinators, find(key))
		}
		x.respond(response)
	})
}
