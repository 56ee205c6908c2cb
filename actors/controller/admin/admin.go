// Package admin answers Kafka's admin requests for the controller. It validates a request,
// makes the decisions on a [policy.Draft], and builds the response, which the caller must
// hold back until the draft has committed.
//
// This package is the broker's own and may change in any release.
package admin

import (
	"iter"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// handler answers requests by making decisions on a draft.
type handler struct{ *policy.Draft }

// Handle carries out an admin request, and returns nil for a request that is not the
// controller's. Each topic, partition or resource in a request succeeds or fails as a
// whole. The draft keeps no reference to the request.
func Handle(draft *policy.Draft, request kmsg.Request) kmsg.Response {
	handle := handlers[kmsg.Key(request.Key())]
	if handle == nil {
		return nil
	}
	response := handle(handler{draft}, request)
	response.SetVersion(request.GetVersion())
	return response
}

var handlers = map[kmsg.Key]func(handler, kmsg.Request) kmsg.Response{
	kmsg.CreateTopics:               typed(handler.createTopics),
	kmsg.DeleteTopics:               typed(handler.deleteTopics),
	kmsg.CreatePartitions:           typed(handler.createPartitions),
	kmsg.AlterConfigs:               typed(handler.alterConfigs),
	kmsg.IncrementalAlterConfigs:    typed(handler.incrementalAlterConfigs),
	kmsg.ElectLeaders:               typed(handler.electLeaders),
	kmsg.AlterPartitionAssignments:  typed(handler.alterReassignments),
	kmsg.ListPartitionReassignments: typed(handler.listReassignments),
	kmsg.UnregisterBroker:           typed(handler.unregisterBroker),
	kmsg.AlterUserSCRAMCredentials:  typed(handler.alterUsers),
	kmsg.CreateACLs:                 typed(handler.createACLs),
	kmsg.DeleteACLs:                 typed(handler.deleteACLs),
	kmsg.AlterClientQuotas:          typed(handler.alterQuotas),
}

func typed[R kmsg.Request](handle func(handler, R) kmsg.Response) func(handler, kmsg.Request) kmsg.Response {
	return func(d handler, request kmsg.Request) kmsg.Response { return handle(d, request.(R)) }
}

// firstOfEach yields each key's first item, and whether a later item repeats the key.
func firstOfEach[T any, K comparable](items []T, key func(T) K) iter.Seq2[T, bool] {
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

func repeatedTopic() *policy.Refusal {
	return policy.Refuse(kerr.InvalidRequest, "The request names the topic more than once.")
}

func unknownTopic(name string) *policy.Refusal {
	return policy.Refuse(kerr.UnknownTopicOrPartition, "Topic '%s' does not exist.", name)
}

func (d handler) findPartition(topic string, index int32) (messages.PartitionID, *policy.Refusal) {
	t := d.Topic(topic)
	switch {
	case t == nil:
		return messages.PartitionID{}, unknownTopic(topic)
	case t.Partition(index) == nil:
		return messages.PartitionID{}, policy.Refuse(kerr.UnknownTopicOrPartition, "Topic '%s' has no partition %d.", topic, index)
	}
	return messages.PartitionID{Topic: t.ID, Index: index}, nil
}

func indexes(t *metadata.Topic) []int32 {
	all := make([]int32, len(t.Partitions))
	for i := range all {
		all[i] = int32(i)
	}
	return all
}
