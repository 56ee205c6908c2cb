package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

var _ = register(API{
	Key: kmsg.ElectLeaders, Max: 2, MaxFrame: largeFrame,
	layout: layout{i8.since(1), structs(str, array(i32)), i32},
	access: onCluster(opAlter),
	refuse: refusal(func(q *kmsg.ElectLeadersRequest, r *kmsg.ElectLeadersResponse, code messages.Code) {
		r.ErrorCode = code
		r.Topics = each(q.Topics, func(in kmsg.ElectLeadersRequestTopic, out *kmsg.ElectLeadersResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(index int32, out *kmsg.ElectLeadersResponseTopicPartition) {
				out.Partition, out.ErrorCode = index, code
			})
		})
	}),
	handle: toController,
})

var _ = register(API{
	Key: kmsg.AlterPartitionAssignments, Max: 1, MaxFrame: largeFrame,
	layout: layout{i32, i8.since(1), structs(str, structs(i32, array(i32)))},
	access: onCluster(opAlter),
	refuse: refusal(func(q *kmsg.AlterPartitionAssignmentsRequest, r *kmsg.AlterPartitionAssignmentsResponse, code messages.Code) {
		r.ErrorCode = code
		r.Topics = each(q.Topics, func(in kmsg.AlterPartitionAssignmentsRequestTopic, out *kmsg.AlterPartitionAssignmentsResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(in kmsg.AlterPartitionAssignmentsRequestTopicPartition, out *kmsg.AlterPartitionAssignmentsResponseTopicPartition) {
				out.Partition, out.ErrorCode = in.Partition, code
			})
		})
	}),
	handle: toController,
})

var _ = register(API{
	Key: kmsg.ListPartitionReassignments, Max: 0, MaxFrame: largeFrame,
	layout: layout{i32, structs(str, array(i32))},
	access: onCluster(opDescribe),
	refuse: codeAt(func(r *kmsg.ListPartitionReassignmentsResponse) *int16 { return &r.ErrorCode }),
	handle: toController,
})

var _ = register(API{
	Key: kmsg.UnregisterBroker, Max: 0, MaxFrame: smallFrame,
	layout: layout{i32},
	access: onCluster(opAlter),
	refuse: codeAt(func(r *kmsg.UnregisterBrokerResponse) *int16 { return &r.ErrorCode }),
	handle: toController,
})
