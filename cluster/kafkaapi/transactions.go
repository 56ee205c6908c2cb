package kafkaapi

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/actors/txn"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/wire"
)

// transaction routes a request to the coordinators of its transactional IDs.
func (x *exchange) transaction(request kmsg.Request, carrier *stage.Carrier) {
	switch r := request.(type) {
	case *kmsg.AddPartitionsToTxnRequest:
		x.call(x.transactionCoordinator(r.TransactionalID), r, carrier, x.respond)
	case *kmsg.AddOffsetsToTxnRequest:
		// A producer may name a group before anyone has looked for its coordinator.
		var missing []string
		if x.view().Topic(coordination.Groups.Topic) == nil {
			missing = []string{coordination.Groups.Topic}
		}
		x.createTopics(missing, func(map[string]messages.Code) { x.call(x.transactionCoordinator(r.TransactionalID), r, nil, x.respond) })
	case *kmsg.EndTxnRequest:
		x.call(x.transactionCoordinator(r.TransactionalID), r, carrier, x.respond)
	case *kmsg.DescribeTransactionsRequest:
		x.describeTransactions(r, carrier)
	case *kmsg.ListTransactionsRequest:
		x.listTransactions(r, carrier)
	default:
		panic("gateway: no handler for " + kmsg.NameForKey(request.Key()))
	}
}

func (x *exchange) transactionCoordinator(id string) messages.Mailbox {
	topic := x.view().Topic(coordination.Transactions.Topic)
	if topic == nil {
		return nil
	}
	return x.backend().Coordinator(coordination.Transactions, coordinatorIndex(topic, id))
}

// describeTransactions asks each coordinator once, and answers in the request's order.
func (x *exchange) describeTransactions(request *kmsg.DescribeTransactionsRequest, carrier *stage.Carrier) {
	response := wire.ErrorResponse(request, kerr.NotCoordinator.Code).(*kmsg.DescribeTransactionsResponse)
	var places [][]int
	if topic := x.view().Topic(coordination.Transactions.Topic); topic != nil {
		places = make([][]int, len(topic.Partitions))
		for i, id := range request.TransactionalIDs {
			index := coordinatorIndex(topic, id)
			places[index] = append(places[index], i)
		}
	}
	all := x.gather(func() { x.respond(response) })
	for index, share := range places {
		if len(share) == 0 {
			continue
		}
		narrowed := &kmsg.DescribeTransactionsRequest{Version: request.Version}
		for _, i := range share {
			narrowed.TransactionalIDs = append(narrowed.TransactionalIDs, request.TransactionalIDs[i])
		}
		x.call(x.backend().Coordinator(coordination.Transactions, int32(index)), narrowed, carrier, part(all, func(described kmsg.Response) {
			for j, state := range described.(*kmsg.DescribeTransactionsResponse).TransactionStates {
				response.TransactionStates[share[j]] = state
			}
		}))
	}
	all.done()
}

// listTransactions asks every coordinator of this broker. If one cannot say, the
// client is told to ask again rather than given a list with holes.
func (x *exchange) listTransactions(request *kmsg.ListTransactionsRequest, carrier *stage.Carrier) {
	view := x.view()
	response, _ := txn.ParseFilter(request)
	topic := view.Topic(coordination.Transactions.Topic)
	if topic == nil || response.ErrorCode != 0 {
		x.respond(response)
		return
	}
	parts := make([]kmsg.ListTransactionsResponse, len(topic.Partitions))
	all := x.gather(func() {
		for _, p := range parts {
			response.ErrorCode = cmp.Or(response.ErrorCode, p.ErrorCode)
			response.TransactionStates = append(response.TransactionStates, p.TransactionStates...)
		}
		if response.ErrorCode != 0 {
			response.ErrorCode, response.TransactionStates = kerr.CoordinatorLoadInProgress.Code, nil
		}
		x.respond(response)
	})
	for i, partition := range topic.Partitions {
		if partition.Leader == view.Self {
			x.call(x.backend().Coordinator(coordination.Transactions, int32(i)), request, carrier,
				part(all, func(listed kmsg.Response) { parts[i] = *listed.(*kmsg.ListTransactionsResponse) }))
		}
	}
	all.done()
}
