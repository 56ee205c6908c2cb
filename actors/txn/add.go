package txn

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/peer"
)

// addition is a request to add partitions to a producer's transaction.
type addition struct {
	claim      producer
	partitions []partition
	implicit   bool
	// verifyOnly refuses the partitions unless they are in it already.
	verifyOnly bool
}

func (c *coordinator) addPartitions(call *coordination.Call, request *kmsg.AddPartitionsToTxnRequest) {
	a := &addition{claim: producer{request.ProducerID, request.ProducerEpoch}}
	// If one partition is at fault, none is added.
	refused, failed := call.Refusal(request, kerr.OperationNotAttempted.Code).(*kmsg.AddPartitionsToTxnResponse), false
	for i, topic := range request.Topics {
		for j, index := range topic.Partitions {
			switch code := &refused.Topics[i].Partitions[j].ErrorCode; {
			case c.view.Topic(topic.Topic).Partition(index) == nil:
				*code, failed = kerr.UnknownTopicOrPartition.Code, true
			case topic.Topic == coordination.Transactions.Topic:
				*code, failed = kerr.InvalidTopicException.Code, true
			default:
				a.partitions = append(a.partitions, partition{topic.Topic, index})
			}
		}
	}
	if failed || len(a.partitions) == 0 {
		call.Reply.Send(refused)
		return
	}
	c.add(call, request.TransactionalID, a, func(*transaction) { call.Answer(0) })
}

func (c *coordinator) addOffsets(call *coordination.Call, request *kmsg.AddOffsetsToTxnRequest) {
	index, _, exists := coordination.Groups.Locate(c.view, request.Group)
	if !exists { // The topic is being created.
		refuse(call, kerr.CoordinatorLoadInProgress.Code)
		return
	}
	a := &addition{
		claim:      producer{request.ProducerID, request.ProducerEpoch},
		partitions: []partition{{coordination.Groups.Topic, index}},
	}
	c.add(call, request.TransactionalID, a, func(*transaction) { call.Answer(0) })
}

func (c *coordinator) verifyPartition(call *coordination.Call, request *peer.VerifyPartition) {
	// The topic must be known here. Otherwise its marker would later be skipped, as if the topic had been
	// deleted.
	topic := c.view.TopicByID(request.Partition.Topic)
	if topic.Partition(request.Partition.Index) == nil {
		refuse(call, kerr.UnknownTopicOrPartition.Code)
		return
	}
	a := &addition{
		claim:      producer{request.ProducerID, request.ProducerEpoch},
		partitions: []partition{{topic.Name, request.Partition.Index}},
		implicit:   request.Transaction.Implicit, verifyOnly: !request.Transaction.Implicit,
	}
	c.add(call, request.Transaction.ID, a, func(t *transaction) { call.Reply.Send(&internalResponse{position: c.position(t)}) })
}

// add answers with success once the log shows the partitions in an ongoing transaction.
func (c *coordinator) add(call *coordination.Call, id string, a *addition, succeed func(*transaction)) {
	c.submit(id, &task{call: call, adding: a, try: func(t *transaction) bool {
		s := t.state
		switch code := mismatch(s, a.claim); {
		case code != 0:
			refuse(call, code)
		case s.ongoing() && !slices.ContainsFunc(a.partitions, func(p partition) bool { return !s.includes(p) }):
			succeed(t)
		case a.verifyOnly:
			refuse(call, kerr.TransactionAbortable.Code)
		case s.prepared() || c.extend(t, a):
			return false
		default:
			refuse(call, kerr.RecordListTooLarge.Code)
		}
		return true
	}})
}

// mismatch gives the error for a producer that does not hold the ID, or 0. s may be nil.
func mismatch(s *state, claim producer) messages.Code {
	if s == nil {
		return kerr.InvalidProducerIDMapping.Code
	}
	switch holder := s.completed().holder; {
	case claim == holder:
		return 0
	case claim != noProducer && (claim.id == holder.id || claim == s.previous):
		return kerr.ProducerFenced.Code
	}
	return kerr.InvalidProducerIDMapping.Code
}

// extend starts the write that adds the partitions of the first task, and of those
// right behind it. It reports false if the record would be too large.
func (c *coordinator) extend(t *transaction, first *addition) bool {
	next := *t.state
	if !next.ongoing() {
		// The producer has shown that it knows its epoch, so no retry is outstanding.
		next.status, next.previous, next.started, next.implicit = kmsg.TransactionStateOngoing, noProducer, c.now.UnixMilli, first.implicit
	}
	next.partitions = slices.Clone(next.partitions)
	for _, k := range t.queue {
		if k.adding == nil || k.adding.claim != first.claim || k.adding.verifyOnly {
			break
		}
		next.partitions = append(next.partitions, k.adding.partitions...)
	}
	slices.SortFunc(next.partitions, partition.compare)
	next.partitions = slices.Compact(next.partitions)

	if len(t.id)+len(next.encode()) > coordination.Transactions.MaxMessageBytes(c.view) {
		c.env.Logger.Warn("a transaction's partitions exceed max.message.bytes of "+coordination.Transactions.Topic, "transactional_id", t.id)
		return false
	}
	c.write(t, &next)
	return true
}
