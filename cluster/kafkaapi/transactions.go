package kafkaapi

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/actors/txn"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/peer"
)

// Later versions of AddPartitionsToTxn pass only between Kafka's brokers.
var _ = register(API{
	Key: kmsg.AddPartitionsToTxn, Max: 3, MaxFrame: largeFrame,
	layout: layout{str, i64, i16, structs(str, array(i32))},
	access: check(authorizeAddPartitions),
	refuse: refusal(func(q *kmsg.AddPartitionsToTxnRequest, r *kmsg.AddPartitionsToTxnResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.AddPartitionsToTxnRequestTopic, out *kmsg.AddPartitionsToTxnResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(index int32, out *kmsg.AddPartitionsToTxnResponseTopicPartition) {
				out.Partition, out.ErrorCode = index, code
			})
		})
	}),
	handle: toCoordinator(coordination.Transactions, func(q *kmsg.AddPartitionsToTxnRequest) string { return q.TransactionalID }),
})

// authorizeAddPartitions lets a transaction take all of the partitions, or none.
func authorizeAddPartitions(g *guard, request *kmsg.AddPartitionsToTxnRequest) messages.Code {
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
	amend(g.x, func(r *kmsg.AddPartitionsToTxnResponse) {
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

var _ = register(API{
	Key: kmsg.AddOffsetsToTxn, Max: 4, MaxFrame: smallFrame,
	layout: layout{str, i64, i16, str},
	access: check(func(g *guard, request *kmsg.AddOffsetsToTxnRequest) messages.Code {
		return g.needTransactionAndGroup(request.TransactionalID, request.Group)
	}),
	refuse: codeAt(func(r *kmsg.AddOffsetsToTxnResponse) *int16 { return &r.ErrorCode }),
	handle: handler((*exchange).addOffsetsToTxn),
})

// addOffsetsToTxn first creates __consumer_offsets, since a producer may name a group before
// anyone has looked for its coordinator.
func (x *exchange) addOffsetsToTxn(request *kmsg.AddOffsetsToTxnRequest) {
	x.createCoordinatorTopic(coordination.Groups, func() {
		x.call(x.coordinator(x.view(), coordination.Transactions, request.TransactionalID), request, nil, x.respond)
	})
}

func (g *guard) needTransactionAndGroup(id, group string) messages.Code {
	if code := g.needTransaction(opWrite, id); code != 0 {
		return code
	}
	return g.needGroup(opRead, group)
}

var _ = register(API{
	Key: kmsg.EndTxn, Max: 5, MaxFrame: smallFrame,
	layout: layout{str, i64, i16, i8},
	access: check(func(g *guard, request *kmsg.EndTxnRequest) messages.Code {
		return g.needTransaction(opWrite, request.TransactionalID)
	}),
	refuse: codeAt(func(r *kmsg.EndTxnResponse) *int16 { return &r.ErrorCode }),
	handle: toCoordinator(coordination.Transactions, func(q *kmsg.EndTxnRequest) string { return q.TransactionalID }),
})

var _ = register(API{
	Key: kmsg.DescribeTransactions, Max: 0, MaxFrame: smallFrame,
	layout: layout{array(str)},
	names:  counting(func(q *kmsg.DescribeTransactionsRequest, c *nameCounter) { c.addKeys(q.TransactionalIDs) }),
	access: perItem(func(g *guard, request *kmsg.DescribeTransactionsRequest) {
		refuseItems(g, &request.TransactionalIDs, describedTransactions, func(id string) messages.Code { return g.needTransaction(opDescribe, id) })
		amend(g.x, func(r *kmsg.DescribeTransactionsResponse) {
			for i := range r.TransactionStates {
				keepVisible(&r.TransactionStates[i].Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool { return g.mayDescribe(t.Topic) })
			}
		})
	}),
	refuse: refusal(func(q *kmsg.DescribeTransactionsRequest, r *kmsg.DescribeTransactionsResponse, code messages.Code) {
		r.TransactionStates = each(q.TransactionalIDs, func(id string, out *kmsg.DescribeTransactionsResponseTransactionState) {
			out.TransactionalID, out.ErrorCode = id, code
		})
	}),
	handle: scatter(coordination.Transactions, func(q *kmsg.DescribeTransactionsRequest) *[]string { return &q.TransactionalIDs }, itself, describedTransactions),
})

func describedTransactions(r *kmsg.DescribeTransactionsResponse) *[]kmsg.DescribeTransactionsResponseTransactionState {
	return &r.TransactionStates
}

var _ = register(API{
	Key: kmsg.ListTransactions, Max: 2, MaxFrame: smallFrame,
	layout: layout{array(str), array(i64), i64.since(1), str.since(2)},
	access: perItem(func(g *guard, _ *kmsg.ListTransactionsRequest) {
		amend(g.x, func(r *kmsg.ListTransactionsResponse) {
			keepVisible(&r.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool {
				return g.Allows(opDescribe, kmsg.ACLResourceTypeTransactionalId, t.TransactionalID)
			})
		})
	}),
	refuse: codeAt(func(r *kmsg.ListTransactionsResponse) *int16 { return &r.ErrorCode }),
	handle: sender((*exchange).listTransactions),
})

// listTransactions tells the client to ask again if any coordinator cannot answer, rather than give it an incomplete list.
func (x *exchange) listTransactions(request *kmsg.ListTransactionsRequest, carrier *stage.Carrier) {
	response, _ := txn.ParseFilter(request)
	if response.ErrorCode != 0 {
		x.respond(response)
		return
	}
	callAll(x, coordination.Transactions, request, carrier, func(parts []*kmsg.ListTransactionsResponse) {
		for _, p := range parts {
			response.ErrorCode = cmp.Or(response.ErrorCode, p.ErrorCode)
			response.TransactionStates = append(response.TransactionStates, p.TransactionStates...)
		}
		if response.ErrorCode != 0 {
			response.ErrorCode, response.TransactionStates = kerr.CoordinatorLoadInProgress.Code, nil
		}
		x.respond(response)
	})
}

var _ = register(API{
	Key: kmsg.WriteTxnMarkers, Min: 1, Max: 2, MaxFrame: smallFrame,
	layout: layout{structs(i64, i16, i8, structs(str, array(i32)), i32, i8.since(2))},
	access: check(func(g *guard, _ *kmsg.WriteTxnMarkersRequest) messages.Code {
		if g.AllowsCluster(opClusterAction) {
			return 0
		}
		return g.needCluster(opAlter)
	}),
	refuse: refusal(func(q *kmsg.WriteTxnMarkersRequest, r *kmsg.WriteTxnMarkersResponse, code messages.Code) {
		r.Markers = each(q.Markers, func(in kmsg.WriteTxnMarkersRequestMarker, out *kmsg.WriteTxnMarkersResponseMarker) {
			out.ProducerID = in.ProducerID
			out.Topics = each(in.Topics, func(in kmsg.WriteTxnMarkersRequestMarkerTopic, out *kmsg.WriteTxnMarkersResponseMarkerTopic) {
				out.Topic = in.Topic
				out.Partitions = each(in.Partitions, func(index int32, out *kmsg.WriteTxnMarkersResponseMarkerTopicPartition) {
					out.Partition, out.ErrorCode = index, code
				})
			})
		})
	}),
	handle: handler((*exchange).writeTxnMarkers),
})

// writeTxnMarkers serves an operator who aborts a transaction in a partition.
// Coordinators use the peer link, and only they may commit.
func (x *exchange) writeTxnMarkers(request *kmsg.WriteTxnMarkersRequest) {
	g, view := x.conn.gateway, x.view()
	markers := &txn.Router{Broker: g.config.Backend, View: g.config.Backend.View, UnixMilli: g.config.Runtime.UnixMilli}
	response := Refusal(request, kerr.InvalidRequest.Code).(*kmsg.WriteTxnMarkersResponse)
	all := x.gather(func() { x.respond(response) })
	for i, marker := range request.Markers {
		if marker.Committed || marker.ProducerID < 0 || marker.ProducerEpoch < 0 {
			continue
		}
		abort := &peer.WriteMarkers{
			ProducerID: marker.ProducerID, ProducerEpoch: marker.ProducerEpoch, Position: messages.CoordinatorPosition{CoordinatorEpoch: marker.CoordinatorEpoch},
		}
		var codes []*messages.Code
		for j, named := range marker.Topics {
			topic := view.Topic(named.Topic)
			for k, index := range named.Partitions {
				code := &response.Markers[i].Topics[j].Partitions[k].ErrorCode
				if p := topic.Partition(index); p == nil {
					*code = kerr.UnknownTopicOrPartition.Code
				} else {
					target := peer.MarkerTarget{Partition: messages.PartitionID{Topic: topic.ID, Index: index}, LeaderEpoch: p.LeaderEpoch}
					abort.Targets, codes = append(abort.Targets, target), append(codes, code)
				}
			}
		}
		markers.WriteMarkers(view.Self, abort, part(all, func(written []messages.Code) {
			for n, code := range written {
				*codes[n] = code
				if code == kerr.FencedLeaderEpoch.Code {
					*codes[n] = kerr.NotLeaderForPartition.Code
				}
			}
		}))
	}
	all.done()
}

var _ = register(API{
	Key: kmsg.DescribeProducers, Max: 0, MaxFrame: smallFrame,
	layout: layout{structs(str, array(i32))},
	names: counting(func(q *kmsg.DescribeProducersRequest, c *nameCounter) {
		for _, topic := range q.Topics {
			c.addPartitions(subject{topic: topic.Topic}, topic.Partitions)
		}
	}),
	access: perItem(func(g *guard, request *kmsg.DescribeProducersRequest) {
		refuseItems(g, &request.Topics, func(r *kmsg.DescribeProducersResponse) *[]kmsg.DescribeProducersResponseTopic { return &r.Topics },
			func(t kmsg.DescribeProducersRequestTopic) messages.Code {
				if !messages.LegalTopicName(t.Topic) {
					return kerr.InvalidTopicException.Code
				}
				return g.needTopic(opRead, t.Topic)
			})
	}),
	refuse: refusal(func(q *kmsg.DescribeProducersRequest, r *kmsg.DescribeProducersResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.DescribeProducersRequestTopic, out *kmsg.DescribeProducersResponseTopic) {
			out.Topic = in.Topic
			out.Partitions = each(in.Partitions, func(index int32, out *kmsg.DescribeProducersResponseTopicPartition) {
				out.Partition, out.ErrorCode = index, code
			})
		})
	}),
	handle: sender((*exchange).describeProducers),
})

func (x *exchange) describeProducers(request *kmsg.DescribeProducersRequest, carrier *stage.Carrier) {
	view, response := x.view(), Refusal(request, 0).(*kmsg.DescribeProducersResponse)
	all := x.gather(func() { x.respond(response) })
	// A partition that is named again gets no second list, which would let a small
	// request ask for a huge answer.
	asked := map[messages.PartitionID]bool{}
	for i, named := range request.Topics {
		topic := view.Topic(named.Topic)
		for j, index := range named.Partitions {
			out := &response.Topics[i].Partitions[j]
			mailbox, code := x.conn.gateway.replica(topic, index)
			if topic == nil {
				code = absentTopicCode(named.Topic)
			} else if code == 0 && asked[messages.PartitionID{Topic: topic.ID, Index: index}] {
				code = kerr.InvalidRequest.Code
			}
			out.ErrorCode = code
			if code != 0 {
				continue
			}
			asked[messages.PartitionID{Topic: topic.ID, Index: index}] = true
			carrier.Send(mailbox, &messages.DescribeProducers{Reply: part(all, func(producers messages.Producers) {
				out.ErrorCode = producers.Code
				for _, p := range producers.States {
					out.ActiveProducers = append(out.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
						ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.LastTimestamp,
						CoordinatorEpoch: p.CoordinatorEpoch, CurrentTxnStartOffset: p.TransactionStart,
					})
				}
			})})
		}
	}
	all.done()
}
