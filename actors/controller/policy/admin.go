package policy

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// Admin carries out one of Kafka's admin requests, and gives nil for a request
// that is not the controller's. Each topic, partition or resource in a request
// succeeds or fails whole. The draft keeps no reference to the request.
func (d *Draft) Admin(request kmsg.Request) kmsg.Response {
	var response kmsg.Response
	switch request := request.(type) {
	case *kmsg.CreateTopicsRequest:
		response = d.createTopics(request)
	case *kmsg.DeleteTopicsRequest:
		response = d.deleteTopics(request)
	case *kmsg.CreatePartitionsRequest:
		response = d.createPartitions(request)
	case *kmsg.AlterConfigsRequest:
		response = d.alterConfigs(request)
	case *kmsg.IncrementalAlterConfigsRequest:
		response = d.incrementalAlterConfigs(request)
	case *kmsg.ElectLeadersRequest:
		response = d.electLeaders(request)
	case *kmsg.AlterPartitionAssignmentsRequest:
		response = d.alterReassignments(request)
	case *kmsg.ListPartitionReassignmentsRequest:
		response = d.listReassignments(request)
	case *kmsg.UnregisterBrokerRequest:
		response = d.unregisterBroker(request)
	case *kmsg.AlterUserSCRAMCredentialsRequest:
		response = d.alterUsers(request)
	case *kmsg.CreateACLsRequest:
		response = d.createACLs(request)
	case *kmsg.DeleteACLsRequest:
		response = d.deleteACLs(request)
	case *kmsg.AlterClientQuotasRequest:
		response = d.alterQuotas(request)
	default:
		return nil
	}
	response.SetVersion(request.GetVersion())
	return response
}

// refusal is an error as a Kafka response states it. nil is success.
type refusal struct {
	code    messages.Code
	message string
}

// maxMessageBytes keeps a message that quotes a request within what the protocol's strings hold.
const maxMessageBytes = 1000

func refuse(kind *kerr.Error, format string, args ...any) *refusal {
	message := fmt.Sprintf(format, args...)
	return &refusal{kind.Code, message[:min(len(message), maxMessageBytes)]}
}

func (r *refusal) fields() (messages.Code, *string) {
	if r == nil {
		return 0, nil
	}
	return r.code, &r.message
}

// once yields each key's first item, and whether a later item repeats the key.
func once[T any, K comparable](items []T, key func(T) K) func(yield func(item T, repeated bool) bool) {
	return func(yield func(T, bool) bool) {
		counts := make(map[K]int, len(items))
		for _, item := range items {
			counts[key(item)]++
		}
		for _, item := range items {
			count := counts[key(item)]
			delete(counts, key(item))
			if count > 0 && !yield(item, count > 1) {
				return
			}
		}
	}
}

func unknownTopic(name string) *refusal {
	return refuse(kerr.UnknownTopicOrPartition, "Topic '%s' does not exist.", name)
}

func (d *Draft) findPartition(topic string, index int32) (messages.PartitionID, *refusal) {
	t := d.Topic(topic)
	switch {
	case t == nil:
		return messages.PartitionID{}, unknownTopic(topic)
	case t.Partition(index) == nil:
		return messages.PartitionID{}, refuse(kerr.UnknownTopicOrPartition, "Topic '%s' has no partition %d.", topic, index)
	}
	return messages.PartitionID{Topic: t.ID, Index: index}, nil
}

func indexes(t *metadata.Topic) []int32 {
	all := make([]int32, len(t.Partitions))
	for index := range partitions(t) {
		all[index] = index
	}
	return all
}
