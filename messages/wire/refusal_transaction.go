package wire

import "github.com/twmb/franz-go/pkg/kmsg"

func refuseTransaction(request kmsg.Request, response kmsg.Response, code int16) bool {
	switch r := response.(type) {
	case *kmsg.AddPartitionsToTxnResponse:
		r.Topics = each(request.(*kmsg.AddPartitionsToTxnRequest).Topics, func(in kmsg.AddPartitionsToTxnRequestTopic, out *kmsg.AddPartitionsToTxnResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(index int32, out *kmsg.AddPartitionsToTxnResponseTopicPartition) {
				out.Partition, out.ErrorCode = index, code
			})
		})
	case *kmsg.AddOffsetsToTxnResponse:
		r.ErrorCode = code
	case *kmsg.EndTxnResponse:
		r.ErrorCode = code
	case *kmsg.ListTransactionsResponse:
		r.ErrorCode = code
	case *kmsg.DescribeTransactionsResponse:
		r.TransactionStates = each(request.(*kmsg.DescribeTransactionsRequest).TransactionalIDs, func(id string, out *kmsg.DescribeTransactionsResponseTransactionState) {
			out.TransactionalID, out.ErrorCode = id, code
		})
	case *kmsg.DescribeProducersResponse:
		r.Topics = each(request.(*kmsg.DescribeProducersRequest).Topics, func(in kmsg.DescribeProducersRequestTopic, out *kmsg.DescribeProducersResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(index int32, out *kmsg.DescribeProducersResponseTopicPartition) {
				out.Partition, out.ErrorCode = index, code
			})
		})
	default:
		return false
	}
	return true
}
