//go:build integration

package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/batch"
)

// transactor is a transactional producer. From version 5 of EndTxn it speaks the
// protocol in which writing adds a partition and each transaction has its own epoch.
type transactor struct {
	*session
	version  int16
	id       string
	producer batch.Producer
}

const implicitTransactions = 5

func (s *session) awaitTransactions() {
	s.awaitGroups()
	until(s.connection, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: "a"}, func(r *kmsg.FindCoordinatorResponse) bool { return r.ErrorCode == 0 })
	s.awaitTopic("__transaction_state", 3)
	until(s.connection, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"a", "b", "c"}}, func(r *kmsg.DescribeTransactionsResponse) bool {
		for _, state := range r.TransactionStates {
			if state.ErrorCode != kerr.TransactionalIDNotFound.Code {
				return false
			}
		}
		return true
	})
	until(s.connection, kmsg.NewPtrInitProducerIDRequest(), func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode == 0 })
}

func (s *session) transactor(version int16, id string) *transactor {
	p := &transactor{session: s, version: version, id: name(id, version)}
	p.init("a new transactional ID")
	return p
}

func (p *transactor) initRequest() *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{Version: newest(kmsg.InitProducerID, p.version), TransactionalID: &p.id, TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1}
}

// init retries while the coordinator ends an open transaction.
func (p *transactor) init(label string) {
	response := until(p.connection, p.initRequest(), func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode != kerr.ConcurrentTransactions.Code })
	p.note(label, p.initRequest(), response)
	p.producer = batch.Producer{ID: response.ProducerID, Epoch: response.ProducerEpoch, Transactional: true}
}

func (p *transactor) addRequest(topics ...topic) *kmsg.AddPartitionsToTxnRequest {
	request := &kmsg.AddPartitionsToTxnRequest{Version: newest(kmsg.AddPartitionsToTxn, p.version), TransactionalID: p.id, ProducerID: p.producer.ID, ProducerEpoch: p.producer.Epoch}
	for _, t := range topics {
		request.Topics = append(request.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: t.name, Partitions: []int32{0}})
	}
	return request
}

func (p *transactor) addOffsetsRequest() *kmsg.AddOffsetsToTxnRequest {
	return &kmsg.AddOffsetsToTxnRequest{Version: newest(kmsg.AddOffsetsToTxn, p.version), TransactionalID: p.id, ProducerID: p.producer.ID, ProducerEpoch: p.producer.Epoch, Group: p.id}
}

// send writes a record, without adding its partition to the transaction first.
func (p *transactor) send(label string, to topic) {
	version := int16(11)
	if p.version >= implicitTransactions {
		version = 12
	}
	request := produceRequest(version, -1, to, 0, records(batch.Builder{Producer: &p.producer}, 0))
	request.TransactionID = &p.id
	if p.ask(label, request).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode == 0 {
		p.producer.Sequence++
	}
}

func (p *transactor) write(to topic) {
	if p.version < implicitTransactions {
		p.ask("adding a partition", p.addRequest(to))
	}
	p.send("in a transaction", to)
}

// commitRequest commits an offset for the group that is named like the producer.
func (p *transactor) commitRequest(of topic, offset int64) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		Version: p.version, TransactionalID: p.id, Group: p.id, ProducerID: p.producer.ID, ProducerEpoch: p.producer.Epoch, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: of.name, TopicID: of.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}}},
	}
}

func (p *transactor) commitOffset(of topic, offset int64) {
	if p.version < implicitTransactions {
		p.ask("adding a group", p.addOffsetsRequest())
	}
	p.ask("in a transaction", p.commitRequest(of, offset))
}

func (p *transactor) endRequest(commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{Version: newest(kmsg.EndTxn, p.version), TransactionalID: p.id, ProducerID: p.producer.ID, ProducerEpoch: p.producer.Epoch, Commit: commit}
}

// describe waits for the markers, which are written after EndTxn is answered.
func (p *transactor) describe(label string) {
	request := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.id}}
	p.note(label, request, until(p.connection, request, func(r *kmsg.DescribeTransactionsResponse) bool {
		return !strings.HasPrefix(r.TransactionStates[0].State, "Prepare")
	}))
}

func (p *transactor) end(label string, commit bool) {
	ended := p.ask(label, p.endRequest(commit)).(*kmsg.EndTxnResponse)
	p.describe("after " + label)
	p.ask(label+" again", p.endRequest(commit))
	p.ask("the opposite of "+label, p.endRequest(!commit))
	if p.version >= implicitTransactions {
		p.producer.Epoch, p.producer.Sequence = ended.ProducerEpoch, 0
	}
}

// observe looks at a partition and the group's offsets as consumers do.
func (p *transactor) observe(label string, of topic) {
	read, latest, offsets := fetchRequest(17, of, 0), listOffsetsRequest(7, of.name, 0, -1), offsetFetchRequest(9, p.id, []topic{of})
	p.ask(label+" and read_uncommitted", read)
	p.ask(label+" and not stable", offsets)
	read.IsolationLevel, latest.IsolationLevel, offsets.RequireStable = 1, 1, true
	p.ask(label, read)
	p.ask(label, latest)
	p.ask(label, offsets)
	p.ask(label, &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: of.name, Partitions: []int32{0}}}})
}

// intrude sends what a producer with the wrong identity might.
func (p transactor) intrude(label string, of topic, edit func(*transactor)) {
	edit(&p)
	p.ask(label, p.addRequest(of))
	p.ask(label, p.addOffsetsRequest())
	p.send(label, of)
	p.ask(label, p.commitRequest(of, 9))
	p.ask(label, p.endRequest(true))
}

func transactions(s *session) {
	s.awaitTransactions()
	for v := range versions(kmsg.TxnOffsetCommit) {
		of, p := s.createTopic(name("atomic", v), 1), s.transactor(v, "writer")
		p.describe("new")
		p.ask("with nothing begun", p.endRequest(true))
		p.ask("a missing topic", p.addRequest(of, missing))
		if v < implicitTransactions {
			p.send("not added", of)
			p.ask("not added", p.commitRequest(of, 1))
		}

		p.write(of)
		p.commitOffset(of, 1)
		p.ask("a missing topic", p.commitRequest(missing, 1))
		p.describe("open")
		p.observe("open", of)
		p.end("a commit", true)
		p.write(of)
		p.commitOffset(of, 2)
		p.end("an abort", false)
		p.observe("ended", of)

		p.write(of)
		old := *p
		p.init("a successor")
		p.describe("after a successor")
		p.observe("after a successor", of)
		old.intrude("fenced", of, func(*transactor) {})
		p.intrude("another producer ID", of, func(p *transactor) { p.producer.ID += 1 << 40 })
		p.intrude("an unknown transactional ID", of, func(p *transactor) { p.id = "unknown" })
	}
}

func transactionAdmin(s *session) {
	s.awaitTransactions()
	s.ask("its settings", describeRequest(4, topicResource, "__transaction_state", "cleanup.policy", "segment.bytes", "compression.type", "unclean.leader.election.enable"))
	of, p := s.createTopic("hanging", 1), s.transactor(4, "hanging")
	for _, millis := range []int32{0, 1 << 30} {
		request := p.initRequest()
		request.TransactionTimeoutMillis = millis
		s.ask("a bad timeout", request)
	}
	renew := p.initRequest()
	renew.ProducerID, renew.ProducerEpoch = p.producer.ID, p.producer.Epoch
	s.ask("a new epoch", renew)
	p.producer.Epoch = s.ask("a new epoch again", renew).(*kmsg.InitProducerIDResponse).ProducerEpoch
	renew.ProducerEpoch += 5
	s.ask("a future epoch", renew)

	p.write(of)
	s.ask("one of each", &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.id, "unknown", ""}})
	s.ask("one of each", &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{
		{Topic: of.name, Partitions: []int32{0, 1}}, {Topic: missing.name, Partitions: []int32{0}}, {Topic: "a b", Partitions: []int32{0}},
	}})
	for v := range versions(kmsg.ListTransactions) {
		s.ask("by state", &kmsg.ListTransactionsRequest{Version: v, DurationFilterMillis: -1, StateFilters: []string{"Ongoing", "nonsense"}})
		s.ask("by producer", &kmsg.ListTransactionsRequest{Version: v, DurationFilterMillis: -1, ProducerIDFilters: []int64{p.producer.ID}})
		if v >= 1 {
			s.ask("by age", &kmsg.ListTransactionsRequest{Version: v, DurationFilterMillis: 1 << 30, StateFilters: []string{"Ongoing"}})
		}
		if v >= 2 {
			s.ask("by pattern", &kmsg.ListTransactionsRequest{Version: v, DurationFilterMillis: -1, TransactionalIDPattern: new("hang.*")})
			s.ask("by a bad pattern", &kmsg.ListTransactionsRequest{Version: v, DurationFilterMillis: -1, TransactionalIDPattern: new("[")})
		}
	}
	abort := func(v int16, id string, coordinatorEpoch int32) (*transactor, topic) {
		stuck := s.transactor(4, name(id, v))
		in := s.createTopic(stuck.id, 1)
		stuck.write(in)
		s.ask("an operator's abort", &kmsg.WriteTxnMarkersRequest{Version: v, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: stuck.producer.ID, ProducerEpoch: stuck.producer.Epoch, CoordinatorEpoch: coordinatorEpoch,
			Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: in.name, Partitions: []int32{0}}, {Topic: missing.name, Partitions: []int32{0}}},
		}}})
		return stuck, in
	}
	for v := range versions(kmsg.WriteTxnMarkers) {
		stuck, in := abort(v, "stuck", -1)
		stuck.observe("after an operator's abort", in)
		_, in = abort(v, "overruled", 9)
		s.ask("after an abort in a future epoch", &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: in.name, Partitions: []int32{0}}}})
	}
}
