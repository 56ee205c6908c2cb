package kafkaapi

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

var _ = register(API{
	Key: kmsg.OffsetCommit, Max: 10, MaxFrame: largeFrame,
	layout: layout{
		str, i32.since(1), str.since(1), str.since(7), i64.since(2).until(4),
		structs(str.until(9), uuid.since(10), structs(i32, i64, i64.since(1).until(1), i32.since(6), str)),
	},
	access: check(func(g *guard, request *kmsg.OffsetCommitRequest) messages.Code {
		if code := g.needGroup(opRead, request.Group); code != 0 {
			return code
		}
		refuseItems(g, &request.Topics, func(r *kmsg.OffsetCommitResponse) *[]kmsg.OffsetCommitResponseTopic { return &r.Topics },
			func(t kmsg.OffsetCommitRequestTopic) messages.Code {
				return g.needTopicOrID(opRead, request.Version >= offsetCommitByID, t.Topic, t.TopicID)
			})
		return 0
	}),
	refuse: refusal(func(q *kmsg.OffsetCommitRequest, r *kmsg.OffsetCommitResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.OffsetCommitRequestTopic, out *kmsg.OffsetCommitResponseTopic) {
			out.Topic, out.TopicID = in.Topic, in.TopicID
			out.Partitions = each(in.Partitions, func(in kmsg.OffsetCommitRequestTopicPartition, out *kmsg.OffsetCommitResponseTopicPartition) {
				out.Partition, out.ErrorCode = in.Partition, code
			})
		})
	}),
	handle: toCoordinator(coordination.Groups, func(q *kmsg.OffsetCommitRequest) string { return q.Group }),
})

const offsetCommitByID = 10 // the first version that names topics by ID

var _ = register(API{
	Key: kmsg.OffsetDelete, Max: 0, MaxFrame: largeFrame,
	layout: layout{str, structs(str, structs(i32))},
	access: check(func(g *guard, request *kmsg.OffsetDeleteRequest) messages.Code {
		if code := g.needGroup(opDelete, request.Group); code != 0 {
			return code
		}
		var refusals []kmsg.OffsetDeleteResponseTopic
		request.Topics = slices.DeleteFunc(request.Topics, func(t kmsg.OffsetDeleteRequestTopic) bool {
			code := g.needTopic(opRead, t.Topic)
			if code != 0 {
				refusal := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
				for _, p := range t.Partitions {
					refusal.Partitions = append(refusal.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
				}
				refusals = append(refusals, refusal)
			}
			return code != 0
		})
		amend(g.x, func(r *kmsg.OffsetDeleteResponse) {
			if r.ErrorCode == 0 {
				r.Topics = append(r.Topics, refusals...)
			}
		})
		return 0
	}),
	refuse: codeAt(func(r *kmsg.OffsetDeleteResponse) *int16 { return &r.ErrorCode }),
	handle: toCoordinator(coordination.Groups, func(q *kmsg.OffsetDeleteRequest) string { return q.Group }),
})

var _ = register(API{
	Key: kmsg.TxnOffsetCommit, Max: 6, MaxFrame: largeFrame,
	layout: layout{
		str, str, i64, i16, i32.since(3), str.since(3), str.since(3),
		structs(str.until(5), uuid.since(6), structs(i32, i64, i32.since(2), str)),
	},
	access: check(func(g *guard, request *kmsg.TxnOffsetCommitRequest) messages.Code {
		if code := g.needTransactionAndGroup(request.TransactionalID, request.Group); code != 0 {
			return code
		}
		refuseItems(g, &request.Topics, func(r *kmsg.TxnOffsetCommitResponse) *[]kmsg.TxnOffsetCommitResponseTopic { return &r.Topics },
			func(t kmsg.TxnOffsetCommitRequestTopic) messages.Code {
				return g.needTopicOrID(opRead, request.Version >= txnOffsetCommitByID, t.Topic, t.TopicID)
			})
		return 0
	}),
	refuse: refusal(func(q *kmsg.TxnOffsetCommitRequest, r *kmsg.TxnOffsetCommitResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.TxnOffsetCommitRequestTopic, out *kmsg.TxnOffsetCommitResponseTopic) {
			out.Topic, out.TopicID = in.Topic, in.TopicID
			out.Partitions = each(in.Partitions, func(in kmsg.TxnOffsetCommitRequestTopicPartition, out *kmsg.TxnOffsetCommitResponseTopicPartition) {
				out.Partition, out.ErrorCode = in.Partition, code
			})
		})
	}),
	handle: sender((*exchange).txnOffsetCommit),
})

const (
	txnOffsetCommitAbortable = 4 // the first version whose clients know TRANSACTION_ABORTABLE
	txnOffsetCommitImplicit  = 5 // the first that adds the group's partition to the transaction
	txnOffsetCommitByID      = 6 // the first that names topics by ID
)

// txnOffsetCommit has the replica of the group's partition of __consumer_offsets verify the
// transaction, and only then calls the group's coordinator. The coordinator's writes cannot wait
// for verification, as they must reach the log in the order in which it decided them.
func (x *exchange) txnOffsetCommit(request *kmsg.TxnOffsetCommitRequest, carrier *stage.Carrier) {
	view := x.view()
	index, _, _ := coordination.Groups.Locate(view, request.Group)
	replica, code := x.conn.gateway.replica(view.Topic(coordination.Groups.Topic), index)
	coordinator := x.coordinator(view, coordination.Groups, request.Group)
	if code != 0 || coordinator == nil {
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
			// A marker or an election has made the verification stale. A retry finds out which.
			if code := &topic.Partitions[i].ErrorCode; *code == kerr.InvalidTxnState.Code {
				*code = kerr.CoordinatorLoadInProgress.Code
			}
		}
	}
	x.respond(response)
}
