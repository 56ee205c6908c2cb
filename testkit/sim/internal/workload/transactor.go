package workload

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// transactionTimeout is short, so that some transactions outlast it.
const transactionTimeout = 4 * time.Second

// transactionErrors make a producer start again under a new epoch.
var transactionErrors = []*kerr.Error{
	kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.InvalidProducerIDMapping, kerr.TransactionAbortable,
}

// transactor is a transactional producer, from one InitProducerID until it needs the next.
type transactor struct {
	*producer
	group *group
	// protocolV2 selects KIP-890, in which a write adds its partition to the transaction, and each EndTxn raises
	// the epoch.
	protocolV2 bool
}

func (c *client) runTransactor(g *group, index int) {
	// The third producer shares the first one's ID, so that they fence each other.
	id := fmt.Sprint("txn-", index%2)
	for c.idle(2 * time.Second) {
		t := &transactor{group: g, protocolV2: c.Loop.OneIn(2), producer: &producer{
			client: c, record: c.history.Producer(c.name, history.Idempotent), transactionalID: &id, oldest: 3, newest: 11,
		}}
		if t.protocolV2 {
			t.oldest, t.newest = 12, produceByID
		}
		for t.initialize(); !t.mustReinit && c.idle(2*c.plan.Pace); {
			t.transact()
		}
	}
}

// callUntilDone repeats a request to a coordinator until it succeeds or the producer must be initialized again.
func callUntilDone[R kmsg.Response](t *transactor, kind int8, key string, request kmsg.Request, code func(R) messages.Code) (response R) {
	for !t.mustReinit {
		response = callCoordinator[R](t.client, kind, key, request, 0)
		_, answered := t.coordinators[key]
		switch {
		case !answered:
			// In version 1 of the protocol, the unanswered request could arrive late and act on the next
			// transaction, so we raise the epoch first.
			t.mustReinit = !t.protocolV2 && request.Key() != kmsg.InitProducerID.Int16()
		case t.expectFromCoordinator(kmsg.Key(request.Key()), key, code(response), append(transactionErrors, kerr.ConcurrentTransactions)...):
			return response
		default:
			t.mustReinit = endsTransaction(code(response))
		}
		t.backOff()
	}
	return response
}

func (t *transactor) initialize() {
	request := versioned(t.client, 0, kmsg.NewPtrInitProducerIDRequest())
	request.TransactionalID, request.TransactionTimeoutMillis = t.transactionalID, millis(transactionTimeout)
	response := callUntilDone(t, transactionCoordinator, *t.transactionalID, request, func(r *kmsg.InitProducerIDResponse) messages.Code { return r.ErrorCode })
	if !t.mustReinit {
		t.id, t.epoch = response.ProducerID, response.ProducerEpoch
		t.checkProducerID(t.id, *t.transactionalID)
		t.Note(t.name, "is producer %d in epoch %d", t.id, t.epoch)
	}
}

func (t *transactor) transact() {
	txn := t.record.Begin()
	var joined []*partition
	for range 1 + t.Loop.Rand.IntN(3) {
		p := t.target()
		if p.topic.Transient && !t.protocolV2 {
			p = t.permanent()[0]
		}
		if !t.protocolV2 && !slices.Contains(joined, p) {
			joined = append(joined, p)
			t.addPartition(p)
		}
		if t.mustReinit {
			return
		}
		t.enqueue(p)
	}
	t.drain()
	if !t.mustReinit && t.Loop.OneIn(3) {
		t.commitOffset(txn)
	}
	if t.Loop.OneIn(4) {
		t.idle(t.plan.Pace)
	}
	if !t.mustReinit && t.Loop.OneIn(12) {
		t.Count("clients", "a transaction was abandoned")
		t.mustReinit = true
		t.idle(2 * transactionTimeout)
	}
	if !t.mustReinit {
		t.end(txn, !t.Loop.OneIn(3))
	}
}

func (t *transactor) addPartition(p *partition) {
	request := kmsg.NewPtrAddPartitionsToTxnRequest()
	request.Version = t.versionIn(0, 3)
	request.TransactionalID, request.ProducerID, request.ProducerEpoch = *t.transactionalID, t.id, t.epoch
	request.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.topic.Name, Partitions: []int32{p.index}}}
	callUntilDone(t, transactionCoordinator, *t.transactionalID, request, func(r *kmsg.AddPartitionsToTxnResponse) messages.Code {
		return r.Topics[0].Partitions[0].ErrorCode
	})
}

func (t *transactor) commitOffset(txn *history.Transaction) {
	g, p := t.group, sched.Pick(t.Loop, t.permanent()...)
	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.Version = 5
	if !t.protocolV2 {
		request.Version = t.versionIn(0, 4)
		add := versioned(t.client, 0, kmsg.NewPtrAddOffsetsToTxnRequest())
		add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = *t.transactionalID, t.id, t.epoch, g.name
		callUntilDone(t, transactionCoordinator, *t.transactionalID, add, func(r *kmsg.AddOffsetsToTxnResponse) messages.Code { return r.ErrorCode })
	}
	at := kmsg.NewTxnOffsetCommitRequestTopicPartition()
	at.Partition, at.Offset = p.index, int64(t.history.Now())
	request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Group = *t.transactionalID, t.id, t.epoch, g.name
	request.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: p.topic.Name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{at}}}
	t.Note(t.name, "offers offset %d of %s", at.Offset, p.name)
	g.Commit(p.Partition, at.Offset, txn)
	callUntilDone(t, groupCoordinator, g.name, request, func(r *kmsg.TxnOffsetCommitResponse) messages.Code {
		return r.Topics[0].Partitions[0].ErrorCode
	})
}

func (t *transactor) end(txn *history.Transaction, commit bool) {
	request := kmsg.NewPtrEndTxnRequest()
	request.Version = 5
	if !t.protocolV2 {
		request.Version = t.versionIn(0, 4)
	}
	request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Commit = *t.transactionalID, t.id, t.epoch, commit
	if commit {
		txn.Committing()
	}
	response := callUntilDone(t, transactionCoordinator, *t.transactionalID, request, func(r *kmsg.EndTxnResponse) messages.Code { return r.ErrorCode })
	if t.mustReinit {
		return
	}
	if commit {
		txn.Committed()
		t.Count("clients", "a transaction committed")
	} else {
		txn.Aborted()
		t.Count("clients", "a transaction aborted")
	}
	t.Note(t.name, "ended its transaction as producer %d in epoch %d, commit=%v", t.id, t.epoch, commit)
	if t.protocolV2 {
		t.id, t.epoch, t.streams = response.ProducerID, response.ProducerEpoch, nil
	}
}
