package admin

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/diagnostics"
)

// The election types of ElectLeaders.
const (
	preferredElection = 0
	uncleanElection   = 1
)

func (d handler) electLeaders(request *kmsg.ElectLeadersRequest) kmsg.Response {
	response := kmsg.NewPtrElectLeadersResponse()
	elect := d.ElectPreferred
	switch request.ElectionType {
	case preferredElection:
	case uncleanElection:
		elect = d.ForceElection
	case diagnostics.AcceptLossElection:
		elect = d.AcceptLoss
	default:
		response.ErrorCode = kerr.InvalidRequest.Code
		return response
	}
	topics, everything := request.Topics, request.Topics == nil
	if everything {
		for t := range d.Topics.All() {
			topics = append(topics, kmsg.ElectLeadersRequestTopic{Topic: t.Name, Partitions: indexes(t)})
		}
	}
	for _, asked := range topics {
		topic := kmsg.NewElectLeadersResponseTopic()
		topic.Topic = asked.Topic
		for _, index := range asked.Partitions {
			id, refused := d.findPartition(asked.Topic, index)
			if refused == nil {
				refused = elect(id)
			}
			result := kmsg.NewElectLeadersResponseTopicPartition()
			result.Partition = index
			result.ErrorCode, result.ErrorMessage = refused.Fields()
			if !everything || result.ErrorCode != kerr.ElectionNotNeeded.Code {
				topic.Partitions = append(topic.Partitions, result)
			}
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}
