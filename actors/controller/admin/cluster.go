package admin

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/balance"
	"github.com/troupe-mq/troupe/messages/diagnostics"
)

func (d handler) unregisterBroker(request *kmsg.UnregisterBrokerRequest) kmsg.Response {
	response := kmsg.NewPtrUnregisterBrokerResponse()
	node := request.BrokerID
	switch b := d.Broker(node); {
	case b == nil:
		response.ErrorCode, response.ErrorMessage = policy.Refuse(kerr.BrokerIDNotRegistered, "Broker %d is not registered.", node).Fields()
	case !b.Fenced:
		response.ErrorCode, response.ErrorMessage = policy.Refuse(kerr.InvalidRequest, "Broker %d is running: stop it first.", node).Fields()
	default:
		d.Unregister(node)
	}
	return response
}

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
		topic := kmsg.ElectLeadersResponseTopic{Topic: asked.Topic}
		for _, index := range asked.Partitions {
			id, refused := d.findPartition(asked.Topic, index)
			if refused == nil {
				refused = elect(id)
			}
			result := kmsg.ElectLeadersResponseTopicPartition{Partition: index}
			result.ErrorCode, result.ErrorMessage = refused.Fields()
			if !everything || result.ErrorCode != kerr.ElectionNotNeeded.Code {
				topic.Partitions = append(topic.Partitions, result)
			}
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}

func (d handler) alterReassignments(request *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	response := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	mayResize := request.Version == 0 || request.AllowReplicationFactorChange
	response.AllowReplicationFactorChange = mayResize
	for _, asked := range request.Topics {
		topic := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: asked.Topic}
		for _, p := range asked.Partitions {
			id, refused := d.findPartition(asked.Topic, p.Partition)
			switch {
			case refused != nil:
			case p.Replicas == nil:
				refused = d.CancelReassignment(id)
			default:
				refused = d.Reassign(id, p.Replicas, mayResize, diagnostics.Asked(&request.UnknownTags))
			}
			result := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition}
			result.ErrorCode, result.ErrorMessage = refused.Fields()
			topic.Partitions = append(topic.Partitions, result)
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}

func (d handler) listReassignments(request *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	response := kmsg.NewPtrListPartitionReassignmentsResponse()
	if diagnostics.Asked(&request.UnknownTags) {
		// The command line gets what the balancer plans on, as it was last committed.
		config := d.Settings.WithDynamic(d.Base().Configs[messages.NoNode], nil).Balancer
		diagnostics.Put(&response.UnknownTags, balance.Of(d.Base(), config))
	}
	topics := request.Topics
	if topics == nil {
		for t := range d.Topics.All() {
			topics = append(topics, kmsg.ListPartitionReassignmentsRequestTopic{Topic: t.Name, Partitions: indexes(t)})
		}
	}
	for _, asked := range topics {
		topic := kmsg.ListPartitionReassignmentsResponseTopic{Topic: asked.Topic}
		t := d.Topic(asked.Topic)
		for _, index := range asked.Partitions {
			if p := t.Partition(index); p != nil && p.Reassigning() {
				result := kmsg.NewListPartitionReassignmentsResponseTopicPartition()
				result.Partition, result.Replicas = index, slices.Clone(p.Replicas)
				result.AddingReplicas, result.RemovingReplicas = slices.Clone(p.Adding), slices.Clone(p.Removing)
				topic.Partitions = append(topic.Partitions, result)
			}
		}
		if len(topic.Partitions) > 0 {
			response.Topics = append(response.Topics, topic)
		}
	}
	return response
}
