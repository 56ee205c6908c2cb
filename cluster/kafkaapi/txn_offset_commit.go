package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

const (
	txnOffsetCommitAbortable = 4 // the first version whose clients know TRANSACTION_ABORTABLE
	txnOffsetCommitImplicit  = 5 // the first that adds the group's partition to the transaction
)

// txnOffsetCommit has the transaction admitted to the group's partition of
// __consumer_offsets, and only then goes to the group's coordinator. Its writes
// cannot wait for admission, as they must reach the log in the order decided.
func (x *exchange) txnOffsetCommit(request *kmsg.TxnOffsetCommitRequest, carrier *stage.Carrier) {
	view := x.view()
	coordinator := x.groupCoordinator(view, request.Group)
	if coordinator == nil {
		x.refuse(request, kerr.NotCoordinator.Code)
		return
	}
	topic := view.Topic(coordination.Groups.Topic)
	replica, code := x.conn.gateway.replica(topic, coordinatorIndex(topic, request.Group))
	if code != 0 {
		x.refuse(request, kerr.NotCoordinator.Code)
		return
	}
	carrier.Send(replica, &messages.VerifyTransaction{
		Transaction: &messages.Transaction{ID: request.TransactionalID, Implicit: request.Version >= txnOffsetCommitImplicit},
		ProducerID:  request.ProducerID, ProducerEpoch: request.ProducerEpoch,
		Reply: func(code messages.Code) {
			defer x.contain()
			switch {
			case code == 0:
				x.call(coordinator, request, nil, x.txnOffsetsCommitted)
			case code == kerr.NotLeaderForPartition.Code:
				x.refuse(request, kerr.NotCoordinator.Code)
			case code == kerr.NotEnoughReplicas.Code:
				x.refuse(request, kerr.CoordinatorLoadInProgress.Code)
			case code == kerr.TransactionAbortable.Code && request.Version < txnOffsetCommitAbortable:
				x.refuse(request, kerr.InvalidTxnState.Code)
			default:
				x.refuse(request, code)
			}
		},
	})
}

func (x *exchange) txnOffsetsCommitted(response kmsg.Response) {
	for _, topic := range response.(*kmsg.TxnOffsetCommitResponse).Topics {
		for i := range topic.Partitions {
			// The admission has lapsed, by a marker or by an election. A retry learns which.
			if code := &topic.Partitions[i].ErrorCode; *code == kerr.InvalidTxnState.Code {
				*code = kerr.CoordinatorLoadInProgress.Code
			}
		}
	}
	x.respond(response)
}
