package admin

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/balance"
	"github.com/troupe-mq/troupe/messages/diagnostics"
)

func (d handler) alterReassignments(request *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	response := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	mayResize := request.Version == 0 || request.AllowReplicationFactorChange
	response.AllowReplicationFactorChange = mayResize
	for _, asked := range request.Topics {
		topic := kmsg.NewAlterPartitionAssignmentsResponseTopic()
		topic.Topic = asked.Topic
		for _, p := range asked.Partitions {
			id, refused := d.findPartition(asked.Topic, p.Partition)
			switch {
			case refused != nil:
			case p.Replicas == nil:
				refused = d.CancelReassignment(id)
			default:
				refused = d.Reassign(id, p.Replicas, mayResize, diagnostics.Asked(&request.UnknownTags))
			}
			result := kmsg.NewAlterPartitionAssignmentsResponseTopicPartition()
			result.Partition = p.Partition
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
		topic := kmsg.NewListPartitionReassignmentsResponseTopic()
		topic.Topic = asked.Topic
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
