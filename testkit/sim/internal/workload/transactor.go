package workload

import (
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

// transactor is a transactional producer, from one InitProducerID until it is spoilt.
type transactor struct {
	*producer
	group *group
	// implicit is version 2 of the protocol (KIP-890): writes join the transaction
	// by themselves, and each end raises the epoch.
	implicit bool
}

func (c *client) runTransactor(id string, g *group) {
	for c.rest(2 * time.Second) {
		t := &transactor{group: g, implicit: c.Loop.OneIn(2), producer: &producer{
			client: c, record: c.history.Producer(c.name, history.Idempotent), transactionalID: &id, oldest: 3, newest: 11,
		}}
		if t.implicit {
			t.oldest, t.newest = 12, produceByID
		}
		for t.initialize(); !t.spoilt && c.rest(2*c.plan.Pace); {
			t.transact()
		}
	}
}

// persist repeats a request to a coordinator until it succeeds or spoils the producer.
func persist[R kmsg.Response](t *transactor, kind int8, key string, request kmsg.Request, code func(R) messages.Code) (response R) {
	for !t.spoilt {
		response = coordinate[R](t.client, kind, key, request, 0)
		_, answered := t.coordinators[key]
		switch {
		case !answered:
			// Under the older protocol a late copy could act on the next transaction,
			// unless the epoch has risen by then.
			t.spoilt = !t.implicit && request.Key() != kmsg.InitProducerID.Int16()
		case t.coordinated(kmsg.Key(request.Key()), key, code(response), append(transactionErrors, kerr.ConcurrentTransactions)...):
			return response
		default:
			t.spoilt = endsTransaction(code(response))
		}
		t.backOff()
	}
	return response
}

func (t *transactor) initialize() {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.Version = t.version(kmsg.InitProducerID, 0)
	request.TransactionalID, request.TransactionTimeoutMillis = t.transactionalID, millis(transactionTimeout)
	response := persist(t, transactionCoordinator, *t.transactionalID, request, func(r *kmsg.InitProducerIDResponse) messages.Code { return r.ErrorCode })
	if !t.spoilt {
		t.id, t.epoch = response.ProducerID, response.ProducerEpoch
		t.claim(t.id, *t.transactionalID)
		t.Note(t.name, "is producer %d in epoch %d", t.id, t.epoch)
	}
}

func (t *transactor) transact() {
	txn := t.record.Begin()
	var joined []*partition
	for range 1 + t.Loop.Rand.IntN(3) {
		p := t.target()
		if p.topic.Transient && !t.implicit {
			p = t.lasting()[0]
		}
		if !t.implicit && !slices.Contains(joined, p) {
			joined = append(joined, p)
			t.addPartition(p)
		}
		if t.spoilt {
			return
		}
		t.enqueue(p)
	}
	t.drain()
	if !t.spoilt && t.Loop.OneIn(3) {
		t.commitOffset(txn)
	}
	if t.Loop.OneIn(4) {
		t.rest(t.plan.Pace)
	}
	if !t.spoilt && t.Loop.OneIn(12) {
		t.Count("clients", "a transaction was abandoned")
		t.spoilt = true
		t.rest(2 * transactionTimeout)
	}
	if !t.spoilt {
		t.end(txn, !t.Loop.OneIn(3))
	}
}

func (t *transactor) addPartition(p *partition) {
	request := kmsg.NewPtrAddPartitionsToTxnRequest()
	request.Version = t.versionIn(0, 3)
	request.TransactionalID, request.ProducerID, request.ProducerEpoch = *t.transactionalID, t.id, t.epoch
	request.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.topic.Name, Partitions: []int32{p.index}}}
	persist(t, transactionCoordinator, *t.transactionalID, request, func(r *kmsg.AddPartitionsToTxnResponse) messages.Code {
		return r.Topics[0].Partitions[0].ErrorCode
	})
}

func (t *transactor) commitOffset(txn *history.Transaction) {
	g, p := t.group, sched.Pick(t.Loop, t.lasting()...)
	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.Version = 5
	if !t.implicit {
		request.Version = t.versionIn(0, 4)
		add := kmsg.NewPtrAddOffsetsToTxnRequest()
		add.Version = t.version(kmsg.AddOffsetsToTxn, 0)
		add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = *t.transactionalID, t.id, t.epoch, g.name
		persist(t, transactionCoordinator, *t.transactionalID, add, func(r *kmsg.AddOffsetsToTxnResponse) messages.Code { return r.ErrorCode })
	}
	at := kmsg.NewTxnOffsetCommitRequestTopicPartition()
	at.Partition, at.Offset = p.index, int64(t.history.Now())
	request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Group = *t.transactionalID, t.id, t.epoch, g.name
	request.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: p.topic.Name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{at}}}
	t.Note(t.name, "offers offset %d of %s", at.Offset, p.name)
	g.Commit(p.Partition, at.Offset, txn)
	persist(t, groupCoordinator, g.name, request, func(r *kmsg.TxnOffsetCommitResponse) messages.Code {
		return r.Topics[0].Partitions[0].ErrorCode
	})
}

func (t *transactor) end(txn *history.Transaction, commit bool) {
	request := kmsg.NewPtrEndTxnRequest()
	request.Version = 5
	if !t.implicit {
		request.Version = t.versionIn(0, 4)
	}
	request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Commit = *t.transactionalID, t.id, t.epoch, commit
	if commit {
		txn.Committing()
	}
	response := persist(t, transactionCoordinator, *t.transactionalID, request, func(r *kmsg.EndTxnResponse) messages.Code { return r.ErrorCode })
	if t.spoilt {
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
	if t.implicit {
		t.id, t.epoch, t.streams = response.ProducerID, response.ProducerEpoch, nil
	}
}
