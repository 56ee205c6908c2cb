package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// guardInitProducerID gives an idempotent producer its ID if it may write to any topic.
func guardInitProducerID(g *guard, request *kmsg.InitProducerIDRequest) messages.Code {
	switch {
	case request.TransactionalID != nil:
		return g.needTransaction(opWrite, *request.TransactionalID)
	case g.AllowsSome(opWrite, kmsg.ACLResourceTypeTopic):
		return 0
	default:
		return g.needCluster(opIdempotentWrite)
	}
}

// guardAddPartitions lets a transaction take all of the partitions, or none.
func guardAddPartitions(g *guard, request *kmsg.AddPartitionsToTxnRequest) messages.Code {
	if code := g.needTransaction(opWrite, request.TransactionalID); code != 0 {
		return code
	}
	denied := make(map[string]bool)
	for _, t := range request.Topics {
		if g.needTopic(opWrite, t.Topic) != 0 {
			denied[t.Topic] = true
		}
	}
	if len(denied) == 0 {
		return 0
	}
	amend(g, func(r *kmsg.AddPartitionsToTxnResponse) {
		for _, t := range r.Topics {
			for i, p := range t.Partitions {
				if denied[t.Topic] || coordination.IsInternalTopic(t.Topic) {
					t.Partitions[i].ErrorCode = kerr.TopicAuthorizationFailed.Code
				} else if g.view.Topic(t.Topic).Partition(p.Partition) == nil {
					t.Partitions[i].ErrorCode = kerr.UnknownTopicOrPartition.Code
				}
			}
		}
	})
	return kerr.OperationNotAttempted.Code
}

func guardAddOffsets(g *guard, request *kmsg.AddOffsetsToTxnRequest) messages.Code {
	return g.needTransactionAndGroup(request.TransactionalID, request.Group)
}

func (g *guard) needTransactionAndGroup(id, group string) messages.Code {
	if code := g.needTransaction(opWrite, id); code != 0 {
		return code
	}
	return g.needGroup(opRead, group)
}

func guardEndTxn(g *guard, request *kmsg.EndTxnRequest) messages.Code {
	return g.needTransaction(opWrite, request.TransactionalID)
}

func guardWriteMarkers(g *guard) messages.Code {
	if g.AllowsCluster(opClusterAction) {
		return 0
	}
	return g.needCluster(opAlter)
}

func guardDescribeTransactions(g *guard, request *kmsg.DescribeTransactionsRequest) messages.Code {
	sift(g, &request.TransactionalIDs,
		func(r *kmsg.DescribeTransactionsResponse) *[]kmsg.DescribeTransactionsResponseTransactionState {
			return &r.TransactionStates
		},
		func(id string) messages.Code { return g.needTransaction(opDescribe, id) })
	amend(g, func(r *kmsg.DescribeTransactionsResponse) {
		for i := range r.TransactionStates {
			keep(&r.TransactionStates[i].Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool { return g.sees(t.Topic) })
		}
	})
	return 0
}

func guardListTransactions(g *guard) messages.Code {
	amend(g, func(r *kmsg.ListTransactionsResponse) {
		keep(&r.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool {
			return g.Allows(opDescribe, kmsg.ACLResourceTypeTransactionalId, t.TransactionalID)
		})
	})
	return 0
}
