package wire

import "github.com/twmb/franz-go/pkg/kmsg"

// ErrorResponse answers a request with code wherever a client looks for one: at the
// top, and for every topic, partition, group or resource that the request names.
// The request must be of an API that the broker serves.
func ErrorResponse(request kmsg.Request, code int16) kmsg.Response {
	response := request.ResponseKind()
	if !refuseData(request, response, code) && !refuseGroup(request, response, code) && !refuseAdmin(request, response, code) &&
		!refuseTransaction(request, response, code) && !refuseAccess(request, response, code) && !refuseSASL(response, code) {
		panic("wire: no error response for " + kmsg.NameForKey(request.Key()))
	}
	return response
}

// each makes an element of a response for each element of a request.
func each[In, Out any, P interface {
	*Out
	Default()
}](in []In, fill func(in In, out P)) []Out {
	out := make([]Out, len(in))
	for i := range in {
		P(&out[i]).Default()
		fill(in[i], &out[i])
	}
	return out
}

func refuseData(request kmsg.Request, response kmsg.Response, code int16) bool {
	switch r := response.(type) {
	case *kmsg.ProduceResponse:
		r.Topics = each(request.(*kmsg.ProduceRequest).Topics, func(in kmsg.ProduceRequestTopic, out *kmsg.ProduceResponseTopic) {
			out.Topic, out.TopicID = in.Topic, in.TopicID
			out.Partitions = each(in.Partitions, func(in kmsg.ProduceRequestTopicPartition, out *kmsg.ProduceResponseTopicPartition) {
				out.Partition, out.ErrorCode, out.BaseOffset = in.Partition, code, -1
			})
		})
	case *kmsg.FetchResponse:
		r.Topics = each(request.(*kmsg.FetchRequest).Topics, func(in kmsg.FetchRequestTopic, out *kmsg.FetchResponseTopic) {
			out.Topic, out.TopicID = in.Topic, in.TopicID
			out.Partitions = each(in.Partitions, func(in kmsg.FetchRequestTopicPartition, out *kmsg.FetchResponseTopicPartition) {
				out.Partition, out.ErrorCode, out.HighWatermark, out.RecordBatches = in.Partition, code, -1, []byte{}
			})
		})
		// Clients take a code at the top to be about the session, and look no
		// further. It goes there only if the request names no partition.
		if len(r.Topics) == 0 {
			r.ErrorCode = code
		}
	case *kmsg.ListOffsetsResponse:
		r.Topics = each(request.(*kmsg.ListOffsetsRequest).Topics, func(in kmsg.ListOffsetsRequestTopic, out *kmsg.ListOffsetsResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(in kmsg.ListOffsetsRequestTopicPartition, out *kmsg.ListOffsetsResponseTopicPartition) {
				out.Partition, out.ErrorCode = in.Partition, code
			})
		})
	case *kmsg.OffsetForLeaderEpochResponse:
		r.Topics = each(request.(*kmsg.OffsetForLeaderEpochRequest).Topics, func(in kmsg.OffsetForLeaderEpochRequestTopic, out *kmsg.OffsetForLeaderEpochResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(in kmsg.OffsetForLeaderEpochRequestTopicPartition, out *kmsg.OffsetForLeaderEpochResponseTopicPartition) {
				out.Partition, out.ErrorCode = in.Partition, code
			})
		})
	case *kmsg.DeleteRecordsResponse:
		r.Topics = each(request.(*kmsg.DeleteRecordsRequest).Topics, func(in kmsg.DeleteRecordsRequestTopic, out *kmsg.DeleteRecordsResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(in kmsg.DeleteRecordsRequestTopicPartition, out *kmsg.DeleteRecordsResponseTopicPartition) {
				out.Partition, out.ErrorCode, out.LowWatermark = in.Partition, code, -1
			})
		})
	case *kmsg.MetadataResponse:
		r.ErrorCode = code
		r.Topics = each(request.(*kmsg.MetadataRequest).Topics, func(in kmsg.MetadataRequestTopic, out *kmsg.MetadataResponseTopic) {
			out.Topic, out.TopicID, out.ErrorCode = in.Topic, in.TopicID, code
		})
	case *kmsg.InitProducerIDResponse:
		r.ErrorCode, r.ProducerID, r.ProducerEpoch = code, -1, -1
	case *kmsg.ApiVersionsResponse:
		r.ErrorCode = code
	default:
		return false
	}
	return true
}
