package wire

import "github.com/twmb/franz-go/pkg/kmsg"

func refuseGroup(request kmsg.Request, response kmsg.Response, code int16) bool {
	switch r := response.(type) {
	case *kmsg.FindCoordinatorResponse:
		r.ErrorCode, r.NodeID, r.Port = code, -1, -1
		r.Coordinators = each(request.(*kmsg.FindCoordinatorRequest).CoordinatorKeys, func(key string, out *kmsg.FindCoordinatorResponseCoordinator) {
			out.Key, out.ErrorCode, out.NodeID, out.Port = key, code, -1, -1
		})
	case *kmsg.JoinGroupResponse:
		r.ErrorCode, r.MemberID = code, request.(*kmsg.JoinGroupRequest).MemberID
	case *kmsg.SyncGroupResponse:
		r.ErrorCode = code
	case *kmsg.HeartbeatResponse:
		r.ErrorCode = code
	case *kmsg.LeaveGroupResponse:
		r.ErrorCode = code
	case *kmsg.ListGroupsResponse:
		r.ErrorCode = code
	case *kmsg.OffsetDeleteResponse:
		r.ErrorCode = code
	case *kmsg.OffsetCommitResponse:
		r.Topics = each(request.(*kmsg.OffsetCommitRequest).Topics, func(in kmsg.OffsetCommitRequestTopic, out *kmsg.OffsetCommitResponseTopic) {
			out.Topic, out.TopicID = in.Topic, in.TopicID
			out.Partitions = each(in.Partitions, func(in kmsg.OffsetCommitRequestTopicPartition, out *kmsg.OffsetCommitResponseTopicPartition) {
				out.Partition, out.ErrorCode = in.Partition, code
			})
		})
	case *kmsg.OffsetFetchResponse:
		refuseOffsetFetch(request.(*kmsg.OffsetFetchRequest), r, code)
	case *kmsg.DescribeGroupsResponse:
		r.Groups = each(request.(*kmsg.DescribeGroupsRequest).Groups, func(group string, out *kmsg.DescribeGroupsResponseGroup) {
			out.Group, out.ErrorCode = group, code
		})
	case *kmsg.DeleteGroupsResponse:
		r.Groups = each(request.(*kmsg.DeleteGroupsRequest).Groups, func(group string, out *kmsg.DeleteGroupsResponseGroup) {
			out.Group, out.ErrorCode = group, code
		})
	case *kmsg.ConsumerGroupHeartbeatResponse:
		r.ErrorCode = code
	case *kmsg.ConsumerGroupDescribeResponse:
		r.Groups = each(request.(*kmsg.ConsumerGroupDescribeRequest).Groups, func(group string, out *kmsg.ConsumerGroupDescribeResponseGroup) {
			out.Group, out.ErrorCode = group, code
		})
	case *kmsg.TxnOffsetCommitResponse:
		r.Topics = each(request.(*kmsg.TxnOffsetCommitRequest).Topics, func(in kmsg.TxnOffsetCommitRequestTopic, out *kmsg.TxnOffsetCommitResponseTopic) {
			out.Topic, out.TopicID = in.Topic, in.TopicID
			out.Partitions = each(in.Partitions, func(in kmsg.TxnOffsetCommitRequestTopicPartition, out *kmsg.TxnOffsetCommitResponseTopicPartition) {
				out.Partition, out.ErrorCode = in.Partition, code
			})
		})
	case *kmsg.WriteTxnMarkersResponse:
		r.Markers = each(request.(*kmsg.WriteTxnMarkersRequest).Markers, func(in kmsg.WriteTxnMarkersRequestMarker, out *kmsg.WriteTxnMarkersResponseMarker) {
			out.ProducerID = in.ProducerID
			out.Topics = each(in.Topics, func(in kmsg.WriteTxnMarkersRequestMarkerTopic, out *kmsg.WriteTxnMarkersResponseMarkerTopic) {
				out.Topic = in.Topic
				out.Partitions = each(in.Partitions, func(index int32, out *kmsg.WriteTxnMarkersResponseMarkerTopicPartition) {
					out.Partition, out.ErrorCode = index, code
				})
			})
		})
	default:
		return false
	}
	return true
}

func refuseOffsetFetch(request *kmsg.OffsetFetchRequest, response *kmsg.OffsetFetchResponse, code int16) {
	response.ErrorCode = code
	response.Groups = each(request.Groups, func(in kmsg.OffsetFetchRequestGroup, out *kmsg.OffsetFetchResponseGroup) {
		out.Group, out.ErrorCode = in.Group, code
	})
	if request.Version >= 2 { // the first with a code at the top
		return
	}
	response.Topics = each(request.Topics, func(in kmsg.OffsetFetchRequestTopic, out *kmsg.OffsetFetchResponseTopic) {
		out.Topic = in.Topic
		out.Partitions = each(in.Partitions, func(index int32, out *kmsg.OffsetFetchResponseTopicPartition) {
			out.Partition, out.ErrorCode, out.Offset, out.Metadata = index, code, -1, new("")
		})
	})
}
