package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// The kinds of coordinator.
const (
	groupKey       = 0
	transactionKey = 1
)

const findCoordinatorBatches = 4 // the first version that takes many keys

// coordinatorIndex gives the partition of an internal topic that holds a key's state.
func coordinatorIndex(topic *metadata.Topic, key string) int32 {
	return journal.PartitionFor(key, len(topic.Partitions))
}

func (x *exchange) findCoordinator(request *kmsg.FindCoordinatorRequest) {
	var topic, refusal string
	switch request.CoordinatorType {
	case groupKey:
		topic = messages.OffsetsTopic
	case transactionKey:
		topic = messages.TransactionsTopic
	default:
		refusal = "This broker has no coordinators of that type."
	}
	var missing []string
	if topic != "" && x.view().Topic(topic) == nil {
		missing = []string{topic}
	}
	x.createTopics(missing, func(map[string]messages.Code) {
		view := x.view()
		find := func(key string) kmsg.FindCoordinatorResponseCoordinator {
			found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: messages.NoNode, Port: -1, ErrorCode: kerr.CoordinatorNotAvailable.Code}
			if refusal != "" {
				found.ErrorCode, found.ErrorMessage = kerr.InvalidRequest.Code, &refusal
			} else if t := view.Topic(topic); t != nil {
				if node, ok := x.conn.liveAddress(view, t.Partitions[coordinatorIndex(t, key)].Leader); ok {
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
