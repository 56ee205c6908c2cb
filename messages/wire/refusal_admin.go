package wire

import "github.com/twmb/franz-go/pkg/kmsg"

func refuseAdmin(request kmsg.Request, response kmsg.Response, code int16) bool {
	switch r := response.(type) {
	case *kmsg.CreateTopicsResponse:
		r.Topics = each(request.(*kmsg.CreateTopicsRequest).Topics, func(in kmsg.CreateTopicsRequestTopic, out *kmsg.CreateTopicsResponseTopic) {
			out.Topic, out.ErrorCode = in.Topic, code
		})
	case *kmsg.DeleteTopicsResponse:
		q := request.(*kmsg.DeleteTopicsRequest)
		r.Topics = append(each(q.TopicNames, func(name string, out *kmsg.DeleteTopicsResponseTopic) {
			out.Topic, out.ErrorCode = &name, code
		}), each(q.Topics, func(in kmsg.DeleteTopicsRequestTopic, out *kmsg.DeleteTopicsResponseTopic) {
			out.Topic, out.TopicID, out.ErrorCode = in.Topic, in.TopicID, code
		})...)
	case *kmsg.CreatePartitionsResponse:
		r.Topics = each(request.(*kmsg.CreatePartitionsRequest).Topics, func(in kmsg.CreatePartitionsRequestTopic, out *kmsg.CreatePartitionsResponseTopic) {
			out.Topic, out.ErrorCode = in.Topic, code
		})
	case *kmsg.DescribeTopicPartitionsResponse:
		r.Topics = each(request.(*kmsg.DescribeTopicPartitionsRequest).Topics, func(in kmsg.DescribeTopicPartitionsRequestTopic, out *kmsg.DescribeTopicPartitionsResponseTopic) {
			out.Topic, out.ErrorCode = &in.Topic, code
		})
	case *kmsg.DescribeConfigsResponse:
		r.Resources = each(request.(*kmsg.DescribeConfigsRequest).Resources, func(in kmsg.DescribeConfigsRequestResource, out *kmsg.DescribeConfigsResponseResource) {
			out.ResourceType, out.ResourceName, out.ErrorCode = in.ResourceType, in.ResourceName, code
		})
	case *kmsg.AlterConfigsResponse:
		r.Resources = each(request.(*kmsg.AlterConfigsRequest).Resources, func(in kmsg.AlterConfigsRequestResource, out *kmsg.AlterConfigsResponseResource) {
			out.ResourceType, out.ResourceName, out.ErrorCode = in.ResourceType, in.ResourceName, code
		})
	case *kmsg.IncrementalAlterConfigsResponse:
		r.Resources = each(request.(*kmsg.IncrementalAlterConfigsRequest).Resources, func(in kmsg.IncrementalAlterConfigsRequestResource, out *kmsg.IncrementalAlterConfigsResponseResource) {
			out.ResourceType, out.ResourceName, out.ErrorCode = in.ResourceType, in.ResourceName, code
		})
	case *kmsg.ElectLeadersResponse:
		r.ErrorCode = code
		r.Topics = each(request.(*kmsg.ElectLeadersRequest).Topics, func(in kmsg.ElectLeadersRequestTopic, out *kmsg.ElectLeadersResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(index int32, out *kmsg.ElectLeadersResponseTopicPartition) {
				out.Partition, out.ErrorCode = index, code
			})
		})
	case *kmsg.AlterPartitionAssignmentsResponse:
		r.ErrorCode = code
		r.Topics = each(request.(*kmsg.AlterPartitionAssignmentsRequest).Topics, func(in kmsg.AlterPartitionAssignmentsRequestTopic, out *kmsg.AlterPartitionAssignmentsResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(in kmsg.AlterPartitionAssignmentsRequestTopicPartition, out *kmsg.AlterPartitionAssignmentsResponseTopicPartition) {
				out.Partition, out.ErrorCode = in.Partition, code
			})
		})
	case *kmsg.ListPartitionReassignmentsResponse:
		r.ErrorCode = code
	case *kmsg.UnregisterBrokerResponse:
		r.ErrorCode = code
	case *kmsg.DescribeLogDirsResponse:
		r.ErrorCode = code
	case *kmsg.DescribeClusterResponse:
		r.ErrorCode = code
	case *kmsg.ListConfigResourcesResponse:
		r.ErrorCode = code
	default:
		return false
	}
	return true
}
